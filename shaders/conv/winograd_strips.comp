// A 3 × 3 convolution by Winograd's F(4, 3) along the rows, which makes four pixels with 18 products in place of 36.
//
// A workgroup has 32 outputs of eight strips, each four pixels across and ROWS down. 64 threads take each of the six points
// of the transform. The image and the weights are transformed on their way into shared memory, and the sums on their way out.
// Expects: CHANNELS, OUTPUTS, PAD, PIXEL_STRIDE, ROWS, STRIPS, STRIPS_ACROSS, STRIPS_DOWN, STRIP_BLOCKS, WEIGHT_STRIDE, W_BYTES, X_BYTES

#include "conv/winograd.glsl"
#include "conv/winograd_results.glsl"

const uint TILE_K = 8;
// A strip's rows, with the two under them, fill so many vectors.
const uint ROW_VECTORS = (ROWS + 5) / 4;

// For each point and each of four channels, a plane has what each thread has transformed, in the order of the threads.
const uint PIXEL_PLANE = 16 * ROW_VECTORS, WEIGHT_PLANE = 48, WEIGHTS_START = 4 * POINTS * PIXEL_PLANE;
shared vec4 staged[WEIGHTS_START + 4 * POINTS * WEIGHT_PLANE];

// In each step, a thread fetches four channels. The first teams of 64 threads each take a vector of rows from every strip,
// and the others share the three rows of every output's taps.
const uint TEAMS = THREADS / 64, TAP_TEAMS = TEAMS - ROW_VECTORS, TAP_TURNS = (3 + TAP_TEAMS - 1) / TAP_TEAMS;
uint team() { return thread_index() / 64; }
uint own_strip() { return thread_index() / 8 % 8; }
uint tap_row(uint turn) { return team() - ROW_VECTORS + turn * TAP_TEAMS; }

// This thread's strip, and whether there is such a one.
ivec2 corner;
bool has_strip;

Address source;
uint inside_bits;
uvec4 fetched[POINTS];

void start_fetching(uint first_output) {
    uint row = 4 * team() + thread_index() % 4, channel = first_channel + thread_index() / 4 % 2 * 4;
    ivec2 pixel = corner + ivec2(row, 0), pad = ivec2(PAD[0], PAD[1]);
    inside_bits = 0;
    if (row < ROWS + 2) EACH(i, POINTS) inside_bits |= uint(is_inside(pixel - pad + ivec2(0, i))) << i;
    if (team() < ROW_VECTORS) {
        // From the padding's corner, no offset is negative.
        Address padded = retreat(x_address, X_BYTES * PIXEL_STRIDE * pixel_index(0, pad));
        source = advance(padded, X_BYTES * (PIXEL_STRIDE * pixel_index(image, pixel) + channel));
    } else {
        uint output_channel = min(first_output + 4 * own_strip() + thread_index() % 4, OUTPUTS - 1);
        source = advance(w_address, W_BYTES * (output_channel * WEIGHT_STRIDE + 3 * tap_row(0) * CHANNELS + channel));
    }
}

uvec4 four_at(uint index, uint bytes) {
    Address address = advance(source, bytes * index);
    return bytes == 4 ? uvec4_at(address) : uvec4(uvec2_at(address), 0, 0);
}

void fetch() {
    if (team() < ROW_VECTORS) {
        EACH(i, POINTS) fetched[i] = (inside_bits >> i & 1) != 0 ? four_at(PIXEL_STRIDE * i, X_BYTES) : uvec4(0);
        source = advance(source, X_BYTES * TILE_K);
    } else {
        EACH(turn, TAP_TURNS) if (tap_row(turn) < 3) EACH(i, 3) fetched[3 * turn + i] = four_at(CHANNELS * (3 * turn * TAP_TEAMS + i), W_BYTES);
        source = advance(source, W_BYTES * TILE_K);
    }
}

void stash(uint start, uint plane, uint channel, float points[POINTS]) {
    EACH(point, POINTS) staged[start + (4 * point + channel) * plane + thread_index() / 4 % 16][thread_index() % 4] = points[point];
}

