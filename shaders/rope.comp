// Rope, over (the leading axes, token, element).
//
// Each pair's frequency is a 64-bit fraction of a turn. Multiplying it by the position overflows
// by whole turns only, so the angle is as exact at position 100,000 as at position 1.

#if defined(turns_address)
uint64_t frequency(uint pair) { return packUint2x32(uvec2_at(turns_address + 8 * pair)); }
#elif defined(load_frequency_address)
// The 24 bits of the radians, times 38 of 1 / 2π.
uint64_t frequency(uint pair) {
    float radians[1];
    load_frequency(uvec3(0, 0, pair), radians);
    int exponent;
    uint64_t turns = uint64_t(uint(frexp(abs(radians[0]), exponent) * 16777216.0)) * 0x28be60db94ul;
    turns = exponent > 0 ? turns << min(exponent, 63) : turns >> min(-exponent, 63);
    return radians[0] < 0.0 ? -turns : turns;
}
#endif

// The cosine and sine for a pair of the token `at`.
vec2 rotation_of(uvec3 at, int position, uint pair) {
#ifdef load_cos_address
    float cosine[1] = float[](0.0), sine[1] = float[](0.0);
#ifdef TABLE_ROWS
    at = uvec3(0, position, 0);
    if (at.y >= TABLE_ROWS) {
        report(STATUS);
        return vec2(0.0);
    }
#endif
    load_cos(uvec3(at.xy, pair), cosine);
    load_sin(uvec3(at.xy, pair), sine);
    return vec2(cosine[0], sine[0]);
#else
    return rotation(uint(frequency(pair) * uint64_t(int64_t(position)) >> 32));
#endif
}

void main() {
    uint item;
    if (!next_item(item)) return;
    uvec3 at;
    at.z = take(item, CHUNKS) * OUT_WIDTH;
    at.y = take(item, TOKENS);
    at.x = item;

    int position[1] = int[](0);
    float own[OUT_WIDTH], other[OUT_WIDTH], result[OUT_WIDTH];
#ifdef load_position_address
    load_position(uvec3(at.xy, 0), position);
#endif
    load_x(at, own);
    if (IS_PARTIAL != 0 && at.z >= 2 * PAIRS) {
        finish(at, own);
        return;
    }
#if !INTERLEAVED
    load_x(uvec3(at.xy, at.z < PAIRS ? at.z + PAIRS : at.z - PAIRS), other);
#elif OUT_WIDTH == 1
    load_x(uvec3(at.xy, at.z ^ 1), other);
#else
    EACH(i, OUT_WIDTH) other[i] = own[i ^ 1];
#endif

    EACH(i, OUT_WIDTH) {
        uint element = at.z + i;
        bool is_second = INTERLEAVED != 0 ? element % 2 == 1 : element >= PAIRS;
        uint pair = INTERLEAVED != 0 ? element / 2 : is_second ? element - PAIRS : element;
        vec2 turn = rotation_of(at, position[0], HAS_FULL_TABLES != 0 ? element : pair);
        result[i] = own[i] * turn.x + other[i] * (is_second ? turn.y : -turn.y);
    }
    finish(at, result);
}
