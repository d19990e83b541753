// Where the tile of a convolution with a halo lies, and where its results go.
// Expects: OUTPUTS, OUT_SIZES, OUT_WIDTH, TILES_ACROSS, TILES_DOWN

#include "conv/geometry.glsl"

uint image, first_output;
ivec2 corner;

void find_tile(uint rows, uint columns, uint outputs) {
    uint output_blocks = (OUTPUTS + outputs - 1) / outputs;
    first_output = workgroup() % output_blocks * outputs;
    image = workgroup() / output_blocks;
    corner.y = int(columns * take(image, TILES_ACROSS));
    corner.x = int(rows * take(image, TILES_DOWN));
}

// Whether a row, a column and an output of the tile are among the results. If not, `at` is the nearest that is.
bool place_in_tile(uvec3 within, out uvec3 at) {
    uvec3 wanted = uvec3(corner, first_output) + within;
    uvec3 nearest = min(wanted, uvec3(OUT_SIZES[0].value - 1, OUT_SIZES[1].value - 1, (OUTPUTS - 1) / OUT_WIDTH * OUT_WIDTH));
    at = uvec3(0, (image * OUT_SIZES[0].value + nearest.x) * OUT_SIZES[1].value + nearest.y, nearest.z);
    return nearest == wanted;
}
