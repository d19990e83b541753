// What a matvec does with its sums when it also stands for the ops after it: a bias, and then a gate or a rope.
// Those take columns in pairs, PAIR_DISTANCE apart, and for them `at.z` counts pairs.

#ifdef ROTATES
#include "lib/rope.glsl"
#endif

uint column_of(uint place, uint member) {
#if MEMBERS == 2
    uint inner = take(place, PAIR_DISTANCE);
    return (2 * place + member) * PAIR_DISTANCE.value + inner;
#else
    return place;
#endif
}

void finish_columns(uvec3 at, float sums[MEMBERS]) {
#ifdef load_bias_address
    EACH(member, MEMBERS) {
        float bias[1];
        load_bias(uvec3(0, 0, column_of(at.z, member)), bias);
        sums[member] += bias[0];
    }
#endif
#if defined(GATE)
    finish(at, float[](GATE(sums[GATE_MEMBER]) * sums[1 - GATE_MEMBER]));
#elif defined(ROTATES)
    vec2 turn = rotation_of(at, position_of(at), at.z % PAIRS);
    finish(uvec3(at.xy, column_of(at.z, 0)), float[](sums[0] * turn.x - sums[1] * turn.y));
    finish(uvec3(at.xy, column_of(at.z, 1)), float[](sums[1] * turn.x + sums[0] * turn.y));
#else
    finish(at, sums);
#endif
}
