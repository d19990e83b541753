// Samples into scratch, over (group, position, k), where many output channels will read each sample.
// Expects: CHUNKS, POSITIONS, SAMPLE_WIDTH

#include "conv/sample.glsl"

void main() {
    uint item;
    if (!next_item(item)) return;
    uvec3 at;
    at.z = take(item, CHUNKS) * SAMPLE_WIDTH;
    at.y = take(item, POSITIONS);
    at.x = item;
    float values[SAMPLE_WIDTH];
    sample_at(at.x, at.y, at.z, values);
    finish(at, values);
}
