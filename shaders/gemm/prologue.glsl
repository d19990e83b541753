// The RmsNorm that a matvec may apply to its vectors. Its scale is the same for a whole row, so that can wait until the
// sums are done.
// Expects: HAS_NORM, HAS_NORM_WEIGHT, K, NORM_EPS, ROWS, STEP

// Of each row, this thread's part.
float squares[ROWS];

// Takes in the values of each vector from `k` on.
void apply_prologue(uint k, inout float x[ROWS][STEP]) {
#if HAS_NORM
    EACH(row, ROWS) EACH(i, STEP) squares[row] += x[row][i] * x[row][i];
#endif
#if HAS_NORM_WEIGHT
    float weight[STEP];
    load_norm_weight(uvec3(0, 0, k), weight);
    EACH(row, ROWS) EACH(i, STEP) x[row][i] *= weight[i];
#endif
}

#if HAS_NORM
float norm_scale(float all_squares) { return inversesqrt(all_squares / float(K) + NORM_EPS); }
#endif
