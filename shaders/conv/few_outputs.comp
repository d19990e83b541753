// A convolution with so few outputs, such as a picture's colours, that most of a GEMM's tile would be empty.
//
// LANES neighbouring threads make PIXELS of a row, and share out the channels, eight at a time. The windows overlap, so a
// thread loads each of the SPAN pixels under a row of them once.
// Expects: CHANNELS, DILATION, KERNEL, LANES, OUTPUTS, OUT_SIZES, PIXELS, PIXEL_STRIDE, RANK, ROWS, SPAN, STRIDE, TAPS, WEIGHT_STRIDE

#include "conv/geometry.glsl"
#include "lib/lanes.glsl"

const int LAST = RANK - 1;

// Over (output, pixel).
const uint SUMS = OUTPUTS * PIXELS;
float sums[SUMS];

void add_row(uint image, Pixel start, uint tap, uint channel) {
    Pixel pixel = under_tap(start, tap);
    float values[SPAN][8];
    EACH(i, SPAN) {
        Chunk fetched = ZERO_CHUNK;
        if (is_inside(pixel)) fetched = x_FETCH(x_address, pixel_index(image, pixel) * PIXEL_STRIDE + channel);
        x_DECODE(fetched, 0, values[i]);
        pixel[LAST]++;
    }
    EACH(k, KERNEL[LAST]) EACH(o, OUTPUTS) {
        float weights[8];
        w_LOAD(w_address, o * WEIGHT_STRIDE + (tap + k) * CHANNELS + channel, weights);
        EACH(c, 8) EACH(i, PIXELS) sums[o * PIXELS + i] += values[i * STRIDE[LAST] + k * DILATION[LAST]][c] * weights[c];
    }
}

void main() {
    if (is_spare()) return;
    // A workgroup goes down the rows, which share most of their pixels. Threads past the end still take part in the sums.
    uint segment = workgroup() * (THREADS / LANES) + thread_index() / LANES;
    uint row = take(segment, ROWS), column = segment * PIXELS, width = OUT_SIZES[LAST].value;
    Pixel start;
    uint image = find_pixel(row * width + min(column, width - 1), start);

    EACH(i, SUMS) sums[i] = 0.0;
    [[dont_unroll]] for (uint tap = 0; tap < TAPS; tap += KERNEL[LAST]) {
        [[dont_unroll]] for (uint channel = 8 * lane(); channel < CHANNELS; channel += 8 * LANES) add_row(image, start, tap, channel);
    }
    const uint DEALT = min(PIXELS, min(LANES, SUBGROUP_SIZE));
    DEAL_SUMS(sums, SUMS, DEALT)
    if (lane() >= DEALT) return;
    EACH(i, SUMS / DEALT) {
        uint own_column = column + i * DEALT % PIXELS + lane();
        if (own_column < width) finish(uvec3(0, row * width + own_column, i * DEALT / PIXELS), float[](sums[i]));
    }
}
