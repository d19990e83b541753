// GroupNorm of an image that is channels-last, where a group's values lie too far apart to be read by themselves.
//
// A thread keeps to one vector of channels, and goes through a split of the pixels. One launch measures each channel in
// each split, the next joins those into the statistics of the groups, and the last normalises.
// Expects: CHANNELS, CHUNK_BLOCK, EPS, GROUP_CHANNELS, IS_JOIN, ONLY_MEASURES, PIXELS, SPLITS, SPLIT_PIXELS, WIDTH

uint pixels_of(uint split) { return min(SPLIT_PIXELS, PIXELS - split * SPLIT_PIXELS); }

#if IS_JOIN
#include "lib/lanes.glsl"

void main() {
    if (is_spare()) return;
    uint image = workgroup() / (CHANNELS / GROUP_CHANNELS), first = workgroup() % (CHANNELS / GROUP_CHANNELS) * GROUP_CHANNELS;
#define EACH_PARTIAL(statement) for (uint item = lane(); item < SPLITS.value * GROUP_CHANNELS; item += THREADS) { \
        float partial[2], count = float(pixels_of(item / GROUP_CHANNELS)); \
        load_statistics(uvec3(image, item / GROUP_CHANNELS, 2 * (first + item % GROUP_CHANNELS)), partial); \
        statement; \
    }
    float mean = 0.0, squares = 0.0, length = float(PIXELS) * GROUP_CHANNELS;
    EACH_PARTIAL(mean += count * partial[0])
    mean = divide(lanes_add(mean), length);
    EACH_PARTIAL(squares += partial[1] + count * (partial[0] - mean) * (partial[0] - mean))
    float scale = inversesqrt(lanes_add(squares) / length + EPS);
    for (uint channel = lane(); channel < GROUP_CHANNELS; channel += THREADS) finish(uvec3(image, 0, 2 * (first + channel)), float[](mean, scale));
}

#else
// So many threads take turns at the pixels of each vector of channels. Several loads go out before any is waited for.
const uint ROWS = THREADS / CHUNK_BLOCK, CHUNK_BLOCKS = (CHANNELS / WIDTH + CHUNK_BLOCK - 1) / CHUNK_BLOCK, UNROLL = 4;
uint image, split, first_channel;
uint row() { return thread_index() / CHUNK_BLOCK; }
uint channel() { return first_channel + thread_index() % CHUNK_BLOCK * WIDTH; }
uint turns_of(uint row) { return (pixels_of(split) + ROWS - 1 - row) / ROWS; }
uvec3 place(uint turn) { return uvec3(image, split * SPLIT_PIXELS + turn * ROWS + row(), channel()); }

#if ONLY_MEASURES
shared vec2 statistics[ROWS][CHUNK_BLOCK * WIDTH];

// By Welford's method, since the mean of squares less the squared mean cancels badly.
void measure(uint turns) {
    float means[WIDTH], squares[WIDTH];
    EACH(i, WIDTH) means[i] = squares[i] = 0.0;
    for (uint first = 0; first < turns; first += UNROLL) {
        float x[UNROLL][WIDTH];
        EACH(u, UNROLL) load_x(place(min(first + u, turns - 1)), x[u]);
        EACH(u, UNROLL) if (first + u < turns) {
            float share = 1.0 / float(first + u + 1);
            EACH(i, WIDTH) {
                float step = x[u][i] - means[i];
                means[i] += share * step;
                squares[i] += step * (x[u][i] - means[i]);
            }
        }
    }
    EACH(i, WIDTH) statistics[row()][channel() - first_channel + i] = vec2(means[i], squares[i]);
}

void finish_channels() {
    for (uint column = thread_index(); column < min(CHUNK_BLOCK * WIDTH, CHANNELS - first_channel); column += THREADS) {
        float mean = 0.0, squares = 0.0;
        for (uint row = 0; row < ROWS; row++) mean += float(turns_of(row)) * statistics[row][column].x;
        mean = divide(mean, float(pixels_of(split)));
        for (uint row = 0; row < ROWS; row++) {
            vec2 partial = statistics[row][column];
            squares += partial.y + float(turns_of(row)) * (partial.x - mean) * (partial.x - mean);
        }
        finish(uvec3(image, split, 2 * (first_channel + column)), float[](mean, squares));
    }
}
#else
// It goes backwards, since what was measured last may still be in the cache.
void normalise(uint turns) {
    float statistics[WIDTH][2];
    EACH(i, WIDTH) load_statistics(uvec3(image, 0, 2 * (channel() + i)), statistics[i]);
    for (uint first = 0; first < turns; first += UNROLL) {
        float x[UNROLL][WIDTH];
        EACH(u, UNROLL) load_x(place(turns - 1 - min(first + u, turns - 1)), x[u]);
        EACH(u, UNROLL) if (first + u < turns) {
            EACH(i, WIDTH) x[u][i] = (x[u][i] - statistics[i][0]) * statistics[i][1];
            finish(place(turns - 1 - first - u), x[u]);
        }
    }
}
#endif

void main() {
    if (is_spare()) return;
    first_channel = workgroup() % CHUNK_BLOCKS * CHUNK_BLOCK * WIDTH;
    image = workgroup() / CHUNK_BLOCKS;
    split = take(image, SPLITS);
    bool has_work = row() < ROWS && channel() < CHANNELS;
#if ONLY_MEASURES
    if (has_work) measure(turns_of(row()));
    barrier();
    finish_channels();
#else
    if (has_work) normalise(turns_of(row()));
#endif
}
#endif
