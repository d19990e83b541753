// RoiAlign: each bin of a box is the mean of a grid of bilinear samples.
// Expects: IMAGES, IN_SIZES, IS_ALIGNED, MAX_SAMPLES, OUT_SIZES, SAMPLES, SCALE, STATUS, WIDTH

#include "conv/by_channel.glsl"
// A sample's four taps are always worth unrolling, however many samples there are.
#undef UNROLLED
#define UNROLLED [[unroll]]
#include "conv/blend.glsl"

void find_tap(uint axis, float source, int tap, out int place, out float weight) {
    source = clamp(source, 0.0, float(IN_SIZES[axis] - 1));
    place = int(source) + tap;
    weight = 1.0 - abs(float(place) - source);
}

void make(uint box, Pixel bin, uvec3 at, out float result[WIDTH]) {
    float fields[5][1];
    EACH(i, 5) load_box(uvec3(0, box, i), fields[i]);
    float shift = IS_ALIGNED != 0 ? 0.5 : 0.0;
    precise vec2 start = vec2(fields[2][0], fields[1][0]) * SCALE - shift, end = vec2(fields[4][0], fields[3][0]) * SCALE - shift;
    precise vec2 extent = IS_ALIGNED != 0 ? end - start : max(end - start, 1.0);
    vec2 side = vec2(divide(extent.x, float(OUT_SIZES[0].value)), divide(extent.y, float(OUT_SIZES[1].value)));
    vec2 samples = SAMPLES > 0 ? vec2(SAMPLES) : max(ceil(side), 0.0);

    EACH(i, WIDTH) result[i] = 0.0;
    bool has_image = is_at_most(0.0, fields[0][0]) && fields[0][0] < float(IMAGES);
    if (!has_image || !is_finite(side.x + side.y) || max(samples.x, samples.y) > MAX_SAMPLES) {
        report(STATUS);
        return;
    }
    for (float row = 0.5; row < samples.x; row++) for (float column = 0.5; column < samples.y; column++) {
        vec2 point = start + (vec2(bin[0], bin[1]) + vec2(row, column) / samples) * side;
        bool is_near = all(greaterThanEqual(point, vec2(-1.0))) && all(lessThanEqual(point, vec2(IN_SIZE)));
        if (is_near) blend(uint(fields[0][0]), float[](point.x, point.y), at.z, result);
    }
    EACH(i, WIDTH) result[i] /= max(samples.x * samples.y, 1.0);
}
