// The GEMM on NV_cooperative_matrix2, where the whole workgroup multiplies a tile at once.
// An operand that is plain memory is loaded through a tensor layout; any other is staged.
// Expects: K, SHARED_WORDS, SIDE_IS_K_MAJOR, SIDE_IS_STAGED, SIDE_LD, SIDE_ROWS, SIDE_START, SIDE_TILE, TILE_K, UNROLL

#define RESULT_ROWS a_TILE
#define RESULT_COLUMNS b_TILE
#define RESULT_END uvec2(a_ROWS, b_ROWS)
#include "lib/workgroup_matrix.glsl"

#define ELEMENTS(side) POINTER(Elements, advance(side##_address, 2 * side##_offset(side##_in_whole(uvec3(tile.batch, 0, 0))))).at, 0
#define ALONG(side, bounds, k) sliceTensorLayoutNV( \
    LINES(bounds, side##_ROWS, K, side##_LD), tile.side##_first, side##_TILE, k, TILE_K)
#define ACROSS(side, bounds, k) sliceTensorLayoutNV( \
    LINES(bounds, K, side##_ROWS, side##_LD), k, TILE_K, tile.side##_first, side##_TILE)

#if a_IS_STAGED
#define LOAD_LEFT(bounds, k) coopMatLoad(left, staged, a_START, a_LINE_WORDS, a_LAYOUT(true))
#elif a_IS_K_MAJOR
#define LOAD_LEFT(bounds, k) coopMatLoadTensorNV(left, ELEMENTS(a), ALONG(a, bounds, k))
#else
#define LOAD_LEFT(bounds, k) coopMatLoadTensorNV(left, ELEMENTS(a), ACROSS(a, bounds, k), TRANSPOSED)
#endif

#if b_IS_STAGED
#define LOAD_RIGHT(bounds, k) coopMatLoad(right, staged, b_START, b_LINE_WORDS, b_LAYOUT(false))
#elif b_IS_K_MAJOR
#define LOAD_RIGHT(bounds, k) coopMatLoadTensorNV(right, ELEMENTS(b), ALONG(b, bounds, k), TRANSPOSED)
#else
#define LOAD_RIGHT(bounds, k) coopMatLoadTensorNV(right, ELEMENTS(b), ACROSS(b, bounds, k))
#endif

void stage(uint k) {
#if SHARED_WORDS > 0
    barrier();
    a_stash(k);
    b_stash(k);
    barrier();
    if (k + TILE_K < tile.end_k) {
        a_prefetch(k + TILE_K);
        b_prefetch(k + TILE_K);
    }
#endif
}

// Takes `count` steps at a time for as long as they end by `end`. The driver overlaps the loads
// of the steps that it sees unrolled together.
#define STEPS(bounds, count, end) \
    [[dont_unroll]] while (k + (count) * TILE_K <= (end)) EACH(step, count) { \
        Matrix(a_TILE, TILE_K, A) left; \
        Matrix(TILE_K, b_TILE, B) right; \
        stage(k); \
        LOAD_LEFT(bounds, k & ~7u); \
        LOAD_RIGHT(bounds, k & ~7u); \
        acc = coopMatMulAdd(left, right, acc); \
        k += TILE_K; \
    }

void main() {
    if (is_spare()) return;
    find_tile();
    if (is_idle_tile()) return;
    Results acc = Results(0.0);
    uint k = tile.first_k;
    a_prefetch(k);
    b_prefetch(k);
    if (tile.a_first + a_TILE <= a_ROWS && tile.b_first + b_TILE <= b_ROWS) {
        STEPS(UNCLAMPED, UNROLL, tile.end_k)
        if (UNROLL > 2) STEPS(UNCLAMPED, 2, tile.end_k)
    } else {
        STEPS(CLAMPED, UNROLL, tile.end_k)
    }
    STEPS(CLAMPED, 1, tile.end_k + TILE_K - 1)
    finish_matrix(acc, uvec3(tile.out_batch, tile.a_first, tile.b_first));
}
