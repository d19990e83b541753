// What the decoders of all block types share. Each type has one decoder, in the file that its `BlockFormat` names.
//
// Eight neighbouring values always share a scale, so each type comes down to `Codes`. Its `fetch`
// makes only aligned loads, and keeps the pieces apart until `codes` joins them. Where neighbouring
// chunks ask for the same word, a kernel that takes them together loads it once.
//
// A decoder is two functions with its type's name, each for the eight values from value i of a block on:
// `Chunk NAME(Block block, uint i)` loads them, and `Codes NAME(Fetched h, uint i)` joins the pieces.

// A block's bytes from `start` to `end`. Its `BlockFormat` lists the same fields.
struct Field {
    uint start, end;
};

// A field with `width` bits of each value. In a file, `run` neighbouring values take the same bits of `run` bytes, and the
// next ones the bits above.
struct Bits {
    Field field;
    uint width, run;
};

// Value i is scale · byte i + minimum. If `odd_are_signed`, the odd bytes are that and take no minimum.
// A type whose minimum is always -zero · scale has such a `zero`, and for the others that is 0.
struct Codes {
    uvec2 bytes;
    float scale, minimum;
    bool odd_are_signed;
    int zero;
};

Codes raised(uvec2 bytes, float scale, float minimum) { return Codes(bytes, scale, minimum, false, 0); }

// For types whose byte `zero` stands for 0. It is a power of two, so nothing is rounded here.
Codes centred(uvec2 bytes, float zero, float scale) { return Codes(bytes, scale, -zero * scale, false, int(zero)); }
Codes from_signed(uvec2 bytes, float scale) { return Codes(bytes ^ 0x00800080, scale, -128.0 * scale, true, 128); }

// The same values for an integer dot product, to which every byte is signed. Other types' codes are under 128.
uvec2 signed_bytes(Codes codes) { return codes.odd_are_signed ? codes.bytes ^ 0x00800080 : codes.bytes; }
int signed_zero(Codes codes) { return codes.odd_are_signed ? 0 : codes.zero; }
float signed_minimum(Codes codes) { return codes.odd_are_signed ? 0.0 : codes.minimum; }

// Bytes 2i + 1 and 2i, the second divided by EVEN_UNIT. Where it can be, that is read as a subnormal
// f16, which takes other hardware than converting an integer does, so that the two go on side by side.
float odd_code(Codes codes, uint i) {
    uint word = codes.bytes[i / 2];
    int bit = 16 * int(i % 2) + 8;
    return codes.odd_are_signed ? float(bitfieldExtract(int(word), bit, 8)) : float(bitfieldExtract(word, bit, 8));
}
#if EXACT_F16
const float EVEN_UNIT = 16777216.0;
float even_code(Codes codes, uint i) { return unpack_f16(codes.bytes[i / 2] & 0x00ff00ff)[i % 2]; }
#else
const float EVEN_UNIT = 1.0;
float even_code(Codes codes, uint i) { return float(bitfieldExtract(codes.bytes[i / 2], 16 * int(i % 2), 8)); }
#endif

void expand(Codes codes, out float v[8]) {
    EACH(i, 4) v[2 * i] = fma(codes.scale * EVEN_UNIT, even_code(codes, i), codes.minimum);
    EACH(i, 4) v[2 * i + 1] = fma(codes.scale, odd_code(codes, i), signed_minimum(codes));
}

#if HAS_MATRICES
// The values as pairs of the matrices' type. For bf16, stretching them a little makes truncation round: to within
// 0.72 of the last place, with no bias, and exactly where they fit. That costs nothing, as it joins the scale.
uvec4 pack_codes(Codes codes) {
    const float STRETCH = MATRIX_IS_BF16 != 0 ? 1.0 + 0.72 / 256.0 : 1.0;
    float v[8];
    expand(Codes(codes.bytes, codes.scale * STRETCH, codes.minimum * STRETCH, codes.odd_are_signed, codes.zero), v);
    uvec4 pairs;
#if MATRIX_IS_BF16
    EACH(i, 4) pairs[i] = upper_halves(floatBitsToUint(v[2 * i]), floatBitsToUint(v[2 * i + 1]));
#else
    EACH(i, 4) pairs[i] = pack_f16(v[2 * i], v[2 * i + 1]);
#endif
    return pairs;
}
#endif

// The eight of sixteen bytes that hold byte i.
uvec2 eight_of(uvec4 sixteen, uint i) { return (i & 8) != 0 ? sixteen.zw : sixteen.xy; }

// Byte `n` is loaded with its neighbour, which another chunk wants.
#define pair_in(block, field, n) half_in(block, field, (n) / 2 * 2)
uint byte_of(uint pair, uint n) { return pair >> n % 2 * 8 & 255; }

// The `width` bits from bit `shift` of each byte.
uvec2 bits_of_bytes(uvec2 bytes, uint shift, uint width) { return bytes >> shift & 0x01010101u * ((1u << width) - 1); }

// Each of the lowest eight `bits` as a byte of 0 or 1.
uvec2 bits_as_bytes(uint bits) { return uvec2(bits & 15, bits >> 4 & 15) * 0x00204081u & 0x01010101u; }

// Of 32 values, value i is in byte i % 16, in its upper half from i = 16 on.
#define nibbles(sixteen, i) bits_of_bytes(eight_of(sixteen, i), ((i) & 16) / 4, 4)

// Most blocks start with one.
#define f16_scale(block) half_in(block, Field(0, 2), 0)
float f16(uint bits) { return unpack_f16(bits).x; }

// Gives a block type the functions that lib/memory.glsl gives the plain ones, under `name`. The prelude calls it for
// each that is read.
#define BLOCK_TYPE(name, type, length, bytes) \
    Chunk fetch_##name(Tensor base, uint block, uint i) { return type(block_at(base, block, bytes), i); } \
    Chunk fetch_##name(Tensor base, uint index) { return fetch_##name(base, index / length, index % length); } \
    Codes codes_##name(Chunk fetched, uint index) { return type(Fetched(fetched.a, fetched.b, fetched.c), index % length); } \
    void decode_##name(Chunk fetched, uint index, out float v[8]) { expand(codes_##name(fetched, index), v); } \
    void load_##name(Tensor base, uint index, out float v[8]) { decode_##name(fetch_##name(base, index), index, v); } \
    void load_##name(Tensor base, uint index, out float v[4]) { \
        float all[8]; \
        load_##name(base, index & ~7u, all); \
        EACH(i, 4) v[i] = index % 8 == 0 ? all[i] : all[i + 4]; \
    } \
    void load_##name(Tensor base, uint index, out float v[1]) { \
        float four[4]; \
        load_##name(base, index & ~3u, four); \
        v[0] = vec4(four[0], four[1], four[2], four[3])[index % 4]; \
    }
