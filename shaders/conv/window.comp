// MaxPool2d, AvgPool2d and depthwise convolution, over (nothing, position, channel).

#include "conv/geometry.glsl"

void main() {
    uint item;
    if (!next_item(item)) return;
    // Neighbouring threads follow the output's memory: along its channels, or along its pixels.
    uint inner = take(item, INNER);
    uvec3 at = CHANNELS_LAST != 0 ? uvec3(0, item, inner * OUT_WIDTH) : uvec3(0, inner, item * OUT_WIDTH);
    ivec2 pixel;
    uint image = find_pixel(at.y, pixel);

    RESULT result[OUT_WIDTH];
    EACH(i, OUT_WIDTH) result[i] = IDENTITY;
#if UNROLLS
    [[unroll]]
#endif
    for (uint tap = 0; tap < TAPS; tap++) {
        ivec2 source = under_tap(pixel, tap);
        if (!is_inside(source)) continue;
        RESULT values[OUT_WIDTH];
        load_x(uvec3(0, pixel_index(image, source), at.z), values);
#if defined(DEPTHWISE)
        float weights[OUT_WIDTH];
        load_weights(uvec3(0, tap, at.z), weights);
        EACH(i, OUT_WIDTH) result[i] += values[i] * weights[i];
#elif defined(AVERAGE)
        EACH(i, OUT_WIDTH) result[i] += values[i];
#else
        EACH(i, OUT_WIDTH) result[i] = larger(result[i], values[i]);
#endif
    }
#if defined(AVERAGE)
    EACH(i, OUT_WIDTH) result[i] = divide(result[i], float(TAPS));
#endif
    finish(at, result);
}
