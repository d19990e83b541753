// The block types: the one decoder of each, which every kernel uses.
//
// Eight neighbouring values always share a scale, so each type comes down to `Codes`. Its `fetch`
// makes only aligned loads, and keeps the pieces apart until `codes` joins them. Where neighbouring
// chunks ask for the same word, a kernel that takes them together loads it once.

// Value i is scale · byte i + minimum. If `odd_are_signed`, the odd bytes are that and take no minimum.
struct Codes {
    uvec2 bytes;
    float scale, minimum;
    bool odd_are_signed;
};

Codes raised(uvec2 bytes, float scale, float minimum) { return Codes(bytes, scale, minimum, false); }

// For types whose byte `zero` stands for 0. It is a power of two, so nothing is rounded here.
Codes centred(uvec2 bytes, float zero, float scale) { return raised(bytes, scale, -zero * scale); }
Codes from_signed(uvec2 bytes, float scale) { return Codes(bytes ^ 0x00800080, scale, -128.0 * scale, true); }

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
    EACH(i, 4) v[2 * i + 1] = fma(codes.scale, odd_code(codes, i), codes.odd_are_signed ? 0.0 : codes.minimum);
}

#if MATRICES
// The values as pairs of the matrices' type. For bf16, stretching them a little makes truncation round: to within
// 0.72 of the last place, with no bias, and exactly where they fit. That costs nothing, as it joins the scale.
uvec4 pack_codes(Codes codes) {
    const float STRETCH = MATRIX_IS_BF16 != 0 ? 1.0 + 0.72 / 256.0 : 1.0;
    float v[8];
    expand(Codes(codes.bytes, codes.scale * STRETCH, codes.minimum * STRETCH, codes.odd_are_signed), v);
    uvec4 pairs;
#if MATRIX_IS_BF16
    EACH(i, 4) pairs[i] = upper_halves(floatBitsToUint(v[2 * i]), floatBitsToUint(v[2 * i + 1]));
#else
    EACH(i, 4) pairs[i] = pack_f16(v[2 * i], v[2 * i + 1]);
#endif
    return pairs;
}
#endif

uvec4 words_at(uint64_t at) { return uvec4(word_at(at), word_at(at + 4), 0, 0); }

// Eight bytes at `offset`, a multiple of eight, in a block whose address is only even: the aligned words around them.
uvec4 around(uint64_t block, uint offset) {
    uint64_t first = (block & ~7ul) + (offset & ~15u);
    return uvec4(uvec2_at(first + (offset & 8)), uvec2_at(first + ((offset & 8) + 8)));
}

uvec2 within(uvec4 around, uint block) {
    uvec3 three = (block & 4) != 0 ? around.yzw : around.xyz;
    return uvec2(packUint2x32(three.xy) >> block % 4 * 8, packUint2x32(three.yz) >> block % 4 * 8);
}

// The eight of sixteen bytes that hold value i.
uvec2 eight_of(uvec4 sixteen, uint i) { return (i & 8) != 0 ? sixteen.zw : sixteen.xy; }

// Sixteen bytes that start two after `at`, which is only even, come in the two aligned words around them.
// `skip` is 0 or 16 bytes more. The third word keeps the address's low bits, and room for the caller's own.
Chunk window(uint64_t at, uint skip, uvec2 own) {
    uint64_t first = (at & ~15ul) + skip;
    return Chunk(uvec4_at(first), uvec4_at(first + 16), uvec4(own, uint(at), 0));
}

uvec2 window(Chunk h, uint i) {
    uvec4 low = (h.c.z & 8) != 0 ? uvec4(h.a.zw, h.b.xy) : h.a;
    uvec4 four = (i & 8) != 0 ? uvec4(low.zw, eight_of(h.b, h.c.z)) : low;
    uvec3 three = (h.c.z & 4) != 0 ? four.yzw : four.xyz;
    uint shift = 16 + h.c.z % 4 * 8;
    return uvec2(packUint2x32(three.xy) >> shift, packUint2x32(three.yz) >> shift);
}

// The field of `width` bits that starts at bit `shift` of each byte.
uvec2 fields(uvec2 bytes, uint shift, uint width) { return bytes >> shift & 0x01010101u * ((1u << width) - 1); }

// Each bit of `bits` as the fifth bit of a byte.
uvec2 fifth_bits(uint bits) { return (uvec2(bits & 15, bits >> 4 & 15) * 0x00204081u & 0x01010101u) << 4; }

