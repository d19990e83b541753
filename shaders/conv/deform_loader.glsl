// The GEMM's loader that samples as it goes: row = position, k = (tap, channel), and batch = group.

#include "conv/sample.glsl"

Chunk SIDE_fetch(uvec3 at) {
    float values[8];
    sample_at(at.x, at.y, at.z, values);
    return as_chunk(values);
}

void SIDE_values(Chunk fetched, uvec3 at, out float values[8]) { decode_f32(fetched, 0, values); }
