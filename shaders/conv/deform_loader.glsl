// The GEMM's loader that samples as it goes: row = position, k = (tap, channel), and batch = group.

#include "conv/sample.glsl"

Held SIDE_fetch(uvec3 at) {
    float values[8];
    sample_at(at.x, at.y, at.z, values);
    return hold(values);
}

void SIDE_values(Held held, uvec3 at, out float values[8]) { decode_f32(held, 0, values); }
