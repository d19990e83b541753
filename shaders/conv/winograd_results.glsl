// How the results of Winograd's algorithm reach the sink.
// Expects: CHANNELS, OUT, OUTPUTS, OUT_SIZES, PAD, PIXEL_STRIDE, SPLIT_CHANNELS, WEIGHT_STRIDE

#include "conv/geometry.glsl"

const uint OUTPUT_BLOCKS = (OUTPUTS + 31) / 32;

// This thread's image, and the channels that its workgroup sums.
uint image, split, first_channel, end_channel;

void find_channels() {
    first_channel = split * SPLIT_CHANNELS;
    end_channel = min(first_channel + SPLIT_CHANNELS, CHANNELS);
}

// The transforms subtract, and so would spread a NaN or an infinity. A result that is not finite is summed again, term by term.
float direct_sum(ivec2 pixel, uint output_channel) {
    float sum = 0.0;
    [[dont_unroll]] for (uint term = 9 * first_channel; term < 9 * end_channel && !is_nan(sum); term++) {
        ivec2 under = pixel - ivec2(PAD[0], PAD[1]) + ivec2(term % 9 / 3, term % 3);
        float x[1] = float[](0.0), w[1];
        if (is_inside(under)) x_LOAD(x_address, pixel_index(image, under) * PIXEL_STRIDE + term / 9, x);
        w_LOAD(w_address, output_channel * WEIGHT_STRIDE + term % 9 * CHANNELS + term / 9, w);
        sum += x[0] * w[0];
    }
    return sum;
}

// Finishes a vector of outputs for the four pixels from `first` on.
void finish_pixels(ivec2 first, uint first_output, vec4 results[4]) {
    if (first.x >= OUT_SIZES[0].value || first_output >= OUTPUTS) return;
    vec4 total = results[0] + results[1] + results[2] + results[3];
    if (!is_finite(total.x + total.y + total.z + total.w)) {
        [[dont_unroll]] for (uint i = 0; i < 16; i++) {
            float result = results[0].x;
            if (!is_finite(result)) result = direct_sum(first + ivec2(0, i / 4), min(first_output + i % 4, OUTPUTS - 1));
            EACH(j, 4) results[j] = vec4(results[j].yzw, j < 3 ? results[(j + 1) % 4].x : result);
        }
    }
    // The epilogue's loads for all four go out before its first store.
    uint row = (image * OUT_SIZES[0].value + first.x) * OUT_SIZES[1].value;
    OUT values[4][4];
    EACH(i, 4) {
        uvec3 at = uvec3(split, row + min(first.y + i, OUT_SIZES[1].value - 1), first_output);
        evaluate(at, float[](results[i].x, results[i].y, results[i].z, results[i].w), values[i]);
    }
    EACH(i, 4) if (first.y + i < OUT_SIZES[1].value) store(uvec3(split, row + first.y + i, first_output), values[i]);
}
