// Resize. Along each axis, the pixel i comes from i · STEPS + ORIGINS.

#include "conv/by_channel.glsl"

float source_of(Pixel pixel, uint axis) {
    precise float source = float(pixel[axis]) * STEPS[axis] + ORIGINS[axis];
    return source;
}

#ifdef NEAREST
int nearest(Pixel pixel, uint axis) {
#ifdef FIXED_STEPS
    // With 32 bits of fraction, which unlike f32 can tell a tie.
    ivec4 words = ivec4(FIXED_STEPS[4 * axis], FIXED_STEPS[4 * axis + 1], FIXED_STEPS[4 * axis + 2], FIXED_STEPS[4 * axis + 3]);
    int place = int(packInt2x32(words.xy) * pixel[axis] + packInt2x32(words.zw) >> 32);
#else
    int place = int(source_of(pixel, axis));
#endif
    return clamp(place, 0, IN_SIZES[axis] - 1);
}
#else
#include "conv/blend.glsl"

void find_tap(uint axis, float source, int tap, out int place, out float weight) {
    // An antialiasing filter is as much wider as the image shrinks.
    float narrowing = ANTIALIASES != 0 ? NARROWINGS[axis] : 1.0;
    place = int(floor(source)) - (KERNEL[axis] / 2 - 1) + tap;
    float distance = (float(place) - source) * narrowing;
#ifdef CUBIC_A
    weight = cubic_weight(distance, CUBIC_A);
#else
    weight = max(1.0 - abs(distance), 0.0);
#endif
    if (EXCLUDES_OUTSIDE == 0) place = clamp(place, 0, IN_SIZES[axis] - 1);
}
#endif

void make(uint image, Pixel pixel, uvec3 at, out RESULT result[WIDTH]) {
    float source[RANK];
    EACH(axis, RANK) source[axis] = source_of(pixel, axis);
#ifdef NEAREST
    Pixel chosen;
    EACH(axis, RANK) chosen[axis] = nearest(pixel, axis);
    load_x(uvec3(0, pixel_index(image, chosen), at.z), result);
#else
    EACH(i, WIDTH) result[i] = 0.0;
    float total = blend(image, source, at.z, result);
    if (ANTIALIASES != 0 || EXCLUDES_OUTSIDE != 0) EACH(i, WIDTH) result[i] /= total;
#endif
#ifdef FILL
    EACH(axis, RANK) if (pixel[axis] < FIRST_INSIDE[axis] || pixel[axis] >= END_INSIDE[axis]) EACH(i, WIDTH) result[i] = FILL;
#endif
}
