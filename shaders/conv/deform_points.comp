// Where a deformable convolution samples. For each position, tap and offset group, this works out
// the four corners and their weights once, for every channel and every path to share.

#include "conv/geometry.glsl"

void main() {
    uint item;
    if (!next_item(item)) return;
    uint point = item, position = FIRST_POSITION + take(point, POSITIONS);
    Pixel pixel;
    uint image = find_pixel(position, pixel);

    float dy[1], dx[1], mask[1] = float[](1.0);
    load_offset(uvec3(0, 2 * point, position), dy);
    load_offset(uvec3(0, 2 * point + 1, position), dx);
#if HAS_MASK
    load_mask(uvec3(0, point, position), mask);
#endif
    pixel = under_tap(pixel, point % TAPS);
    vec2 source = vec2(pixel[0], pixel[1]) + vec2(dy[0], dx[0]);

    // The range is tested on floats, since a huge or NaN coordinate has no integer.
    bool counts = is_finite(source.x) && is_finite(source.y)
        && all(greaterThan(source, vec2(-1.0))) && all(lessThan(source, vec2(IN_SIZE)));
    if (!counts) source = vec2(-2.0);
    vec2 fraction = source - floor(source);

    uvec4 offsets;
    vec4 weights;
    EACH(corner, 4) {
        ivec2 step = ivec2(corner / 2, corner % 2), at = ivec2(floor(source)) + step;
        vec2 share = mix(1.0 - fraction, fraction, bvec2(step));
        offsets[corner] = is_inside(at) ? pixel_index(image, at) * CHANNELS : ~0u;
        weights[corner] = share.x * share.y * mask[0];
    }
    Uvec4Out(points_address + 32 * item).value = offsets;
    Uvec4Out(points_address + 32 * item + 16).value = floatBitsToUint(weights);
}
