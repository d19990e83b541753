// The angles by which a rope turns its pairs.
//
// Each pair's frequency is a 64-bit fraction of a turn. Multiplying it by the position overflows
// by whole turns only, so the angle is as exact at position 100,000 as at position 1.
// Expects: HAS_FREQUENCIES, HAS_POSITIONS, HAS_ROTATION_SCALE, HAS_TURNS, ROTATION_SCALE, STATUS, TABLE_ROWS

#include "lib/int64.glsl"

#if HAS_TURNS
Int64 frequency(uint pair) { return Int64(uvec2_at(advance(turns_address, 8 * pair))); }
#elif HAS_FREQUENCIES
// The 24 bits of the radians, times 38 of 1 / 2π.
Int64 frequency(uint pair) {
    float radians[1];
    load_frequency(uvec3(0, 0, pair), radians);
    int exponent;
    uint mantissa = uint(frexp(abs(radians[0]), exponent) * 16777216.0);
    Int64 turns = multiply(Int64(uvec2(mantissa, 0)), Int64(uvec2(0xbe60db94u, 0x28)));
    turns = exponent > 0 ? shifted_up(turns, min(exponent, 63)) : shifted_down(turns, min(-exponent, 63));
    return radians[0] < 0.0 ? negate(turns) : turns;
}
#endif

// The cosine and sine for a pair of the token `at`, times the rope's scale.
vec2 rotation_of(uvec3 at, int position, uint pair) {
#if !HAS_TURNS && !HAS_FREQUENCIES
    float cosine[1] = float[](0.0), sine[1] = float[](0.0);
#if HAS_POSITIONS
    at = uvec3(0, position, 0);
    if (at.y >= TABLE_ROWS) {
        report(STATUS);
        return vec2(0.0);
    }
#endif
    load_cos(uvec3(at.xy, pair), cosine);
    load_sin(uvec3(at.xy, pair), sine);
    vec2 turn = vec2(cosine[0], sine[0]);
#else
    vec2 turn = rotation(multiply(frequency(pair), to_i64(position)).words.y);
#endif
#if HAS_ROTATION_SCALE
    turn *= ROTATION_SCALE;
#endif
    return turn;
}

int position_of(uvec3 at) {
    int position[1] = int[](0);
#if HAS_POSITIONS
    load_position(uvec3(at.xy, 0), position);
#endif
    return position[0];
}
