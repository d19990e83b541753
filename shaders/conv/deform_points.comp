// Where a deformable convolution samples. For each position, tap and offset group, this works out
// the four corners and their weights once, for every channel and every path to share.
// Expects: FIRST_POSITION, POSITIONS

#include "conv/point.glsl"

void main() {
    uint item;
    if (!next_item(item)) return;
    uint point = item, position = FIRST_POSITION + take(point, POSITIONS);
    uvec4 offsets;
    vec4 weights;
    find_corners(point, position, offsets, weights);
    POINTER(Uvec4Out, advance(points_address, 32 * item)).value = offsets;
    POINTER(Uvec4Out, advance(advance(points_address, 32 * item), 16)).value = floatBitsToUint(weights);
}
