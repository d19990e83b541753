// A 3 × 3 convolution by Winograd's F(4 × 4, 3 × 3), which makes a tile of 16 pixels with 36 products in place of 144.
//
// A workgroup has 32 outputs of a block of tiles, eight across and four down. At each point of the transform that is a GEMM
// over the channels, and 32 threads take three of those. The weights come transformed, from conv/winograd_weights.comp.
// Expects: BLOCKS_ACROSS, BLOCKS_DOWN, CHANNELS, IMAGES, PAD, PIXEL_STRIDE, TILE_K, X_BYTES

#include "conv/winograd.glsl"
#include "conv/winograd_results.glsl"

// The block's pixels with their halo, in rows of nine vectors.
const uint HALO_ROWS = 18, HALO_COLUMNS = 34, HALO_LINE = 9, HALO_PLANE = HALO_ROWS * HALO_LINE;
shared vec4 halo[TILE_K][HALO_PLANE];
// For each point, the 32 tiles of each channel. Then the same for the 32 outputs.
const uint POINT_VECTORS = 8 * TILE_K, OPERAND_VECTORS = POINTS * POINTS * POINT_VECTORS;
shared vec4 staged[2 * OPERAND_VECTORS];

// A thread brings two pixels, 16 bytes of channels at a time. Those may last for several steps.
const uint FETCHED_CHANNELS = 16 / X_BYTES, STEP_WORDS = TILE_K * X_BYTES / 4;
ivec2 corner;
uint pixel_offsets[2];
bool has_pixel[2];
uvec4 fetched_pixels[2];

uint halo_vector(uint turn) { return turn * THREADS / 4 + thread_index() / 4; }

// The padding is staged once.
void find_pixels() {
    EACH(turn, 2) {
        uint place = turn * THREADS + thread_index();
        uvec2 within = uvec2(place / (4 * HALO_LINE), place % (4 * HALO_LINE));
        ivec2 pixel = corner - ivec2(PAD[0], PAD[1]) + ivec2(within);
        has_pixel[turn] = is_inside(pixel) && all(lessThan(within, uvec2(HALO_ROWS, HALO_COLUMNS)));
        pixel_offsets[turn] = has_pixel[turn] ? PIXEL_STRIDE * pixel_index(image, pixel) : 0;
        if (halo_vector(turn) < HALO_PLANE) EACH(c, TILE_K) halo[c][halo_vector(turn)][thread_index() % 4] = 0.0;
    }
}

void fetch_pixels(uint k) { EACH(turn, 2) fetched_pixels[turn] = uvec4_at(advance(x_address, X_BYTES * (pixel_offsets[turn] + k))); }

void stash_pixels() {
    EACH(turn, 2) {
        float values[8];
        x_DECODE(Chunk(fetched_pixels[turn], uvec4(0), uvec4(0)), 0, values);
        EACH(word, 4) fetched_pixels[turn][word] = fetched_pixels[turn][word + STEP_WORDS < 4 ? word + STEP_WORDS : word];
        if (has_pixel[turn]) EACH(c, TILE_K) halo[c][halo_vector(turn)][thread_index() % 4] = values[c];
    }
}

const uint WEIGHT_TURNS = (OPERAND_VECTORS + THREADS - 1) / THREADS;
uvec4 fetched_weights[WEIGHT_TURNS];

// With too few vectors for all, some are taken twice.
uint weight_vector(uint turn) { return min(turn * THREADS, OPERAND_VECTORS - THREADS) + thread_index(); }

void fetch_weights(uint k) {
    Address first = advance(transformed_address, 16 * OPERAND_VECTORS / TILE_K * (workgroup() % OUTPUT_BLOCKS * CHANNELS + k) + 16 * thread_index());
    EACH(turn, WEIGHT_TURNS) fetched_weights[turn] = uvec4_at(advance(first, 16 * min(turn * THREADS, OPERAND_VECTORS - THREADS)));
}

void stash_weights() {
    EACH(turn, WEIGHT_TURNS) if (weight_vector(turn) >= turn * THREADS) staged[OPERAND_VECTORS + weight_vector(turn)] = uintBitsToFloat(fetched_weights[turn]);
}

