// conv/halo.comp on cooperative matrices whose layout is known. The weights go from memory straight into matrices, and the
// accumulators straight out, so shared memory holds only the pixels.
//
// A tile is DOWN rows of 16 pixels, and each subgroup has 32 of its outputs.
// Expects: CHANNELS, DOWN, OUT, OUTPUTS, PAD, PIXEL_STRIDE, WEIGHT_STRIDE

#include "conv/halo.glsl"
#include "lib/fragments.glsl"

const uint TILE_K = 32;
const uint COLUMNS = 16 + 2, TILE_PIXELS = (DOWN + 2) * COLUMNS;
// Each thread of a quad has one chunk of a pixel's channels. With more of them, too little cache is left for the weights.
shared uvec4 staged[TILE_PIXELS][4];

Accumulator acc[DOWN][2];

void stage_pixels(uint k) {
    const uint QUADS = THREADS / 4, TURNS = (TILE_PIXELS + QUADS - 1) / QUADS;
    uvec4 fetched[TURNS];
    EACH(turn, TURNS) {
        uint index = min(turn * QUADS + thread_index() / 4, TILE_PIXELS - 1);
        ivec2 pixel = corner - ivec2(PAD[0], PAD[1]) + ivec2(index / COLUMNS, index % COLUMNS);
        fetched[turn] = uvec4(0);
        if (is_inside(pixel)) fetched[turn] = x_FETCH(x_address, pixel_index(image, pixel) * PIXEL_STRIDE + k + 8 * quad_lane()).a;
    }
    barrier();
    EACH(turn, TURNS) {
        uint index = turn * QUADS + thread_index() / 4;
        if ((turn + 1) * QUADS <= TILE_PIXELS || index < TILE_PIXELS) staged[index][quad_lane()] = fetched[turn];
    }
    barrier();
}

// Of one row of pixels, the two matrices along k.
void load_pixels(uint row, uint column, out Operand(A) pixels[2]) {
    uint first = row * COLUMNS + column + quad();
    uvec4 near = staged[first][quad_lane()], far = staged[first + 8][quad_lane()];
    EACH(part, 2) pixels[part] = left_matrix(share_of(near, far, part));
}

// For one column of taps. A row of pixels that it has loaded serves all three.
void accumulate(uint k, uint column) {
    uvec4 fetched[3][4];
    EACH(i, 4) {
        // Outputs are dealt out so that each thread ends with eight neighbours.
        uint line = min(first_output + quad() / 2 * 8 + 2 * i + quad() % 2, OUTPUTS - 1);
        Address first = advance(w_address, 2 * (line * WEIGHT_STRIDE + column * CHANNELS + k + 8 * quad_lane()));
        EACH(tap, 3) fetched[tap][i] = uvec4_at(advance(first, 2 * 3 * CHANNELS * tap));
    }
    Operand(B) weights[3][2][2];
    EACH(tap, 3) EACH(j, 2) EACH(part, 2) weights[tap][j][part] = right_matrix(share_of(fetched[tap][2 * j], fetched[tap][2 * j + 1], part));

    Operand(A) pixels[DOWN + 2][2];
    EACH(row, 2) load_pixels(row, column, pixels[row]);
    EACH(row, DOWN) {
        load_pixels(row + 2, column, pixels[row + 2]);
        EACH(tap, 3) EACH(part, 2) EACH(j, 2) acc[row][j] = coopMatMulAdd(pixels[row + tap][part], weights[tap][j][part], acc[row][j]);
    }
}

// The epilogue's loads for two rows go out before their first store.
void finish_rows(uint row) {
    uvec3 places[4];
    bool is_placed[4];
    OUT values[4][8];
    EACH(i, 4) {
        is_placed[i] = place_in_tile(uvec3(row + i / 2, quad() + i % 2 * 8, 8 * quad_lane()), places[i]);
        float result[8];
        EACH(e, 8) result[e] = acc[row + i / 2][e / 4][i % 2 * 4 + e % 4];
        evaluate(places[i], result, values[i]);
    }
    EACH(i, 4) if (is_placed[i]) store(places[i], values[i]);
}

void main() {
    if (is_spare()) return;
    find_tile(DOWN, 16, THREADS);
    first_output += 32 * gl_SubgroupID;
    EACH(row, DOWN) EACH(j, 2) acc[row][j] = ZERO_ACCUMULATOR;

    [[dont_unroll]] for (uint k = 0; k < CHANNELS; k += TILE_K) {
        stage_pixels(k);
        EACH(column, 3) accumulate(k, column);
    }
    EACH(pair, DOWN / 2) finish_rows(2 * pair);
}
