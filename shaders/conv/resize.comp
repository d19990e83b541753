// Resize, over (nothing, position, channel), with PyTorch's coordinates.

#include "conv/geometry.glsl"

void main() {
    uint item;
    if (!next_item(item)) return;
    uint inner = take(item, INNER);
    uvec3 at = CHANNELS_LAST != 0 ? uvec3(0, item, inner * OUT_WIDTH) : uvec3(0, inner, item * OUT_WIDTH);
    ivec2 pixel;
    uint image = find_pixel(at.y, pixel);

    precise vec2 source = max((vec2(pixel) + CENTRE) * vec2(SCALE_Y, SCALE_X) - CENTRE, 0.0);
    ivec2 first = min(ivec2(source), IN_SIZE - 1);
    RESULT result[OUT_WIDTH];
#if IS_NEAREST
    load_x(uvec3(0, pixel_index(image, first), at.z), result);
#else
    vec2 fraction = source - vec2(first);
    EACH(i, OUT_WIDTH) result[i] = 0.0;
    EACH(corner, 4) {
        ivec2 step = ivec2(corner / 2, corner % 2);
        vec2 share = mix(1.0 - fraction, fraction, bvec2(step));
        float values[OUT_WIDTH];
        load_x(uvec3(0, pixel_index(image, min(first + step, IN_SIZE - 1)), at.z), values);
        EACH(i, OUT_WIDTH) result[i] += share.x * share.y * values[i];
    }
#endif
    finish(at, result);
}
