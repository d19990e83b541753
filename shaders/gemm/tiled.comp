// The GEMM in f32 or i32 arithmetic, or by dot products of four bytes. Each thread sums INNER_ROWS × INNER_COLUMNS results
// in registers.
//
// Its rows and columns come in fours, spread across the tile, so that neighbouring threads read
// neighbouring words of shared memory.
// Expects: HAS_BYTES, INNER_COLUMNS, INNER_ROWS, IS_INTEGER, OUT, RESULT, SIDE_ROWS, SIDE_START, SIDE_TILE, TILE_K

const uvec2 VECTORS = uvec2(INNER_ROWS, INNER_COLUMNS) / 4;
const uvec2 GRID = uvec2(a_TILE / INNER_ROWS, b_TILE / INNER_COLUMNS);

#if IS_INTEGER
#define Four ivec4
#define as_four ivec4
#else
#define Four vec4
#define as_four uintBitsToFloat
#endif

Four acc[INNER_ROWS][VECTORS.y];
uvec2 thread;

uvec3 vector_at(uint band, uint i, uint j) {
    return uvec3(tile.out_batch, tile.a_first + 4 * (band * GRID.x + thread.x) + i, tile.b_first + 4 * (j * GRID.y + thread.y));
}

// The epilogue's loads for four rows go out before their first store.
void finish_band(uint band) {
    OUT values[4][VECTORS.y][4];
    EACH(i, 4) EACH(j, VECTORS.y) {
        Four sum = acc[4 * band + i][j];
        evaluate(clamp_to_results(vector_at(band, i, j), 4), RESULT[](sum.x, sum.y, sum.z, sum.w), values[i][j]);
    }
    EACH(i, 4) EACH(j, VECTORS.y) {
        uvec3 at = vector_at(band, i, j);
        if (at.y < a_ROWS && at.z < b_ROWS) store(at, values[i][j]);
    }
}

void main() {
    if (is_spare()) return;
    find_tile();
    if (is_idle_tile()) return;
    // Eight threads across, then down: 32 neighbours read 4 words of A and 8 of B between them.
    const uint ACROSS = min(GRID.y, 8);
    thread = uvec2(thread_index() / ACROSS % GRID.x, thread_index() / (ACROSS * GRID.x) * ACROSS + thread_index() % ACROSS);
    EACH(i, INNER_ROWS) EACH(j, VECTORS.y) acc[i][j] = Four(0);

    a_prefetch(tile.first_k);
    b_prefetch(tile.first_k);
    for (uint k = tile.first_k; k < tile.end_k; k += TILE_K) {
        a_stash(k);
        b_stash(k);
        barrier();
        if (k + TILE_K < tile.end_k) {
            a_prefetch(k + TILE_K);
            b_prefetch(k + TILE_K);
        }
        EACH(step, TILE_K) {
            Four left[VECTORS.x], right[VECTORS.y];
            EACH(i, VECTORS.x) left[i] = as_four(staged[a_START + step * a_LINE_WORDS + i * GRID.x + thread.x]);
            EACH(j, VECTORS.y) right[j] = as_four(staged[b_START + step * b_LINE_WORDS + j * GRID.y + thread.y]);
#if HAS_BYTES
            EACH(i, INNER_ROWS) EACH(j, INNER_COLUMNS) acc[i][j / 4][j % 4] += dot_bytes(left[i / 4][i % 4], right[j / 4][j % 4]);
#else
            EACH(i, INNER_ROWS) EACH(j, VECTORS.y) acc[i][j] += left[i / 4][i % 4] * right[j];
#endif
        }
        barrier();
    }

    EACH(band, VECTORS.x) finish_band(band);
}
