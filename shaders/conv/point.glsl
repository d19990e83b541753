// Where a deformable convolution samples, for a position and a `point`, which counts taps through the offset groups.
// Expects: CHANNELS, HAS_MASK, TAPS

#include "conv/geometry.glsl"

// The first element of each of the four pixels around it, or ~0 for one outside the image, and their weights.
void find_corners(uint point, uint position, out uvec4 offsets, out vec4 weights) {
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

    EACH(corner, 4) {
        ivec2 step = ivec2(corner / 2, corner % 2), at = ivec2(floor(source)) + step;
        vec2 share = mix(1.0 - fraction, fraction, bvec2(step));
        offsets[corner] = is_inside(at) ? pixel_index(image, at) * CHANNELS : ~0u;
        weights[corner] = share.x * share.y * mask[0];
    }
}
