// The pools, and convolutions with GROUP_INPUTS channels in a group. A thread makes PIXELS of a row, for WIDTH channels. Their
// windows overlap, so it loads each input pixel and each weight once. Images are over (row of the whole batch, column, channel).
// Expects: CHANNELS_LAST, CHUNKS, COUNTS_PADDING, DILATION, GROUP_INPUTS, HAS_WEIGHTS, IDENTITY, IN_SIZES, IS_AVERAGE, KERNEL, OUT, OUT_SIZES
// Expects: PAD, PAD_AFTER, PIXELS, RANK, RUNS, STORES_CHANNELS, STRIDE, TAPS, UNROLLED, VECTOR, WIDTH

#include "conv/geometry.glsl"

const int LAST = RANK - 1;
// A row is loaded VECTOR pixels at a time, and so from a little before its first window starts.
const int SKIPPED = (VECTOR - PAD[LAST] % VECTOR) % VECTOR;
const int LOADS = (SKIPPED + (PIXELS - 1) * STRIDE[LAST] + (KERNEL[LAST] - 1) * DILATION[LAST]) / VECTOR + 1;

// Where a thread's channels are one group, each of them goes into every sum.
#if HAS_WEIGHTS
const uint MIXED = GROUP_INPUTS;
#else
const uint MIXED = 1;
#endif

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
        if (!has_row || uint(first + VECTOR * int(step)) >= uint(IN_SIZES[LAST])) values[step][i] = IDENTITY;
    }
    EACH(k, KERNEL[LAST]) EACH(j, MIXED) {
#if HAS_WEIGHTS
        float weights[WIDTH];
        load_weights(uvec3(0, (tap + k) * MIXED + j, channel), weights);
#endif
        EACH(pixel, PIXELS) EACH(i, WIDTH) {
            uint place = SKIPPED + pixel * STRIDE[LAST] + k * DILATION[LAST];
            float value = values[place / VECTOR][place % VECTOR + (MIXED > 1 ? j : i)];
#if HAS_WEIGHTS
            sums[pixel][i] += value * weights[i];
#elif IS_AVERAGE
            sums[pixel][i] += value;
#else
            sums[pixel][i] = larger(sums[pixel][i], value);
#endif
        }
    }
}

#if IS_AVERAGE
// How many of its taps along `axis` the window at the output's `place` divides by.
uint counted_taps(uint axis, int place) {
    int first = place * STRIDE[axis] - PAD[axis], end = IN_SIZES[axis] + (COUNTS_PADDING != 0 ? PAD_AFTER[axis] : 0);
    uint skipped = COUNTS_PADDING != 0 ? 0 : uint(max(-first, 0) + DILATION[axis] - 1) / DILATION[axis];
    uint reached = min(uint(max(end - first, 0) + DILATION[axis] - 1) / DILATION[axis], KERNEL[axis]);
    return reached - min(skipped, reached);
}

void average(Pixel start, inout float sums[PIXELS][WIDTH]) {
    uint rows = 1;
    EACH(axis, LAST) rows *= counted_taps(axis, start[axis]);
    EACH(pixel, PIXELS) {
        float count = float(rows * counted_taps(LAST, start[LAST] + int(pixel)));
        EACH(i, WIDTH) sums[pixel][i] = divide(sums[pixel][i], count);
    }
}
#endif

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
    EACH(pixel, PIXELS) EACH(i, WIDTH) sums[pixel][i] = IDENTITY;
    UNROLLED for (uint tap = 0; tap < TAPS; tap += KERNEL[LAST]) add_row(item, start, tap, channel, sums);
#if IS_AVERAGE
    average(start, sums);
#endif
#if STORES_CHANNELS
    // The epilogue's loads for all the pixels go out before its first store.
    OUT values[PIXELS][WIDTH];
    EACH(pixel, PIXELS) evaluate(uvec3(row, min(column + pixel, OUT_SIZES[LAST].value - 1), channel), sums[pixel], values[pixel]);
    EACH(pixel, PIXELS) if (column + pixel < OUT_SIZES[LAST].value) store(uvec3(row, column + pixel, channel), values[pixel]);
#else
    EACH(i, WIDTH) {
        float results[PIXELS];
        EACH(pixel, PIXELS) results[pixel] = sums[pixel][i];
        finish(uvec3(row, channel + i, column), results);
    }
#endif
}