void stash_transformed() {
    float d[POINTS][8];
    if (team() < ROW_VECTORS) {
        EACH(i, POINTS) x_DECODE(Chunk(fetched[i], uvec4(0), uvec4(0)), 0, d[i]);
        EACH(c, 4) stash(16 * team(), PIXEL_PLANE, c, from_pixels(d[0][c], d[1][c], d[2][c], d[3][c], d[4][c], d[5][c]));
    } else {
        EACH(turn, TAP_TURNS) if (tap_row(turn) < 3) {
            EACH(i, 3) w_DECODE(Chunk(fetched[3 * turn + i], uvec4(0), uvec4(0)), 0, d[i]);
            EACH(c, 4) stash(WEIGHTS_START + 16 * tap_row(turn), WEIGHT_PLANE, c, from_taps(d[0][c], d[1][c], d[2][c]));
        }
    }
}

// A thread sums a vector of outputs for one strip, at its team's point. Either neighbour in its quad reads the same words of one operand.
vec4 acc[ROWS];
uint summed_strip() { return thread_index() / 2 % 2 + thread_index() / 8 % 4 * 2; }
uint summed_vector() { return thread_index() % 2 + thread_index() / 4 % 2 * 2 + thread_index() / 32 % 2 * 4; }

void accumulate(uint channel) {
    uint plane = 4 * team() + channel % 4, upper = channel / 4;
    vec4 rows[ROW_VECTORS];
    EACH(i, ROW_VECTORS) rows[i] = staged[plane * PIXEL_PLANE + 2 * (8 * i + summed_strip()) + upper];
    EACH(tap, 3) {
        vec4 weights = staged[WEIGHTS_START + plane * WEIGHT_PLANE + 2 * (8 * tap + summed_vector()) + upper];
        EACH(row, ROWS) acc[row] += rows[(row + tap) / 4][(row + tap) % 4] * weights;
    }
}

// As many rows as shared memory holds go through it at a time. A team finishes one of them, and a thread one vector of outputs.
const uint ROUND_ROWS = min(TEAMS, ROW_VECTORS + 3);

// The accumulators move down after each round. Indexed by the round, they would leave the registers whenever a long
// epilogue keeps the driver from unrolling this loop.
void finish_strips(uint first_output) {
    [[dont_unroll]] for (uint first_row = 0; first_row < ROWS; first_row += ROUND_ROWS) {
        EACH(i, ROUND_ROWS) staged[(POINTS * i + team()) * 64 + 8 * summed_strip() + summed_vector()] = acc[i];
        EACH(i, ROWS - ROUND_ROWS) acc[i] = acc[i + ROUND_ROWS];
        barrier();
        vec4 sums[POINTS];
        EACH(point, POINTS) sums[point] = staged[(POINTS * min(team(), ROUND_ROWS - 1) + point) * 64 + thread_index() % 64];
        barrier();
        uint row = first_row + team();
        bool has_row = has_strip && team() < ROUND_ROWS && row < ROWS;
        if (has_row) finish_pixels(corner + ivec2(row, 0), first_output, from_sums(sums));
    }
}

void main() {
    if (is_spare()) return;
    uint first_output = workgroup() % OUTPUT_BLOCKS * 32;
    split = workgroup() / OUTPUT_BLOCKS;
    uint strip = take(split, STRIP_BLOCKS) * 8 + own_strip();
    has_strip = strip < STRIPS;
    image = min(strip, STRIPS - 1);
    corner.y = 4 * int(take(image, STRIPS_ACROSS));
    corner.x = ROWS * int(take(image, STRIPS_DOWN));
    find_channels();

    start_fetching(first_output);
    fetch();
    EACH(row, ROWS) acc[row] = vec4(0.0);
    [[dont_unroll]] for (uint k = first_channel; k < end_channel; k += TILE_K) {
        stash_transformed();
        barrier();
        if (k + TILE_K < end_channel) fetch();
        EACH(channel, TILE_K) accumulate(channel);
        barrier();
    }
    finish_strips(first_output + thread_index() % 8 * 4);
}
