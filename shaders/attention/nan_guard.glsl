// Where(IsNaN(p), 0, p), applied to the results so that it costs the loop over keys nothing.
//
// A NaN or +inf score makes all the results of its query NaN. Weights of 0 would give 0 instead, except in a column of
// the values that is not finite. Such a column is also the only other source of a NaN.
// Expects: GUARDED_KEYS, OUT_WIDTH

void filter_results(uvec3 at, inout float result[OUT_WIDTH]) {
    bool has_nan = false;
    EACH(i, OUT_WIDTH) has_nan = has_nan || is_nan(result[i]);
    if (!has_nan) return;
    bool is_finite_column[OUT_WIDTH];
    EACH(i, OUT_WIDTH) is_finite_column[i] = true;
    [[dont_unroll]] for (uint key = 0; key < GUARDED_KEYS; key++) {
        float values[OUT_WIDTH];
        load_guarded_values(uvec3(at.x, key, at.z), values);
        EACH(i, OUT_WIDTH) is_finite_column[i] = is_finite_column[i] && is_finite(values[i]);
    }
    EACH(i, OUT_WIDTH) result[i] = is_finite_column[i] && is_nan(result[i]) ? 0.0 : result[i];
}