// The uneven grid of the IQ4 types, plus 128.
uvec2 on_grid(uvec2 codes) {
    uvec2 bytes = uvec2(0);
    EACH(i, 8) {
        uint code = codes[i / 4] >> 8 * (i % 4);
        uvec2 eight = (code & 8) != 0 ? uvec2(0xa6998d81, 0xf1d9c5b5) : uvec2(0x3f2d1801, 0x766a5d4f);
        bytes[i / 4] |= (((code & 4) != 0 ? eight.y : eight.x) >> 8 * (code & 3) & 255) << 8 * (i % 4);
    }
    return bytes;
}

// Blocks of 32. Value i is in byte i % 16, in its upper half from i = 16 on.

uvec2 nibbles(uvec2 bytes, uint i) { return fields(bytes, i / 16 * 4, 4); }
float f16(uint bits) { return unpack_f16(bits).x; }

Chunk q4_0(uint64_t block, uint i) { return window(block, 0, uvec2(half_at(block))); }
Codes q4_0(Chunk h, uint i) { return centred(nibbles(window(h, i), i), 8.0, f16(h.c.x)); }

Chunk iq4_nl(uint64_t block, uint i) { return q4_0(block, i); }
Codes iq4_nl(Chunk h, uint i) { return centred(on_grid(nibbles(window(h, i), i)), 128.0, f16(h.c.x)); }

Chunk q4_1(uint64_t block, uint i) { return Chunk(words_at(block + (4 + i % 16)), uvec4(word_at(block)), uvec4(0)); }
Codes q4_1(Chunk h, uint i) { return raised(nibbles(h.a.xy, i), f16(h.b.x), unpack_f16(h.b.x).y); }

Chunk q4_f32(uint64_t block, uint i) { return Chunk(uvec4(uvec2_at(block + (8 + i % 16)), uvec2_at(block)), uvec4(0), uvec4(0)); }
Codes q4_f32(Chunk h, uint i) { return raised(nibbles(h.a.xy, i), uintBitsToFloat(h.a.z & ~15u), uintBitsToFloat(h.a.w)); }

Chunk q5_0(uint64_t block, uint i) { return window(block + 4, 0, uvec2(half_at(block), half_at(block + (2 + (i & 16) / 8)))); }
Codes q5_0(Chunk h, uint i) { return centred(nibbles(window(h, i), i) | fifth_bits(h.c.y >> (i & 8)), 16.0, f16(h.c.x)); }

Chunk q5_1(uint64_t block, uint i) { return Chunk(uvec4(uvec2_at(block + (8 + i % 16)), uvec2_at(block)), uvec4(0), uvec4(0)); }
Codes q5_1(Chunk h, uint i) { return raised(nibbles(h.a.xy, i) | fifth_bits(h.a.w >> i), f16(h.a.z), unpack_f16(h.a.z).y); }

Chunk q8_0(uint64_t block, uint i) { return window(block, i & 16, uvec2(half_at(block))); }
Codes q8_0(Chunk h, uint i) { return from_signed(window(h, i), f16(h.c.x)); }

// Blocks of 256, whose groups of 16 or 32 values each have a small scale of their own.

// Two-bit fields fill 32 bytes with 128 values: first the lowest bits of each byte, then the next.
uint two_bit_byte(uint i) { return i / 128 * 32 | i % 32; }
uvec2 two_bits(uvec2 bytes, uint i) { return fields(bytes, i % 128 / 32 * 2, 2); }

Chunk q2_k(uint64_t block, uint i) {
    return Chunk(words_at(block + (16 + two_bit_byte(i))), uvec4(word_at(block + 80)), uvec4(byte_at(block + i / 16)));
}
Codes q2_k(Chunk h, uint i) {
    vec2 group = unpack_f16(h.b.x) * vec2(h.c.x & 15, h.c.x >> 4);
    return raised(two_bits(h.a.xy, i), group.x, -group.y);
}

Chunk q3_k(uint64_t block, uint i) {
    uvec4 scales = uvec4(half_at(block + 108), byte_at(block + (96 + i / 16 % 8)), byte_at(block + (104 + i / 16 % 4)), uint(block));
    return Chunk(around(block + 32, two_bit_byte(i)), around(block, i % 32), scales);
}
Codes q3_k(Chunk h, uint i) {
    uint scale = h.c.y >> i / 128 * 4 & 15 | (h.c.z >> i / 64 * 2 & 3) << 4;
    return centred(two_bits(within(h.a, h.c.w), i) | fields(within(h.b, h.c.w), i / 32, 1) << 2, 4.0, f16(h.c.x) * (float(scale) - 32.0));
}

