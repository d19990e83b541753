// Bringing a quantised operand's part of a tile into shared memory for gemm/dots.comp, in the way of gemm/stage.glsl.
//
// A thread takes 32 values. A line has their codes as signed bytes, and two terms for each GROUP_K of them: the scale and,
// for the weights, the minimum, or for x, the sum of the codes as an integer. The weights' words are swapped in pairs, so that
// the operands of a dot product lie in different banks of registers.
// Expects: GROUP_K, HAS_K_TAIL, K, SIDE_IS_WEIGHTS, SIDE_ROWS, SIDE_TILE, TILE_K

#include "gemm/tile.glsl"

// The padding keeps a line's blocks in different banks.
shared uvec4 SIDE_codes[TILE_K / 16][SIDE_TILE + 2];
shared uvec2 SIDE_terms[TILE_K / GROUP_K][SIDE_TILE];

const uint SIDE_BLOCKS = SIDE_TILE * TILE_K / 32, SIDE_TURNS = (SIDE_BLOCKS + THREADS - 1) / THREADS;
Chunk SIDE_fetched[SIDE_TURNS][4];

// The line and k, within the tile, of this thread's block number `turn`. With too few for all, some are taken twice.
uvec2 SIDE_place(uint turn) {
    uint block = (turn * THREADS + thread_index()) % SIDE_BLOCKS;
    return uvec2(block / (TILE_K / 32), block % (TILE_K / 32) * 32);
}

// Rows and blocks past the end repeat the last.
uvec3 SIDE_chunk(uvec2 place, uint k, uint chunk) {
    // Threads read the weights' lines eight apart, and their columns should be neighbours.
    uint row = SIDE_IS_WEIGHTS != 0 ? place.x & ~31u | place.x % 8 * 4 | place.x % 32 / 8 : place.x;
    k = k / TILE_K * TILE_K | place.y;
    if (HAS_K_TAIL != 0) k = min(k, K - 32) & ~31u;
    return SIDE_in_whole(uvec3(tile.batch, min(tile.SIDE_first + row, SIDE_ROWS - 1), k | 8 * chunk));
}

void SIDE_prefetch(uint k) {
    EACH(turn, SIDE_TURNS) EACH(chunk, 4) SIDE_fetched[turn][chunk] = SIDE_fetch(SIDE_chunk(SIDE_place(turn), k, chunk));
}

void SIDE_stash(uint k) {
    const uint SPAN = GROUP_K / 8;
    EACH(turn, SIDE_TURNS) {
        if (SIDE_BLOCKS % THREADS != 0 && turn * THREADS + thread_index() >= SIDE_BLOCKS) continue;
        uvec2 place = SIDE_place(turn);
        Codes codes[4];
        EACH(chunk, 4) codes[chunk] = SIDE_CODES(SIDE_fetched[turn][chunk], SIDE_within_block(SIDE_chunk(place, k, chunk)));
        EACH(i, 2) {
            uvec4 bytes = uvec4(signed_bytes(codes[2 * i]), signed_bytes(codes[2 * i + 1]));
            SIDE_codes[place.y / 16 + i][place.x] = SIDE_IS_WEIGHTS != 0 ? bytes.yxwz : bytes;
        }
        EACH(group, 32 / GROUP_K) {
            int total = 0;
            EACH(i, SPAN) EACH(word, 2) total += dot_bytes(signed_bytes(codes[group * SPAN + i])[word], 0x01010101);
            uvec2 terms = uvec2(bits_of(codes[group * SPAN].scale), SIDE_IS_WEIGHTS != 0 ? bits_of(codes[group * SPAN].minimum) : total);
            if (HAS_K_TAIL != 0 && k + place.y >= K) terms = uvec2(0);
            SIDE_terms[place.y / GROUP_K + group][place.x] = terms;
        }
    }
}
