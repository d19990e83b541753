// The 64-bit dtypes, for the kernels that meet one: all that is done with I64, and conversions of F64.

#include "lib/int64.glsl"

// Few devices have doubles, so these work on the bits. They keep subnormals, and round to nearest even.
float from_f64(uvec2 words) {
    int exponent = int(words.y >> 20 & 0x7ff) - (1023 - 127);
    bool is_normal = exponent > 0;
    // The top 28 bits of the fraction, of which the last says whether any of the rest is set.
    uint fraction = (words.y & 0xfffff) << 8 | words.x >> 24 | uint((words.x & 0xffffff) != 0);
    uint mantissa = is_normal ? fraction : fraction | 1u << 28;
    int dropped = is_normal ? 5 : min(6 - exponent, 30);
    uint rounded = (mantissa + (1u << (dropped - 1)) - 1 + (mantissa >> dropped & 1)) >> dropped;
    uint magnitude = min(rounded + (uint(clamp(exponent, 0, 255)) << 23), 0x7f800000);
    bool is_nan = (words.y >> 20 & 0x7ff) == 0x7ff && fraction != 0;
    return uintBitsToFloat(words.y & 0x80000000 | (is_nan ? 0x7fc00000 : magnitude));
}

uvec2 f64_words(float value) {
    uint magnitude = magnitude_bits(value);
    // A subnormal is shifted until its leading 1 is the implicit bit.
    int shift = max(23 - findMSB(magnitude), 0);
    uint exponent = magnitude == 0 ? 0 : is_finite(value) ? max(magnitude >> 23, 1) + (1023 - 127) - shift : 2047;
    uint fraction = magnitude << shift & 0x7fffff;
    return uvec2(fraction << 29, floatBitsToUint(value) & 0x80000000 | exponent << 20 | fraction >> 3);
}

Int64 from_i64(uvec2 words) { return Int64(words); }
uvec2 i64_words(Int64 value) { return value.words; }

#define EIGHT_BYTE_VECTOR(type, scalar, count) \
    void load_##type(Address base, uint index, out scalar v[count]) { \
        EACH(i, count) v[i] = from_##type(uvec2_at(advance(base, 8 * (index + i)))); \
    } \
    void store_##type(Address base, uint index, scalar v[count]) { \
        EACH(i, count) POINTER(Uvec2Out, advance(base, 8 * (index + i))).value = type##_words(v[i]); \
    }
#define EIGHT_BYTE_TYPE(type, scalar) \
    EIGHT_BYTE_VECTOR(type, scalar, 1) EIGHT_BYTE_VECTOR(type, scalar, 4) EIGHT_BYTE_VECTOR(type, scalar, 8)
EIGHT_BYTE_TYPE(i64, Int64)
EIGHT_BYTE_TYPE(f64, float)

Int64 abs(Int64 x) { return is_negative(x) ? negate(x) : x; }

// Casts.

Int64 to_i64(Int64 x) { return x; }

Int64 to_i64(float x) {
    const float WORD = 4294967296.0, LIMIT = 9223372036854775808.0;
    if (is_nan(x)) return ZERO_INT64;
    if (abs(x) >= LIMIT) return x > 0.0 ? MAX_INT64 : MIN_INT64;
    uint high = uint(abs(x) * (1.0 / WORD));
    Int64 magnitude = Int64(uvec2(abs(x) - float(high) * WORD, high));
    return x < 0.0 ? negate(magnitude) : magnitude;
}

// The top 32 bits round as all would, once the last of them says whether any of the rest is set.
float to_f32(Int64 x) {
    Int64 magnitude = abs(x);
    int dropped = findMSB(magnitude.words.y) + 1;
    Int64 top = shifted_down(magnitude, dropped);
    float value = ldexp(float(top.words.x | uint(shifted_up(top, dropped) != magnitude)), dropped);
    return is_negative(x) ? -value : value;
}

int to_i32(Int64 x) { return int(x.words.x); }
int to_i16(Int64 x) { return to_i16(to_i32(x)); }
int to_i8(Int64 x) { return to_i8(to_i32(x)); }
int to_u8(Int64 x) { return to_u8(to_i32(x)); }
int to_bool(Int64 x) { return int(x != ZERO_INT64); }
int saturated(Int64 x) { return to_i64(to_i32(x)) == x ? to_i32(x) : is_negative(x) ? int(0x80000000) : 0x7fffffff; }

// What lib/integers.glsl has for 32 bits.

bool is_less(Int64 a, Int64 b) { return is_below(bit_xor(a, MIN_INT64), bit_xor(b, MIN_INT64)); }
Int64 larger(Int64 a, Int64 b) { return is_less(a, b) ? b : a; }
Int64 smaller(Int64 a, Int64 b) { return is_less(b, a) ? b : a; }

bool is_a_shift(Int64 count) { return is_below(count, to_i64(64)); }
Int64 shift_left(Int64 a, Int64 count) { return is_a_shift(count) ? shifted_up(a, count.words.x) : ZERO_INT64; }

Int64 shift_right(Int64 a, Int64 count) {
    Int64 signs = to_i64(-int(is_negative(a)));
    return bit_xor(shifted_down(bit_xor(a, signs), is_a_shift(count) ? count.words.x : 63), signs);
}

// Long division, which only magnitudes of over 32 bits need.
Int64 divide_magnitudes(Int64 a, Int64 b) {
    if ((a.words.y | b.words.y) == 0) return Int64(uvec2(a.words.x / b.words.x, 0));
    Int64 result = ZERO_INT64;
    for (int bit = 63; bit >= 0; bit--) {
        result = shifted_up(result, 1);
        if (is_below(shifted_down(a, bit), b)) continue;
        a = subtract(a, shifted_up(b, bit));
        result.words.x |= 1;
    }
    return result;
}

INTEGER_FUNCTIONS(Int64)
