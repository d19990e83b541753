// conv/halo.comp on cooperative matrices whose layout is known. The weights go from memory straight into matrices, and the
// accumulators straight out, so shared memory holds only the pixels.
//
// A tile is DOWN rows of 16 pixels, and each of two subgroups has 32 of its outputs. The pixels are the right operand, since that
// takes a chunk's registers in the order in which they come, and they are loaded more often than the weights.
// Expects: CHANNELS, DOWN, OUT, OUTPUTS, PAD, PIXEL_STRIDE, WEIGHT_STRIDE

#include "conv/halo.glsl"
#include "lib/fragments.glsl"

const uint TILE_K = 32;
const uint ROWS = DOWN + 2, COLUMNS = 16 + 2;
// Each thread of a quad has one chunk of a pixel's channels. With more of them, too little cache is left for the weights.
shared uvec4 staged[ROWS][COLUMNS][4];

Accumulator acc[DOWN][2];

// Chunks of the weights, for one column of taps and each of a quad's four outputs.
uvec4 fetched_weights[3][4];

void fetch_weights(uint k, uint column) {
    EACH(i, 4) {
        uint line = min(first_output + 4 * quad() + i, OUTPUTS - 1);
        Address first = advance(w_address, 2 * (line * WEIGHT_STRIDE + column * CHANNELS + k + 8 * quad_lane()));
        EACH(tap, 3) fetched_weights[tap][i] = uvec4_at(advance(first, 2 * 3 * CHANNELS * tap));
    }
}

// The row and column that a quad stages. A turn takes 16 columns of one row, and the last turns take the other two of each.
uvec2 staged_pixel(uint turn) {
    uint own_quad = thread_index() / 4;
    if (turn < ROWS) return uvec2(turn, own_quad);
    return uvec2((turn - ROWS) * 8 + own_quad / 2, 16 + own_quad % 2);
}

void stage_pixels(uint k) {
    const uint TURNS = ROWS + (ROWS + 7) / 8;
    uvec4 fetched[TURNS];
    EACH(turn, TURNS) {
        ivec2 pixel = corner - ivec2(PAD[0], PAD[1]) + ivec2(staged_pixel(turn));
        fetched[turn] = uvec4(0);
        if (is_inside(pixel)) fetched[turn] = x_FETCH(x_address, pixel_index(image, pixel) * PIXEL_STRIDE + k + 8 * quad_lane()).a;
    }
    barrier();
    EACH(turn, TURNS) {
        uvec2 at = staged_pixel(turn);
        if (at.x < ROWS) staged[at.x][at.y][quad_lane()] = fetched[turn];
    }
}

// Of one row of pixels, the two matrices along k.
void load_pixels(uint row, uint column, out Operand(B) pixels[2]) {
    uvec4 near = staged[row][column + quad()][quad_lane()], far = staged[row][column + quad() + 8][quad_lane()];
    EACH(part, 2) pixels[part] = right_matrix(share_of(near, far, part));
}

// For the column of taps that has been fetched. A row of pixels that it has loaded serves all three.
void accumulate(uint column) {
    Operand(A) weights[3][2][2];
    EACH(tap, 3) EACH(j, 2) EACH(part, 2) {
        weights[tap][j][part] = left_matrix(share_of(fetched_weights[tap][2 * j], fetched_weights[tap][2 * j + 1], part));
    }
    Operand(B) pixels[ROWS][2];
    EACH(row, 2) load_pixels(row, column, pixels[row]);
    EACH(row, DOWN) {
        load_pixels(row + 2, column, pixels[row + 2]);
        EACH(tap, 3) EACH(part, 2) EACH(j, 2) acc[row][j] = coopMatMulAdd(weights[tap][j][part], pixels[row + tap][part], acc[row][j]);
    }
}

// The epilogue's loads for two rows go out before their first store. Of each row, a thread has four pixels.
void finish_rows(uint row) {
    uvec3 places[8];
    bool is_placed[8];
    OUT values[8][4];
    EACH(i, 8) {
        is_placed[i] = place_in_tile(uvec3(row + i / 4, i / 2 % 2 * 8 + 2 * quad_lane() + i % 2, 4 * quad()), places[i]);
        float result[4];
        EACH(e, 4) result[e] = acc[row + i / 4][e / 2][e % 2 * 4 + i % 4];
        evaluate(places[i], result, values[i]);
    }
    EACH(i, 8) if (is_placed[i]) store(places[i], values[i]);
}

void main() {
    if (is_spare()) return;
    find_tile(DOWN, 16, THREADS);
    first_output += 32 * gl_SubgroupID;
    EACH(row, DOWN) EACH(j, 2) acc[row][j] = ZERO_ACCUMULATOR;

    [[dont_unroll]] for (uint k = 0; k < CHANNELS; k += TILE_K) {
        stage_pixels(k);
        // These take the registers that the pixels came through, and arrive during the barrier.
        fetch_weights(k, 0);
        barrier();
        EACH(column, 3) {
            if (column > 0) fetch_weights(k, column);
            accumulate(column);
        }
    }
    EACH(pair, DOWN / 2) finish_rows(2 * pair);
}
