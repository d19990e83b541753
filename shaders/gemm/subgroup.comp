// The GEMM on KHR_cooperative_matrix. Each subgroup sums INNER_ROWS × INNER_COLUMNS results.
// Expects: INNER_COLUMNS, INNER_ROWS, MATRIX_K, MATRIX_M, MATRIX_N, OUT_WIDTH, PRELOADS, RESULT, SIDE_TILE, TILE_K

const uint DOWN = INNER_ROWS / MATRIX_M;
uvec2 corner;

bool place_result(uint band, uvec2 inside, out uvec3 at) {
    uvec2 wanted = corner + uvec2(band * MATRIX_M, 0) + inside;
    at = clamp_to_results(uvec3(tile.out_batch, wanted), OUT_WIDTH);
    return at.yz == wanted;
}

#include "gemm/accumulators.glsl"

void accumulate(uvec2 offset) {
    EACH(step, TILE_K / MATRIX_K) {
        Right right[ACROSS];
        EACH(j, ACROSS) coopMatLoad(right[j], staged, b_word(offset.y + j * MATRIX_N, step * MATRIX_K), b_LINE_WORDS, b_LAYOUT(false));
        EACH(i, DOWN) {
            Left left;
            coopMatLoad(left, staged, a_word(offset.x + i * MATRIX_M, step * MATRIX_K), a_LINE_WORDS, a_LAYOUT(true));
            EACH(j, ACROSS) acc[i][j] = coopMatMulAdd(left, right[j], acc[i][j]);
        }
    }
}

void main() {
    if (is_spare()) return;
    find_tile();
    if (is_idle_tile()) return;
    const uint GRID_COLUMNS = b_TILE / INNER_COLUMNS;
    uvec2 offset = uvec2(gl_SubgroupID / GRID_COLUMNS * INNER_ROWS, gl_SubgroupID % GRID_COLUMNS * INNER_COLUMNS);
    EACH(i, DOWN) EACH(j, ACROSS) acc[i][j] = Accumulator(RESULT(0));
    corner = uvec2(tile.a_first, tile.b_first) + offset;

    a_prefetch(tile.first_k);
    b_prefetch(tile.first_k);
#if PRELOADS
    uvec2 inside;
    uvec3 at;
    EACH(i, DOWN) EACH(v, VECTORS) {
        find_vector(i, v, inside, at);
        preloaded[i][v] = preload(at);
    }
#endif
    for (uint k = tile.first_k; k < tile.end_k; k += TILE_K) {
        a_stash(k);
        b_stash(k);
        barrier();
        if (k + TILE_K < tile.end_k) {
            a_prefetch(k + TILE_K);
            b_prefetch(k + TILE_K);
        }
        accumulate(offset);
#if MATRIX_BYTES == 8
        swap_staged_halves();
        accumulate(offset);
#endif
        barrier();
    }
    EACH(band, DOWN) finish_band(band, acc[band]);
}
