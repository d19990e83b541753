// The GEMM on KHR_cooperative_matrix. Each subgroup sums INNER_ROWS × INNER_COLUMNS results.
// Expects: INNER_COLUMNS, INNER_ROWS, MATRIX_K, MATRIX_M, MATRIX_N, OUT, OUT_WIDTH, PRELOADS, SIDE_ROWS, SIDE_TILE, TILE_K

#define Left coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define Right coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Accumulator coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

const uint DOWN = INNER_ROWS / MATRIX_M, ACROSS = INNER_COLUMNS / MATRIX_N;
Accumulator acc[DOWN][ACROSS];

// Which thread holds which sum is the driver's secret. So each band of matrices goes through
// shared memory, from which each thread takes VECTORS whole vectors for the epilogue.
const uint BAND_ELEMENTS = MATRIX_M * INNER_COLUMNS, BAND_LINE = INNER_COLUMNS / 4 + 1;
const uint VECTORS = (BAND_ELEMENTS / OUT_WIDTH + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE;
uvec2 corner;

// Where this thread's vector `v` lies in the band, and among all the results; false if it has none.
bool find_vector(uint band, uint v, out uvec2 inside, out uvec3 at) {
    uint element = (v * SUBGROUP_SIZE + gl_SubgroupInvocationID) * OUT_WIDTH;
    inside = uvec2(element / INNER_COLUMNS, element % INNER_COLUMNS);
    at = uvec3(tile.out_batch, corner + uvec2(band * MATRIX_M, 0) + inside);
    return (BAND_ELEMENTS % (OUT_WIDTH * SUBGROUP_SIZE) == 0 || element < BAND_ELEMENTS) && at.y < a_ROWS && at.z < b_ROWS;
}

#if PRELOADS
Chunk preloaded[DOWN][VECTORS];
#define PRELOADED(band, v) , preloaded[band][v]
#else
#define PRELOADED(band, v)
#endif

void finish_results() {
    uint start = gl_SubgroupID * MATRIX_M * BAND_LINE;
    uvec2 inside;
    uvec3 at;
    EACH(i, DOWN) {
        subgroupBarrier();
        EACH(j, ACROSS) coopMatStore(acc[i][j], staged, start + j * MATRIX_N / 4, BAND_LINE, gl_CooperativeMatrixLayoutRowMajor);
        subgroupBarrier();

        // The epilogue's loads for the whole band go out before its first store.
        OUT values[VECTORS][OUT_WIDTH];
        EACH(v, VECTORS) if (find_vector(i, v, inside, at)) {
            float result[OUT_WIDTH];
            uint word = start + inside.x * BAND_LINE + inside.y / 4;
#if OUT_WIDTH == 1
            result[0] = uintBitsToFloat(staged[word][inside.y % 4]);
#else
            EACH(w, OUT_WIDTH / 4) {
                vec4 four = uintBitsToFloat(staged[word + w]);
                EACH(e, 4) result[4 * w + e] = four[e];
            }
#endif
            evaluate(at, result, values[v] PRELOADED(i, v));
        }
        EACH(v, VECTORS) if (find_vector(i, v, inside, at)) store(at, values[v]);
    }
}

void main() {
    if (is_spare()) return;
    find_tile();
    if (is_idle_tile()) return;
    const uint GRID_COLUMNS = b_TILE / INNER_COLUMNS;
    uvec2 offset = uvec2(gl_SubgroupID / GRID_COLUMNS * INNER_ROWS, gl_SubgroupID % GRID_COLUMNS * INNER_COLUMNS);
    EACH(i, DOWN) EACH(j, ACROSS) acc[i][j] = Accumulator(0.0);
    corner = uvec2(tile.a_first, tile.b_first) + offset;

    a_prefetch(tile.first_k);
    b_prefetch(tile.first_k);
#if PRELOADS
    uvec2 inside;
    uvec3 at;
    EACH(i, DOWN) EACH(v, VECTORS) if (find_vector(i, v, inside, at)) preloaded[i][v] = preload(at);
#endif
    for (uint k = tile.first_k; k < tile.end_k; k += TILE_K) {
        a_stash(k);
        b_stash(k);
        barrier();
        if (k + TILE_K < tile.end_k) {
            a_prefetch(k + TILE_K);
            b_prefetch(k + TILE_K);
        }
        EACH(step, TILE_K / MATRIX_K) {
            Right right[ACROSS];
            EACH(j, ACROSS) coopMatLoad(right[j], staged, b_word(offset.y + j * MATRIX_N, step * MATRIX_K), b_LINE_WORDS, b_LAYOUT(false));
            EACH(i, DOWN) {
                Left left;
                coopMatLoad(left, staged, a_word(offset.x + i * MATRIX_M, step * MATRIX_K), a_LINE_WORDS, a_LAYOUT(true));
                EACH(j, ACROSS) acc[i][j] = coopMatMulAdd(left, right[j], acc[i][j]);
            }
        }
        barrier();
    }
    finish_results();
}
