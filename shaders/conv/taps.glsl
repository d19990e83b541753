// What a resize reads. Along each axis, the pixel i comes from i · STEPS + ORIGINS.
// Expects: ANTIALIASES, CUBIC_A, EXCLUDES_OUTSIDE, IN_SIZES, IS_CUBIC, KERNEL, NARROWINGS, ORIGINS, STEPS

float source_of(int pixel, uint axis) {
    precise float source = float(pixel) * STEPS[axis] + ORIGINS[axis];
    return source;
}

int first_tap(uint axis, float source) { return int(floor(source)) - (KERNEL[axis] / 2 - 1); }

void find_tap(uint axis, float source, int tap, out int place, out float weight) {
    // This side is left to another pass.
    if (KERNEL[axis] == 1) {
        place = int(source);
        weight = 1.0;
        return;
    }
    // An antialiasing filter is as much wider as the image shrinks.
    float narrowing = ANTIALIASES != 0 ? NARROWINGS[axis] : 1.0;
    place = first_tap(axis, source) + tap;
    float distance = (float(place) - source) * narrowing;
#if IS_CUBIC
    weight = cubic_weight(distance, CUBIC_A);
#else
    weight = max(1.0 - abs(distance), 0.0);
#endif
    if (EXCLUDES_OUTSIDE == 0) place = clamp(place, 0, IN_SIZES[axis] - 1);
}
