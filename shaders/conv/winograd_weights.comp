// The weights at the 36 points of F(4 × 4, 3 × 3), as conv/winograd_tiles.comp reads them: over (32 outputs, TILE_K channels,
// point, channel, output). A thread takes one channel of one output.
// Expects: CHANNELS, OUTPUTS, TILE_K, WEIGHT_STRIDE

#include "conv/winograd.glsl"

void main() {
    uint item;
    if (!next_item(item)) return;
    uint channel = item / 32 % CHANNELS, output_channel = min(item / (32 * CHANNELS) * 32 + item % 32, OUTPUTS - 1);
    float across[3][POINTS];
    EACH(row, 3) {
        float taps[3][1];
        EACH(i, 3) w_LOAD(w_address, output_channel * WEIGHT_STRIDE + (3 * row + i) * CHANNELS + channel, taps[i]);
        across[row] = from_taps(taps[0][0], taps[1][0], taps[2][0]);
    }
    const uint POINT_ITEMS = 32 * TILE_K;
    uint first = item / POINT_ITEMS * POINTS * POINTS * POINT_ITEMS + item % POINT_ITEMS;
    EACH(column, POINTS) {
        float down[POINTS] = from_taps(across[0][column], across[1][column], across[2][column]);
        EACH(row, POINTS) store_f32(transformed_address, first + (POINTS * row + column) * POINT_ITEMS, float[](down[row]));
    }
}
