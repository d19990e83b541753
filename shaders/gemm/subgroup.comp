// The GEMM on KHR_cooperative_matrix. Each subgroup sums INNER_ROWS × INNER_COLUMNS results.

#define Left coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define Right coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

const uint DOWN = INNER_ROWS / MATRIX_M, ACROSS = INNER_COLUMNS / MATRIX_N;
Sums sums[DOWN][ACROSS];

// Which thread holds which sum is the driver's secret. So each strip of matrices goes through
// shared memory, from which threads take whole vectors for the epilogue.
void finish_sums(uvec2 corner) {
    const uint LINE_WORDS = INNER_COLUMNS / 4 + 1, STRIP = MATRIX_M * INNER_COLUMNS;
    const uint VECTORS = (STRIP / OUT_WIDTH + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE;
    uint start = gl_SubgroupID * MATRIX_M * LINE_WORDS;
    EACH(i, DOWN) {
        subgroupBarrier();
        EACH(j, ACROSS) coopMatStore(sums[i][j], staged, start + j * MATRIX_N / 4, LINE_WORDS, gl_CooperativeMatrixLayoutRowMajor);
        subgroupBarrier();

        OUT values[VECTORS][OUT_WIDTH];
        EACH(pass, 2) EACH(v, VECTORS) {
            uint element = (v * SUBGROUP_SIZE + gl_SubgroupInvocationID) * OUT_WIDTH;
            uvec2 inside = uvec2(element / INNER_COLUMNS, element % INNER_COLUMNS);
            uvec3 at = uvec3(tile.out_batch, corner + uvec2(i * MATRIX_M, 0) + inside);
            if (element >= STRIP || at.y >= a_ROWS || at.z >= b_ROWS) continue;
            // The epilogue's loads for the whole strip go out before its first store.
            if (pass == 0) {
                float result[OUT_WIDTH];
                EACH(w, OUT_WIDTH / 4) {
                    vec4 four = uintBitsToFloat(staged[start + inside.x * LINE_WORDS + inside.y / 4 + w]);
                    EACH(e, 4) result[4 * w + e] = four[e];
                }
                evaluate(at, result, values[v]);
            } else {
                store(at, values[v]);
            }
        }
    }
}

void main() {
    if (is_spare()) return;
    find_tile();
    const uint GRID_COLUMNS = b_TILE / INNER_COLUMNS;
    uvec2 own = uvec2(gl_SubgroupID / GRID_COLUMNS * INNER_ROWS, gl_SubgroupID % GRID_COLUMNS * INNER_COLUMNS);
    EACH(i, DOWN) EACH(j, ACROSS) sums[i][j] = Sums(0.0);

    a_prefetch(tile.first_k);
    b_prefetch(tile.first_k);
    for (uint k = tile.first_k; k < tile.end_k; k += TILE_DEPTH) {
        a_stash(k);
        b_stash(k);
        barrier();
        if (k + TILE_DEPTH < tile.end_k) {
            a_prefetch(k + TILE_DEPTH);
            b_prefetch(k + TILE_DEPTH);
        }
        EACH(step, TILE_DEPTH / MATRIX_K) {
            Right right[ACROSS];
            EACH(j, ACROSS) coopMatLoad(right[j], staged, b_word(own.y + j * MATRIX_N, step * MATRIX_K), b_LINE_WORDS, b_LAYOUT(false));
            EACH(i, DOWN) {
                Left left;
                coopMatLoad(left, staged, a_word(own.x + i * MATRIX_M, step * MATRIX_K), a_LINE_WORDS, a_LAYOUT(true));
                EACH(j, ACROSS) sums[i][j] = coopMatMulAdd(left, right[j], sums[i][j]);
            }
        }
        barrier();
    }
    finish_sums(uvec2(tile.a_first, tile.b_first) + own);
}
