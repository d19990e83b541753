// The GEMM's loader for a convolution: row = position, k = (tap, channel), and batch = group.
// The image is channels-last, with each group's channels padded to a multiple of eight or, unless it IS_TRANSPOSED, of four.
// Expects: DILATION, GROUP_CHANNELS, IS_TRANSPOSED, PAD, PIXEL_STRIDE, RANK, SIDE_VALUE, STRIDE, X_BYTES

#include "conv/geometry.glsl"

#if GROUP_CHANNELS % 8 != 0
// Each half of a chunk has a tap of its own.
Chunk SIDE_fetch(uvec3 at) {
    Pixel position;
    uint image = find_pixel(at.y, position);
    uvec4 halves[2];
    EACH(i, 2) {
        uint k = at.z + 4 * i, channel = at.x * GROUP_CHANNELS + k % GROUP_CHANNELS;
        Pixel pixel = under_tap(position, k / GROUP_CHANNELS);
        Address address = advance(x_address, X_BYTES * (pixel_index(image, pixel) * PIXEL_STRIDE + channel));
        halves[i] = padding();
        if (is_inside(pixel)) halves[i] = X_BYTES == 4 ? uvec4_at(address) : uvec4(uvec2_at(address), 0, 0);
    }
    return Chunk(X_BYTES == 4 ? halves[0] : uvec4(halves[0].xy, halves[1].xy), halves[1], uvec4(0));
}
#else
Chunk SIDE_fetch(uvec3 at) {
    uint tap = at.z / GROUP_CHANNELS, channel = at.x * GROUP_CHANNELS + at.z % GROUP_CHANNELS;
    Pixel pixel;
    uint image = find_pixel(at.y, pixel);
#if IS_TRANSPOSED
    // The input pixel, if any, whose window puts this tap on our pixel.
    Pixel taps = tap_coordinates(tap);
    EACH(axis, RANK) {
        int reach = pixel[axis] + PAD[axis] - taps[axis] * DILATION[axis];
        pixel[axis] = max(reach, 0) / STRIDE[axis];
        if (pixel[axis] * STRIDE[axis] != reach) return ZERO_CHUNK;
    }
#else
    pixel = under_tap(pixel, tap);
#endif
    Chunk fetched = Chunk(padding(), padding(), uvec4(0));
    if (is_inside(pixel)) fetched = x_FETCH(x_address, pixel_index(image, pixel) * PIXEL_STRIDE + channel);
    return fetched;
}
#endif

void SIDE_values(Chunk fetched, uvec3 at, out SIDE_VALUE values[8]) { x_DECODE(fetched, 0, values); }
