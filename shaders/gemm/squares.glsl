// One operand of gemm/fragments.comp, in squares of 32 rows by a slab of 32 values of k.
//
// Of a square, each thread takes a chunk from each of four rows, and its chunks in successive slabs
// are neighbours. That is not how matrices number k, but a sum does not mind if both operands agree.

#include "gemm/tile.glsl"
#include "lib/fragments.glsl"

#ifndef SQUARES_GLSL
#define SQUARES_GLSL
const uint SLABS = TILE_DEPTH / 32, SUBGROUPS = THREADS / 32;

// The rows are dealt out so that each thread ends with the sums of eight neighbouring columns.
uint row_in_square(uint i) { return quad() / 2 * 8 + 2 * i + quad() % 2; }

// A thread's share of a square: of its four matrices, by half of the rows and by half of the depth.
struct Square {
    uvec4 matrices[2][2];
};
#endif

// Chunks that run across the rows hold all four of a thread's rows, but only one k.
const uint SIDE_CHUNKS = SIDE_ALONG_DEPTH != 0 ? 4 : 8;

// Where chunk `i` starts, in the square whose first row is `row`. Rows past the end repeat the last.
uvec3 SIDE_chunk(uint row, uint slab, uint i, uint k) {
    k |= (quad_lane() * SLABS + slab) * 8;
    if (SIDE_ALONG_DEPTH != 0) return uvec3(tile.batch, min(row + row_in_square(i), SIDE_ROWS - 1), k);
    return uvec3(tile.batch, min(row + quad() / 2 * 8, (SIDE_ROWS - 1) & ~7u), k + i);
}

void SIDE_fetch_square(uint row, uint slab, uint k, out Chunk fetched[SIDE_CHUNKS]) {
    EACH(i, SIDE_CHUNKS) fetched[i] = SIDE_fetch_within(SIDE_chunk(row, slab, i, k));
}

Square SIDE_square(uint row, uint slab, uint k, Chunk fetched[SIDE_CHUNKS]) {
    uvec4 chunks[SIDE_CHUNKS], rows[4];
    EACH(i, SIDE_CHUNKS) {
        uvec3 at = SIDE_chunk(row, slab, i, k);
        chunks[i] = SIDE_trimmed(SIDE_pairs(fetched[i], at), at);
    }
#if SIDE_ALONG_DEPTH
    rows = chunks;
#else
    uint shift = quad() % 2 * 16;
    EACH(i, 4) EACH(j, 4) rows[i][j] = chunks[2 * j][i] >> shift & 0xffff | chunks[2 * j + 1][i] >> shift << 16;
#endif
    Square square;
    EACH(i, 2) square.matrices[i] = uvec4[](uvec4(rows[2 * i].xy, rows[2 * i + 1].xy), uvec4(rows[2 * i].zw, rows[2 * i + 1].zw));
    return square;
}

#if SIDE_IS_STAGED
// The subgroups share out the loading of the squares, and each multiplies by them all.
const uint SIDE_OWN_ROWS = SIDE_TILE, SIDE_SQUARES = SIDE_TILE / 32 * SLABS;
const uint SIDE_TURNS = (SIDE_SQUARES + SUBGROUPS - 1) / SUBGROUPS;
Chunk SIDE_fetched[SIDE_TURNS][SIDE_CHUNKS];

uint SIDE_own_first() { return tile.SIDE_first; }

// The square that this subgroup loads on its turn: its number, first row and slab; false if it has none.
bool SIDE_find_square(uint turn, out uint square, out uint row, out uint slab) {
    square = gl_SubgroupID * SIDE_TURNS + turn;
    row = tile.SIDE_first + square / SLABS * 32;
    slab = square % SLABS;
    return SIDE_SQUARES % SUBGROUPS == 0 || square < SIDE_SQUARES;
}

uint SIDE_word(uint stage, uint square, uint i, uint part) {
    return (((stage * SIDE_SQUARES + square) * 2 + i) * 2 + part) * 32 + gl_SubgroupInvocationID;
}

// The hardware keeps a left matrix's pairs in another order. Stored in that, they load straight into place.
uvec4 SIDE_reordered(uvec4 pairs) { return a_IS_STAGED != 0 ? pairs.xzyw : pairs; }

void SIDE_prefetch(uint k) {
    uint square, row, slab;
    EACH(turn, SIDE_TURNS) if (SIDE_find_square(turn, square, row, slab)) SIDE_fetch_square(row, slab, k, SIDE_fetched[turn]);
}

void SIDE_stash(uint k, uint stage) {
    uint square, row, slab;
    EACH(turn, SIDE_TURNS) if (SIDE_find_square(turn, square, row, slab)) {
        Square own = SIDE_square(row, slab, k, SIDE_fetched[turn]);
        EACH(i, 2) EACH(part, 2) staged[SIDE_word(stage, square, i, part)] = SIDE_reordered(own.matrices[i][part]);
    }
}

uvec4 SIDE_matrix(uint stage, uint slab, uint i, uint part) {
    return SIDE_reordered(staged[SIDE_word(stage, i / 2 * SLABS + slab, i % 2, part)]);
}
#else
// Each subgroup has 32 rows to itself.
const uint SIDE_OWN_ROWS = 32;
Chunk SIDE_fetched[SLABS][SIDE_CHUNKS];
Square SIDE_taken;

uint SIDE_own_first() { return tile.SIDE_first + gl_SubgroupID * 32; }
void SIDE_prefetch(uint slab, uint k) { SIDE_fetch_square(SIDE_own_first(), slab, k, SIDE_fetched[slab]); }
void SIDE_take(uint slab, uint k) { SIDE_taken = SIDE_square(SIDE_own_first(), slab, k, SIDE_fetched[slab]); }
uvec4 SIDE_matrix(uint stage, uint slab, uint i, uint part) { return SIDE_taken.matrices[i][part]; }
#endif
