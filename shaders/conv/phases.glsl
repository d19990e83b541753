// A transposed convolution with a stride, as a plain one for each phase. See src/ops/conv/sub_pixel.rs.
// The GEMM's batch is (group, phase), and its row is a cell of the output. OUT_SIZES counts cells.
// Expects: PAD, PHASES, RANK, RESULT_SIZES, STRIDE

#include "conv/geometry.glsl"

// The image of a row, its cell counted from the uncropped output's corner, and the batch's phase.
uint find_cell(uvec3 at, out Pixel cell, out Pixel phase) {
    uint image = find_pixel(at.y, cell);
    EACH(i, RANK) {
        uint axis = RANK - 1 - i;
        phase[axis] = int(at.x % STRIDE[axis]);
        // Each phase starts at the first cell in which the padding does not cut it off.
        cell[axis] += (PAD[axis] + STRIDE[axis] - 1 - phase[axis]) / STRIDE[axis];
        at.x /= STRIDE[axis];
    }
    return image;
}

bool is_idle(uint batch) { return false; }

bool place_row(inout uvec3 at) {
    Pixel cell, phase;
    uint position = find_cell(at, cell, phase);
    bool is_kept = true;
    EACH(axis, RANK) {
        uint pixel = cell[axis] * STRIDE[axis] + phase[axis] - PAD[axis];
        is_kept = is_kept && pixel < uint(RESULT_SIZES[axis]);
        position = position * RESULT_SIZES[axis] + pixel;
    }
    at.xy = uvec2(at.x / PHASES, position);
    return is_kept;
}
