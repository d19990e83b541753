// What a matvec does with its sums before the sink: a bias, and then a gate or a rope. Those take MEMBERS = 2 columns,
// PAIR_DISTANCE apart, and for them `at.z` counts pairs.
// Expects: GATE, GATE_MEMBER, HAS_BIAS, HAS_GATE, HAS_HEAD_NORM, HAS_ROPE, MEMBERS, PAIRS, PAIR_DISTANCE

uint column_of(uint place, uint member) {
#if MEMBERS == 2
    uint inner = take(place, PAIR_DISTANCE);
    return (2 * place + member) * PAIR_DISTANCE.value + inner;
#else
    return place;
#endif
}

#if HAS_ROPE
#include "lib/rope.glsl"

vec2 rotated(uvec3 at, vec2 pair) {
    vec2 turn = rotation_of(at, position_of(at), at.z % PAIRS);
    return vec2(pair.x * turn.x - pair.y * turn.y, pair.y * turn.x + pair.x * turn.y);
}

void finish_pair(uvec3 at, vec2 pair) { EACH(member, 2) finish(uvec3(at.xy, column_of(at.z, member)), float[](pair[member])); }
#endif

// Every thread calls one of these first, and the other last.
#if HAS_HEAD_NORM
#include "gemm/head_norm.glsl"
#else
void start_epilogue() {}
void end_epilogue() {}
#endif

void finish_columns(uvec3 at, float sums[MEMBERS]) {
#if HAS_BIAS
    EACH(member, MEMBERS) {
        float bias[1];
        load_bias(uvec3(0, 0, column_of(at.z, member)), bias);
        sums[member] += bias[0];
    }
#endif
#if HAS_GATE
    finish(at, float[](GATE(sums[GATE_MEMBER]) * sums[1 - GATE_MEMBER]));
#elif HAS_HEAD_NORM
    leave_pair(at, vec2(sums[0], sums[1]));
#elif HAS_ROPE
    finish_pair(at, rotated(at, vec2(sums[0], sums[1])));
#else
    finish(at, sums);
#endif
}
