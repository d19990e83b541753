// Resize, a pixel at a time.
// Expects: ANTIALIASES, END_INSIDE, EXCLUDES_OUTSIDE, FILL, FIRST_INSIDE, FIXED_STEPS, HAS_FILL, IN_SIZES, IS_FIXED_POINT, IS_NEAREST, RANK, RESULT
// Expects: WIDTH

#include "conv/by_channel.glsl"
#include "conv/taps.glsl"
#include "lib/int64.glsl"

#if IS_NEAREST
int nearest(Pixel pixel, uint axis) {
#if IS_FIXED_POINT
    // With 32 bits of fraction, which unlike f32 can tell a tie.
    ivec4 words = ivec4(FIXED_STEPS[4 * axis], FIXED_STEPS[4 * axis + 1], FIXED_STEPS[4 * axis + 2], FIXED_STEPS[4 * axis + 3]);
    int place = int(add(multiply(Int64(words.xy), to_i64(int(pixel[axis]))), Int64(words.zw)).words.y);
#else
    int place = int(source_of(pixel[axis], axis));
#endif
    return clamp(place, 0, IN_SIZES[axis] - 1);
}
#else
#include "conv/blend.glsl"
#endif

void make(uint image, Pixel pixel, uvec3 at, out RESULT result[WIDTH]) {
    float source[RANK];
    EACH(axis, RANK) source[axis] = source_of(pixel[axis], axis);
#if IS_NEAREST
    Pixel chosen;
    EACH(axis, RANK) chosen[axis] = nearest(pixel, axis);
    load_x(uvec3(0, pixel_index(image, chosen), at.z), result);
#else
    EACH(i, WIDTH) result[i] = 0.0;
    float total = blend(image, source, at.z, result);
    if (ANTIALIASES != 0 || EXCLUDES_OUTSIDE != 0) EACH(i, WIDTH) result[i] /= total;
#endif
#if HAS_FILL
    EACH(axis, RANK) if (pixel[axis] < FIRST_INSIDE[axis] || pixel[axis] >= END_INSIDE[axis]) EACH(i, WIDTH) result[i] = FILL;
#endif
}
