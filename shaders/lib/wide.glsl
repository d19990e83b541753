// The 64-bit dtypes, for the kernels that meet one: all that is done with I64, and conversions of F64.

const int64_t MAX_INT64 = 0x7fffffffffffffffl;

// Few devices have doubles, so these work on the bits. They keep subnormals, and round to nearest even.
float from_f64(uvec2 words) {
    uint64_t magnitude = packUint2x32(uvec2(words.x, words.y & 0x7fffffff));
    int exponent = int(magnitude >> 52) - (1023 - 127);
    bool is_normal = exponent > 0;
    uint64_t fraction = magnitude & 0xffffffffffffful;
    uint64_t wide = fraction | uint64_t(is_normal ? min(exponent, 255) : 1) << 52;
    int dropped = is_normal ? 29 : min(30 - exponent, 54);
    uint rounded = uint((wide + (1ul << (dropped - 1)) - 1 + (wide >> dropped & 1)) >> dropped);
    return uintBitsToFloat(words.y & 0x80000000 | (magnitude > 0x7ff0000000000000ul ? 0x7fc00000 : min(rounded, 0x7f800000)));
}

uvec2 f64_words(float value) {
    uint magnitude = magnitude_bits(value);
    // A subnormal is shifted until its leading 1 is the implicit bit.
    int shift = max(23 - findMSB(magnitude), 0);
    uint exponent = magnitude == 0 ? 0 : is_finite(value) ? max(magnitude >> 23, 1) + (1023 - 127) - shift : 2047;
    uint fraction = magnitude << shift & 0x7fffff;
    return uvec2(fraction << 29, floatBitsToUint(value) & 0x80000000 | exponent << 20 | fraction >> 3);
}

int64_t from_i64(uvec2 words) { return packInt2x32(ivec2(words)); }
uvec2 i64_words(int64_t value) { return uvec2(unpackInt2x32(value)); }

#define EIGHT_BYTE_VECTOR(type, scalar, count) \
    void load_##type(Address base, uint index, out scalar v[count]) { \
        EACH(i, count) v[i] = from_##type(uvec2_at(advance(base, 8 * (index + i)))); \
    } \
    void store_##type(Address base, uint index, scalar v[count]) { \
        EACH(i, count) POINTER(Uvec2Out, advance(base, 8 * (index + i))).value = type##_words(v[i]); \
    }
#define EIGHT_BYTE_TYPE(type, scalar) \
    EIGHT_BYTE_VECTOR(type, scalar, 1) EIGHT_BYTE_VECTOR(type, scalar, 4) EIGHT_BYTE_VECTOR(type, scalar, 8)
EIGHT_BYTE_TYPE(i64, int64_t)
EIGHT_BYTE_TYPE(f64, float)

// Casts.

int64_t to_i64(int64_t x) { return x; }
int64_t to_i64(int x) { return int64_t(x); }
int64_t to_i64(float x) {
    const float LIMIT = 9223372036854775808.0;
    return is_nan(x) ? 0l : x >= LIMIT ? MAX_INT64 : x <= -LIMIT ? ~MAX_INT64 : int64_t(x);
}
int to_i32(int64_t x) { return int(x); }
int to_i16(int64_t x) { return to_i16(int(x)); }
int to_i8(int64_t x) { return to_i8(int(x)); }
int to_u8(int64_t x) { return to_u8(int(x)); }
int to_bool(int64_t x) { return int(x != 0); }
int saturated(int64_t x) { return int(clamp(x, -0x80000000l, 0x7fffffffl)); }

INTEGER_FUNCTIONS(int64_t, uint64_t, 64)