// A thread takes one channel of one tile.
void transform_pixels() {
    if (thread_index() >= 32 * TILE_K) return;
    uint channel = thread_index() / 32, first = thread_index() / 8 % 4 * 4 * HALO_LINE + thread_index() % 8;
    float across[POINTS][POINTS];
    EACH(row, POINTS) {
        vec4 left = halo[channel][first + row * HALO_LINE];
        vec2 right = halo[channel][first + row * HALO_LINE + 1].xy;
        across[row] = from_pixels(left.x, left.y, left.z, left.w, right.x, right.y);
    }
    uint vector = thread_index() / 4 % POINT_VECTORS;
    EACH(i, POINTS) {
        float down[POINTS] = from_pixels(across[0][i], across[1][i], across[2][i], across[3][i], across[4][i], across[5][i]);
        EACH(row, POINTS) staged[(POINTS * row + i) * POINT_VECTORS + vector][thread_index() % 4] = down[row];
    }
}

// At each of its points, a thread sums a vector of outputs for a row of tiles. Either neighbour in its quad reads the same words of one operand.
vec4 acc[3][8];
uint summed_point(uint i) { return thread_index() / 32 * 3 + i; }
uint summed_row() { return thread_index() / 2 % 2 + thread_index() / 16 % 2 * 2; }
uint summed_vector() { return thread_index() % 2 + thread_index() / 4 % 4 * 2; }

void accumulate() {
    EACH(i, 3) EACH(channel, TILE_K) {
        uint first = summed_point(i) * POINT_VECTORS + 8 * channel;
        vec4 weights = staged[OPERAND_VECTORS + first + summed_vector()];
        EACH(j, 2) {
            vec4 tiles = staged[first + 2 * summed_row() + j];
            // To and fro, so that each product shares an operand with the one before.
            EACH(tile, 4) EACH(turn, 4) {
                uint e = tile % 2 == 0 ? turn : 3 - turn;
                acc[i][4 * j + tile][e] += tiles[tile] * weights[e];
            }
        }
    }
}

// As many columns of tiles as shared memory holds go through it at a time. A team of threads transforms one column of their
// points, and then one row.
const uint ROUND_COLUMNS = TILE_K / 2;
#define SUMS(column, point, place) staged[(POINTS * POINTS * (column) + (point)) * 32 + (place)]

void finish_tiles() {
    uint team = thread_index() / 32 / ROUND_COLUMNS, column = thread_index() / 32 % ROUND_COLUMNS, place = thread_index() % 32;
    uint first_output = workgroup() % OUTPUT_BLOCKS * 32 + place % 8 * 4;
    [[dont_unroll]] for (uint first_column = 0; first_column < 8; first_column += ROUND_COLUMNS) {
        barrier();
        EACH(i, 3) EACH(j, ROUND_COLUMNS) SUMS(j, summed_point(i), 8 * summed_row() + summed_vector()) = acc[i][j];
        // Indexed by the round, the accumulators would leave the registers.
        EACH(i, 3) EACH(j, 8 - ROUND_COLUMNS) acc[i][j] = acc[i][j + ROUND_COLUMNS];
        barrier();
        vec4 sums[POINTS];
        if (team < POINTS) {
            EACH(row, POINTS) sums[row] = SUMS(column, POINTS * row + team, place);
            vec4 rows[4] = from_sums(sums);
            EACH(row, 4) SUMS(column, POINTS * row + team, place) = rows[row];
        }
        barrier();
        if (team < 4) {
            EACH(i, POINTS) sums[i] = SUMS(column, POINTS * team + i, place);
            finish_pixels(corner + ivec2(place / 8 * 4 + team, 4 * (first_column + column)), first_output, from_sums(sums));
        }
    }
}

void main() {
    if (is_spare()) return;
    split = workgroup() / OUTPUT_BLOCKS;
    corner.y = 32 * int(take(split, BLOCKS_ACROSS));
    corner.x = 16 * int(take(split, BLOCKS_DOWN));
    image = take(split, IMAGES);
    find_channels();
    find_pixels();

    fetch_pixels(first_channel);
    fetch_weights(first_channel);
    EACH(i, 3) EACH(j, 8) acc[i][j] = vec4(0.0);
    [[dont_unroll]] for (uint k = first_channel; k < end_channel; k += TILE_K) {
        stash_pixels();
        barrier();
        stash_weights();
        transform_pixels();
        barrier();
        // The last step fetches its own operands again, since with a branch the compiler waits for these loads at once.
        fetch_weights(min(k + TILE_K, end_channel - TILE_K));
        if ((k + TILE_K) % FETCHED_CHANNELS == 0) fetch_pixels(min(k + TILE_K, end_channel - FETCHED_CHANNELS));
        accumulate();
    }
    finish_tiles();
}
