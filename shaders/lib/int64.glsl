// Integers of 64 bits, as two words, since many devices have no others. The arithmetic wraps.

#ifndef INT64_GLSL
#define INT64_GLSL

// The low word comes first, as in memory.
struct Int64 {
    uvec2 words;
};

const Int64 ZERO_INT64 = Int64(uvec2(0));
const Int64 MIN_INT64 = Int64(uvec2(0, 0x80000000u));
const Int64 MAX_INT64 = Int64(uvec2(0xffffffffu, 0x7fffffff));

Int64 to_i64(int x) { return Int64(uvec2(x, x >> 31)); }
bool is_negative(Int64 x) { return int(x.words.y) < 0; }

Int64 bit_not(Int64 x) { return Int64(~x.words); }
Int64 bit_and(Int64 a, Int64 b) { return Int64(a.words & b.words); }
Int64 bit_or(Int64 a, Int64 b) { return Int64(a.words | b.words); }
Int64 bit_xor(Int64 a, Int64 b) { return Int64(a.words ^ b.words); }

Int64 add(Int64 a, Int64 b) {
#if NATIVE_INT64
    return Int64(unpackUint2x32(packUint2x32(a.words) + packUint2x32(b.words)));
#else
    uint carry, low = uaddCarry(a.words.x, b.words.x, carry);
    return Int64(uvec2(low, a.words.y + b.words.y + carry));
#endif
}

Int64 subtract(Int64 a, Int64 b) {
    uint borrow, low = usubBorrow(a.words.x, b.words.x, borrow);
    return Int64(uvec2(low, a.words.y - b.words.y - borrow));
}

Int64 negate(Int64 x) { return subtract(ZERO_INT64, x); }

Int64 multiply(Int64 a, Int64 b) {
#if NATIVE_INT64
    return Int64(unpackUint2x32(packUint2x32(a.words) * packUint2x32(b.words)));
#else
    uint high, low;
    umulExtended(a.words.x, b.words.x, high, low);
    return Int64(uvec2(low, high + a.words.x * b.words.y + a.words.y * b.words.x));
#endif
}

// As unsigned numbers.
bool is_below(Int64 a, Int64 b) {
#if NATIVE_INT64
    return packUint2x32(a.words) < packUint2x32(b.words);
#else
    return a.words.y == b.words.y ? a.words.x < b.words.x : a.words.y < b.words.y;
#endif
}

// These shift by fewer than 64 bits, and fill with zeros. No single shift may be by 32.
Int64 shifted_up(Int64 x, uint count) {
    if (count >= 32) return Int64(uvec2(0, x.words.x << (count - 32)));
    return Int64(uvec2(x.words.x << count, x.words.y << count | x.words.x >> 1 >> (31 - count)));
}

Int64 shifted_down(Int64 x, uint count) {
    if (count >= 32) return Int64(uvec2(x.words.y >> (count - 32), 0));
    return Int64(uvec2(funnel_shift(x.words, count), x.words.y >> count));
}

#endif
