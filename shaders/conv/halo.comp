// A 3 × 3 convolution on KHR_cooperative_matrix, which stages a tile of pixels with its halo once for all nine taps.
//
// A left matrix is MATRIX_M pixels of one row. Each subgroup has DOWN such rows, under those of the subgroup before it,
// and INNER_COLUMNS outputs. A row that it has loaded serves three rows of taps.
// Expects: CHANNELS, DOWN, INNER_COLUMNS, MATRIX_K, MATRIX_M, MATRIX_N, OUTPUTS, PAD, PIXEL_STRIDE, SHARED_WORDS, WEIGHT_STRIDE

#include "conv/halo.glsl"

const uint TILE_K = 16, TILE_ROWS = THREADS / SUBGROUP_SIZE * DOWN;
// A line for each column of pixels, over (row, channel), and then for each output, over (tap, channel). Each has a word of padding.
const uint COLUMNS = MATRIX_M + 2, PIXEL_LINE = 2 * (TILE_ROWS + 2) + 1, WEIGHTS_START = COLUMNS * PIXEL_LINE, WEIGHT_LINE = 2 * 9 + 1;
shared uvec4 staged[SHARED_WORDS];

bool place_result(uint band, uvec2 inside, out uvec3 at) { return place_in_tile(uvec3(gl_SubgroupID * DOWN + band, inside), at); }

#include "gemm/accumulators.glsl"

// Two neighbouring threads fetch the channels of a step, for a pixel or for a tap.
const uint PAIRS = THREADS / 2, TILE_PIXELS = COLUMNS * (TILE_ROWS + 2), TILE_TAPS = 9 * INNER_COLUMNS;
const uint PIXEL_TURNS = (TILE_PIXELS + PAIRS - 1) / PAIRS, TAP_TURNS = (TILE_TAPS + PAIRS - 1) / PAIRS;
uvec4 pixels[PIXEL_TURNS], taps[TAP_TURNS];

uint item_of(uint turn) { return turn * PAIRS + thread_index() / 2; }
bool has_item(uint turn, uint count) { return (turn + 1) * PAIRS <= count || item_of(turn) < count; }
ivec2 pixel_of(uint turn) { return ivec2(item_of(turn) / COLUMNS, item_of(turn) % COLUMNS); }
uint output_of(uint turn) { return (turn * PAIRS % INNER_COLUMNS + thread_index() / 2) % INNER_COLUMNS; }
uint tap_of(uint turn) { return turn * PAIRS / INNER_COLUMNS + thread_index() / 2 / INNER_COLUMNS; }

void fetch(uint k) {
    uint channel = k + thread_index() % 2 * 8;
    EACH(turn, PIXEL_TURNS) {
        ivec2 pixel = corner - ivec2(PAD[0], PAD[1]) + pixel_of(turn);
        pixels[turn] = padding();
        if (has_item(turn, TILE_PIXELS) && is_inside(pixel)) pixels[turn] = x_FETCH(x_address, pixel_index(image, pixel) * PIXEL_STRIDE + channel).a;
    }
    EACH(turn, TAP_TURNS) {
        uint line = min(first_output + output_of(turn), OUTPUTS - 1) * WEIGHT_STRIDE + channel;
        taps[turn] = uvec4_at(advance(advance(w_address, 2 * line), 2 * CHANNELS * min(tap_of(turn), 8)));
    }
}

void stash() {
    uint word = thread_index() % 2;
    EACH(turn, PIXEL_TURNS) if (has_item(turn, TILE_PIXELS)) staged[pixel_of(turn).y * PIXEL_LINE + 2 * pixel_of(turn).x + word] = pixels[turn];
    EACH(turn, TAP_TURNS) if (has_item(turn, TILE_TAPS)) staged[WEIGHTS_START + output_of(turn) * WEIGHT_LINE + 2 * tap_of(turn) + word] = taps[turn];
}

void accumulate(uint column, uint word) {
    Left left[DOWN + 2];
    EACH(row, DOWN + 2) {
        uint first = column * PIXEL_LINE + 2 * (gl_SubgroupID * DOWN + row) + word;
        coopMatLoad(left[row], staged, first, PIXEL_LINE, gl_CooperativeMatrixLayoutRowMajor);
    }
    EACH(tap_row, 3) EACH(j, ACROSS) {
        Right right;
        uint first = WEIGHTS_START + j * MATRIX_N * WEIGHT_LINE + 2 * (3 * tap_row + column) + word;
        coopMatLoad(right, staged, first, WEIGHT_LINE, gl_CooperativeMatrixLayoutColumnMajor);
        EACH(row, DOWN) acc[row][j] = coopMatMulAdd(left[row + tap_row], right, acc[row][j]);
    }
}

void accumulate_taps() {
    [[dont_unroll]] for (uint column = 0; column < 3; column++) EACH(step, TILE_K / MATRIX_K) accumulate(column, step * MATRIX_K / 8);
}

void main() {
    if (is_spare()) return;
    find_tile(TILE_ROWS, MATRIX_M, INNER_COLUMNS);
    EACH(row, DOWN) EACH(j, ACROSS) acc[row][j] = Accumulator(0);

    fetch(0);
    [[dont_unroll]] for (uint k = 0; k < CHANNELS; k += TILE_K) {
        stash();
        barrier();
        if (k + TILE_K < CHANNELS) fetch(k + TILE_K);
        accumulate_taps();
#if MATRIX_BYTES == 8
        swap_staged_halves();
        accumulate_taps();
#endif
        barrier();
    }
    // The accumulators move up after each band. Indexed by the band, they would leave the registers whenever a long
    // epilogue keeps the driver from unrolling this loop.
    [[dont_unroll]] for (uint band = 0; band < DOWN; band++) {
        finish_band(band, acc[0]);
        EACH(row, DOWN - 1) acc[row] = acc[row + 1];
    }
}
