// Bringing a quantised operand's part of a tile into shared memory for gemm/dots.comp, in the way of gemm/stage.glsl.
//
// A thread takes 32 values. A row's line has their codes as signed bytes, and then two words for each GROUP_K of them:
// the scale and, for the weights, the minimum, or for x, the sum of the codes as an integer.
// Expects: GROUP_K, HAS_K_TAIL, K, SIDE_IS_WEIGHTS, SIDE_ROWS, SIDE_START, SIDE_TILE, TILE_K

#include "gemm/tile.glsl"

const uint SIDE_LINE_WORDS = (TILE_K / 16 + TILE_K / GROUP_K / 2) | 1;
const uint SIDE_BLOCKS = SIDE_TILE * TILE_K / 32, SIDE_TURNS = (SIDE_BLOCKS + THREADS - 1) / THREADS;
Chunk SIDE_fetched[SIDE_TURNS][4];

// The row and k, within the tile, of this thread's block number `turn`. With too few for all, some are taken twice.
uvec2 SIDE_place(uint turn) {
    uint block = (turn * THREADS + thread_index()) % SIDE_BLOCKS;
    return uvec2(block / (TILE_K / 32), block % (TILE_K / 32) * 32);
}

// Rows and blocks past the end repeat the last.
uvec3 SIDE_chunk(uvec2 place, uint k, uint chunk) {
    k = k / TILE_K * TILE_K | place.y;
    if (HAS_K_TAIL != 0) k = min(k, K - 32) & ~31u;
    return SIDE_in_whole(uvec3(tile.batch, min(tile.SIDE_first + place.x, SIDE_ROWS - 1), k | 8 * chunk));
}

void SIDE_prefetch(uint k) {
    EACH(turn, SIDE_TURNS) EACH(chunk, 4) SIDE_fetched[turn][chunk] = SIDE_fetch(SIDE_chunk(SIDE_place(turn), k, chunk));
}

void SIDE_stash(uint k) {
    EACH(turn, SIDE_TURNS) {
        if (SIDE_BLOCKS % THREADS != 0 && turn * THREADS + thread_index() >= SIDE_BLOCKS) continue;
        uvec2 place = SIDE_place(turn);
        // Threads read the weights' lines eight apart, and their columns should be neighbours.
        uint row = SIDE_IS_WEIGHTS != 0 ? place.x & ~31u | place.x % 4 * 8 | place.x % 32 / 4 : place.x;
        uint line = SIDE_START + row * SIDE_LINE_WORDS;
        Codes codes[4];
        EACH(chunk, 4) codes[chunk] = SIDE_CODES(SIDE_fetched[turn][chunk], SIDE_within_block(SIDE_chunk(place, k, chunk)));
        EACH(i, 2) staged[line + place.y / 16 + i] = uvec4(signed_bytes(codes[2 * i]), signed_bytes(codes[2 * i + 1]));
        EACH(group, 32 / GROUP_K) {
            const uint SPAN = GROUP_K / 8;
            int total = 0;
            EACH(i, SPAN) EACH(word, 2) total += dot_bytes(signed_bytes(codes[group * SPAN + i])[word], 0x01010101);
            uvec2 pair = uvec2(bits_of(codes[group * SPAN].scale), SIDE_IS_WEIGHTS != 0 ? bits_of(codes[group * SPAN].minimum) : total);
            if (HAS_K_TAIL != 0 && k + place.y >= K) pair = uvec2(0);
            uint index = place.y / GROUP_K + group;
            EACH(i, 2) staged[line + TILE_K / 16 + index / 2][index % 2 * 2 + i] = pair[i];
        }
    }
}

uvec4 SIDE_staged_codes(uint row, uint word) { return staged[SIDE_START + row * SIDE_LINE_WORDS + word]; }

uvec2 SIDE_staged_pair(uint row, uint group) {
    uvec4 two = SIDE_staged_codes(row, TILE_K / 16 + group / 2);
    return group % 2 == 0 ? two.xy : two.zw;
}
