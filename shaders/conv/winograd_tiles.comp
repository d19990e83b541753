// A 3 × 3 convolution by Winograd's F(4 × 4, 3 × 3), which makes a tile of 16 pixels with 36 products in place of 144.
//
// A workgroup has 32 outputs of a block of tiles, eight across and four down. At each point of the transform that is a GEMM
// over the channels, and a team of 32 threads takes three of those. The weights come transformed, from conv/winograd_weights.comp.
// The loop is bound by its count of instructions and is short of registers, so time any change to it, even to an address.
// Expects: BLOCKS_ACROSS, BLOCKS_DOWN, CHANNELS, IMAGES, ONE, TILE_K

#include "conv/winograd.glsl"
#include "conv/winograd_results.glsl"

// For each point, the 32 tiles of each channel. Then the same for the 32 outputs.
const uint POINT_VECTORS = 8 * TILE_K, OPERAND_VECTORS = POINTS * POINTS * POINT_VECTORS;
shared vec4 staged[2 * OPERAND_VECTORS];

#include "conv/winograd_pixels.glsl"

#if SUBGROUP_SIZE == 32
uint team() { return gl_SubgroupID; }
uint team_lane() { return gl_SubgroupInvocationID; }
void team_barrier() { subgroupBarrier(); }
#else
uint team() { return gl_LocalInvocationID.x / 32; }
uint team_lane() { return gl_LocalInvocationID.x % 32; }
void team_barrier() { barrier(); }
#endif

// No other team reads the weights of a team's points, so it brings them itself. With too few for all, some are taken twice.
const uint TEAM_VECTORS = 3 * POINT_VECTORS, WEIGHT_TURNS = (TEAM_VECTORS + 31) / 32;
uvec4 fetched_weights[WEIGHT_TURNS];
uint own_weights() { return team() * TEAM_VECTORS + team_lane(); }
uint turn_start(uint turn) { return min(32 * turn, TEAM_VECTORS - 32); }

void fetch_weights(uint k) {
    uint step_bytes = 16 * OPERAND_VECTORS / TILE_K * (workgroup() % OUTPUT_BLOCKS * CHANNELS + k);
    Address first = advance(transformed_address, step_bytes + 16 * own_weights());
    EACH(turn, WEIGHT_TURNS) fetched_weights[turn] = uvec4_at(advance(first, 16 * turn_start(turn)));
}

void stash_weights() {
    EACH(turn, WEIGHT_TURNS) staged[OPERAND_VECTORS + own_weights() + turn_start(turn)] = uintBitsToFloat(fetched_weights[turn]);
}

// A thread sums three vectors of outputs for a row of tiles. Each half of its team has one of the first two points to itself,
// with both halves of the outputs, so that a thread reads those tiles once for two vectors. The halves share the third point.
vec4 acc[3][8];
uint own_half() { return team_lane() / 16; }
uint summed_point(uint i) { return 3 * team() + (i < 2 ? own_half() : 2); }
uint summed_half(uint i) { return i < 2 ? i : own_half(); }

// A point's sums for a column of tiles have 32 places. Either neighbour in a quad of them shares one operand.
uint row_at(uint place) { return place / 2 % 4; }
uint vector_at(uint place) { return place % 2 + place / 8 * 2; }

void accumulate() {
    EACH(channel, TILE_K) EACH(i, 3) {
        uint first = summed_point(i) * POINT_VECTORS + 8 * channel;
        vec4 weights = staged[OPERAND_VECTORS + first + vector_at(team_lane() % 16) + 4 * summed_half(i)];
        EACH(j, 2) {
            vec4 tiles = staged[first + 2 * row_at(team_lane()) + j];
            EACH(tile, 4) EACH(e, 4) acc[i][4 * j + tile][e] += tiles[tile] * weights[e];
        }
    }
}

// As many columns of tiles as shared memory holds go through it in a round.
const uint ROUND_COLUMNS = TILE_K / 2, ROUNDS = 8 / ROUND_COLUMNS;
#define SUMS(column, point, place) staged[(POINTS * POINTS * (column) + (point)) * 32 + (place)]

// Indexed by the round, the accumulators would leave the registers. Stored as they are, and not times a ONE that the compiler
// cannot see, they would be tied to aligned registers, and moved there in every step.
void stash_sums(uint round) {
    EACH(r, ROUNDS) if (r == round) EACH(i, 3) EACH(j, ROUND_COLUMNS) {
        SUMS(j, summed_point(i), team_lane() % 16 + 16 * summed_half(i)) = acc[i][r * ROUND_COLUMNS + j] * ONE;
    }
}

// 32 threads transform one column of a column of tiles' points, and then one row.
void finish_tiles() {
    uint thread = gl_LocalInvocationID.x, line = thread / 32 / ROUND_COLUMNS, column = thread / 32 % ROUND_COLUMNS, place = thread % 32;
    uint first_output = workgroup() % OUTPUT_BLOCKS * 32 + 4 * vector_at(place);
    [[dont_unroll]] for (uint round = 0; round < ROUNDS; round++) {
        barrier();
        stash_sums(round);
        barrier();
        vec4 sums[POINTS];
        if (line < POINTS) {
            EACH(row, POINTS) sums[row] = SUMS(column, POINTS * row + line, place);
            vec4 rows[4] = from_sums(sums);
            EACH(row, 4) SUMS(column, POINTS * row + line, place) = rows[row];
        }
        barrier();
        if (line < 4) {
            EACH(i, POINTS) sums[i] = SUMS(column, POINTS * line + i, place);
            finish_pixels(corner + ivec2(4 * row_at(place) + line, 4 * (round * ROUND_COLUMNS + column)), first_output, from_sums(sums));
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

    uint k = first_channel;
    int channels_left = int(end_channel - k);
    fetch_pixels(k);
    fetch_weights(k);
    EACH(i, 3) EACH(j, 8) acc[i][j] = vec4(0.0);
    stash_weights();
    [[dont_unroll]] do {
        stash_pixels();
        barrier();
        transform_pixels();
        barrier();
        k += TILE_K;
        channels_left -= TILE_K;
        if (channels_left > 0 && k % FETCHED_CHANNELS == 0) fetch_pixels(k);
        // The last step fetches weights too, since with a branch the compiler waits for these loads at once.
        fetch_weights(channels_left > 0 ? k : 0);
        accumulate();
        team_barrier();
        stash_weights();
    } while (channels_left > 0);
    finish_tiles();
}
