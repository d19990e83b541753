// A subgroup's accumulators on KHR_cooperative_matrix: DOWN bands of MATRIX_M × INNER_COLUMNS, and their way to the epilogue.
// The kernel declares `staged`, and `place_result`, which says whether a band's row and column are wanted, and
// where they go. For one that is not, it gives the nearest place, so that no branch holds up the epilogue's loads.
// Expects: DOWN, INNER_COLUMNS, MATRIX_K, MATRIX_M, MATRIX_N, OUT, OUT_WIDTH, PRELOADS, RESULT

// MATRIX_K counts 16-bit elements, and so pairs of bytes.
#if MATRIX_BYTES
#define MATRIX_DEPTH MATRIX_BYTES
#else
#define MATRIX_DEPTH MATRIX_K
#endif
#define Left coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_M, MATRIX_DEPTH, gl_MatrixUseA>
#define Right coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_DEPTH, MATRIX_N, gl_MatrixUseB>
#define Accumulator coopmat<RESULT, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

const uint ACROSS = INNER_COLUMNS / MATRIX_N;
Accumulator acc[DOWN][ACROSS];

#if MATRIX_BYTES == 8
// Such matrices, as lavapipe's are, reach only the first half of each word. So a kernel takes each step again after this.
void swap_staged_halves() {
    barrier();
    for (uint word = thread_index(); word < staged.length(); word += THREADS) staged[word] = staged[word].zwxy;
    barrier();
}
#endif

// Which thread holds which sum is the driver's secret. So each band of matrices goes through
// shared memory, from which each thread takes VECTORS whole vectors for the epilogue.
const uint BAND_ELEMENTS = MATRIX_M * INNER_COLUMNS, BAND_LINE = INNER_COLUMNS / 4 + 1;
const uint VECTORS = (BAND_ELEMENTS / OUT_WIDTH + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE;

// Where this thread's vector `v` lies in the band, and among all the results; false if it has none.
bool find_vector(uint band, uint v, out uvec2 inside, out uvec3 at) {
    uvec2 elements = uvec2(v * SUBGROUP_SIZE, gl_SubgroupInvocationID) * OUT_WIDTH;
    uvec2 rows = elements / INNER_COLUMNS, columns = elements % INNER_COLUMNS;
    bool is_in_band = BAND_ELEMENTS % (OUT_WIDTH * SUBGROUP_SIZE) == 0 || rows.x + rows.y < MATRIX_M;
    inside = uvec2(is_in_band ? rows.x + rows.y : 0, columns.x + columns.y);
    return place_result(band, inside, at) && is_in_band;
}

#if PRELOADS
Chunk preloaded[DOWN][VECTORS];
#define PRELOADED(band, v) , preloaded[band][v]
#else
#define PRELOADED(band, v)
#endif

void finish_band(uint band, Accumulator sums[ACROSS]) {
    uint start = gl_SubgroupID * MATRIX_M * BAND_LINE;
    uvec2 inside;
    uvec3 at;
    subgroupBarrier();
    EACH(j, ACROSS) coopMatStore(sums[j], staged, start + j * MATRIX_N / 4, BAND_LINE, gl_CooperativeMatrixLayoutRowMajor);
    subgroupBarrier();

    // The epilogue's loads for the whole band go out before its first store.
    OUT values[VECTORS][OUT_WIDTH];
    EACH(v, VECTORS) {
        find_vector(band, v, inside, at);
        RESULT result[OUT_WIDTH];
        uint word = start + inside.x * BAND_LINE + inside.y / 4;
#if OUT_WIDTH == 1
        from_bits(staged[word][inside.y % 4], result[0]);
#else
        EACH(w, OUT_WIDTH / 4) {
            uvec4 four = staged[word + w];
            EACH(e, 4) from_bits(four[e], result[4 * w + e]);
        }
#endif
        evaluate(at, result, values[v] PRELOADED(band, v));
    }
    EACH(v, VECTORS) if (find_vector(band, v, inside, at)) store(at, values[v]);
}
