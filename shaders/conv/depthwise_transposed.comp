// A transposed convolution in which each output channel reads one input channel.
// Expects: DILATION, IN_SIZES, KERNEL, PAD, RANK, RESULT, STRIDE, TURNS, UNROLLED, WIDTH

#include "conv/by_channel.glsl"

// Along an axis with no dilation, only one tap in each stride can land on a given pixel.
int tap_step(uint axis) { return DILATION[axis] == 1 ? STRIDE[axis] : 1; }

void make(uint image, Pixel pixel, uvec3 at, out RESULT result[WIDTH]) {
    EACH(i, WIDTH) result[i] = 0.0;
    UNROLLED for (uint turn = 0; turn < TURNS; turn++) {
        Pixel source;
        uint tap = 0, rest = turn;
        bool lands = true;
        EACH(axis, RANK) {
            uint turns = (KERNEL[axis] - 1) / tap_step(axis) + 1, padded = pixel[axis] + PAD[axis];
            uint axis_tap = padded % tap_step(axis) + rest % turns * tap_step(axis), origin = padded - axis_tap * DILATION[axis];
            rest /= turns;
            uint place = origin / STRIDE[axis];
            lands = all(bvec4(lands, axis_tap < KERNEL[axis], axis_tap * DILATION[axis] <= padded, origin % STRIDE[axis] == 0));
            lands = all(bvec2(lands, place < IN_SIZES[axis]));
            // Every load is made, at a place that exists, so that none waits for a branch.
            source[axis] = int(min(place, IN_SIZES[axis] - 1));
            tap = tap * KERNEL[axis] + min(axis_tap, KERNEL[axis] - 1);
        }
        float values[WIDTH], weights[WIDTH];
        load_x(uvec3(0, pixel_index(image, source), at.z), values);
        load_weights(uvec3(0, tap, at.z), weights);
        EACH(i, WIDTH) result[i] += lands ? values[i] * weights[i] : 0.0;
    }
}
