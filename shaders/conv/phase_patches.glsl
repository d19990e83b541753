// The GEMM's loader for conv/phases.glsl: k = (tap of the phase, channel). Tap t of a cell reads the pixel t before it.
// Expects: GROUP_CHANNELS, KERNEL, PHASES, PIXEL_STRIDE, RANK, STRIDE

Chunk SIDE_fetch(uvec3 at) {
    uint tap = at.z / GROUP_CHANNELS, channel = at.x / PHASES * GROUP_CHANNELS + at.z % GROUP_CHANNELS;
    Pixel pixel, phase;
    uint image = find_cell(at, pixel, phase);
    // The weights that fill out a phase are zeros, which must not meet an infinite pixel.
    bool is_real = true;
    EACH(i, RANK) {
        uint axis = RANK - 1 - i, taps = (KERNEL[axis] + STRIDE[axis] - 1) / STRIDE[axis];
        int axis_tap = int(axis == 0 ? tap : tap % taps);
        tap /= taps;
        pixel[axis] -= axis_tap;
        if (KERNEL[axis] % STRIDE[axis] != 0) is_real = is_real && axis_tap * STRIDE[axis] + phase[axis] < KERNEL[axis];
    }
    Chunk fetched = ZERO_CHUNK;
    if (is_real && is_inside(pixel)) fetched = x_FETCH(x_address, pixel_index(image, pixel) * PIXEL_STRIDE + channel);
    return fetched;
}

void SIDE_values(Chunk fetched, uvec3 at, out float values[8]) { x_DECODE(fetched, 0, values); }
