// A depthwise convolution in which a thread makes PIXELS of a row, for WIDTH channels. Their windows overlap, so it loads
// each input pixel and each weight once. Images are over (row of the whole batch, column, channel).

#include "conv/geometry.glsl"

const int LAST = RANK - 1;
// A row is loaded VECTOR pixels at a time, and so from a little before its first window starts.
const int SKIPPED = (VECTOR - PAD[LAST] % VECTOR) % VECTOR;
const int LOADS = (SKIPPED + (PIXELS - 1) * STRIDE[LAST] + (KERNEL[LAST] - 1) * DILATION[LAST]) / VECTOR + 1;

void add_row(uint image, Pixel start, uint tap, uint channel, inout float sums[PIXELS][WIDTH]) {
    Pixel source = under_tap(start, tap);
    uint row = image;
    bool has_row = true;
    EACH(axis, LAST) {
        has_row = has_row && uint(source[axis]) < uint(IN_SIZES[axis]);
        row = row * IN_SIZES[axis] + clamp(source[axis], 0, IN_SIZES[axis] - 1);
    }
    // Every load is made, at a pixel that exists, so that none waits for a branch.
    float values[LOADS][VECTOR * WIDTH];
    int first = source[LAST] - SKIPPED;
    EACH(step, LOADS) load_x(uvec3(row, clamp(first + VECTOR * int(step), 0, IN_SIZES[LAST] - VECTOR), channel), values[step]);
    EACH(step, LOADS) EACH(i, VECTOR * WIDTH) {
        if (!has_row || uint(first + VECTOR * int(step)) >= uint(IN_SIZES[LAST])) values[step][i] = 0.0;
    }
    EACH(k, KERNEL[LAST]) {
        float weights[WIDTH];
        load_weights(uvec3(0, tap + k, channel), weights);
        EACH(pixel, PIXELS) EACH(i, WIDTH) {
            uint place = SKIPPED + pixel * STRIDE[LAST] + k * DILATION[LAST];
            sums[pixel][i] += values[place / VECTOR][place % VECTOR + i] * weights[i];
        }
    }
}

void main() {
    uint item;
    if (!next_item(item)) return;
    // Neighbouring threads follow the memory.
    uint channel = CHANNELS_LAST != 0 ? take(item, CHUNKS) * WIDTH : 0, column = take(item, RUNS) * PIXELS;
    Pixel start;
    start[LAST] = int(column);
    uint row = 0, rows = 1;
    EACH(i, LAST) {
        start[LAST - 1 - i] = int(take(item, OUT_SIZES[LAST - 1 - i]));
        row += start[LAST - 1 - i] * rows;
        rows *= OUT_SIZES[LAST - 1 - i].value;
    }
    if (CHANNELS_LAST == 0) channel = take(item, CHUNKS);
    row += item * rows;

    float sums[PIXELS][WIDTH];
    EACH(pixel, PIXELS) EACH(i, WIDTH) sums[pixel][i] = 0.0;
    UNROLLED for (uint tap = 0; tap < TAPS; tap += KERNEL[LAST]) add_row(item, start, tap, channel, sums);
#if CHANNELS_LAST
    EACH(pixel, PIXELS) if (column + pixel < OUT_SIZES[LAST].value) finish(uvec3(row, column + pixel, channel), sums[pixel]);
#else
    float results[PIXELS];
    EACH(pixel, PIXELS) results[pixel] = sums[pixel][0];
    finish(uvec3(row, channel, column), results);
#endif
}