// Q4_K and Q5_K: the four low bits, and each group's 6-bit scale and minimum from the block's first 16 bytes.
Codes scaled_nibbles(uvec2 bytes, uvec4 head, uint i) {
    uvec3 packed = head.yzw >> i / 32 % 4 * 8;
    uvec2 small = mix(uvec2(packed.z, packed.z >> 4) & 15 | packed.xy >> 2 & 48, packed.xy & 63, bvec2(i < 128));
    vec2 group = unpack_f16(head.x) * vec2(small);
    return raised(fields(bytes, i / 32 % 2 * 4, 4), group.x, -group.y);
}

uint nibble_word(uint i) { return (i & 192) / 2 | i & 16; }

Chunk q4_k(uint64_t block, uint i) { return Chunk(uvec4_at(block + nibble_word(i) + 16), uvec4_at(block), uvec4(0)); }
Codes q4_k(Chunk h, uint i) { return scaled_nibbles(eight_of(h.a, i), h.b, i & 224); }

Chunk q5_k(uint64_t block, uint i) { return Chunk(uvec4_at(block + nibble_word(i) + 48), uvec4_at(block), uvec4_at(block + (i & 16) + 16)); }
Codes q5_k(Chunk h, uint i) {
    Codes codes = q4_k(h, i);
    codes.bytes |= fields(eight_of(h.c, i), i / 32, 1) << 4;
    return codes;
}

Chunk q6_k(uint64_t block, uint i) {
    uvec4 scales = uvec4(half_at(block + 208), byte_at(block + (192 + i / 16)), 0, uint(block));
    return Chunk(around(block, i / 128 * 64 | i % 64), around(block, 128 | two_bit_byte(i)), scales);
}
Codes q6_k(Chunk h, uint i) {
    uvec2 bytes = fields(within(h.a, h.c.w), i % 128 / 64 * 4, 4) | two_bits(within(h.b, h.c.w), i) << 4;
    return centred(bytes, 32.0, f16(h.c.x) * float(bitfieldExtract(int(h.c.y), 0, 8)));
}

Chunk iq4_xs(uint64_t block, uint i) { return Chunk(uvec4(uvec2_at(block + (8 + i / 32 * 16 + i % 16)), uvec2_at(block)), uvec4(0), uvec4(0)); }
Codes iq4_xs(Chunk h, uint i) {
    uint scale = h.a.w >> i / 32 * 4 & 15 | (h.a.z >> 16 + i / 32 * 2 & 3) << 4;
    return centred(on_grid(nibbles(h.a.xy, i % 32)), 128.0, f16(h.a.z) * (float(scale) - 32.0));
}

// Gives a block type the functions that lib/memory.glsl gives the plain ones.
#define BLOCK_TYPE(type, length, bytes) \
    Chunk fetch_##type(uint64_t base, uint index) { return type(base + index / length * bytes, index % length); } \
    Codes codes_##type(Chunk fetched, uint index) { return type(fetched, index % length); } \
    void decode_##type(Chunk fetched, uint index, out float v[8]) { expand(codes_##type(fetched, index), v); } \
    void load_##type(uint64_t base, uint index, out float v[8]) { decode_##type(fetch_##type(base, index), index, v); } \
    void load_##type(uint64_t base, uint index, out float v[4]) { \
        float all[8]; \
        load_##type(base, index & ~7u, all); \
        EACH(i, 4) v[i] = index % 8 == 0 ? all[i] : all[i + 4]; \
    } \
    void load_##type(uint64_t base, uint index, out float v[1]) { \
        float four[4]; \
        load_##type(base, index & ~3u, four); \
        v[0] = vec4(four[0], four[1], four[2], four[3])[index % 4]; \
    }
BLOCK_TYPE(q4_0, 32, 18)
BLOCK_TYPE(q4_1, 32, 20)
BLOCK_TYPE(q4_f32, 32, 24)
BLOCK_TYPE(q5_0, 32, 22)
BLOCK_TYPE(q5_1, 32, 24)
BLOCK_TYPE(q8_0, 32, 34)
BLOCK_TYPE(iq4_nl, 32, 18)
BLOCK_TYPE(q2_k, 256, 84)
BLOCK_TYPE(q3_k, 256, 110)
BLOCK_TYPE(q4_k, 256, 144)
BLOCK_TYPE(q5_k, 256, 176)
BLOCK_TYPE(q6_k, 256, 210)
BLOCK_TYPE(iq4_xs, 256, 136)
