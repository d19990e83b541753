// GGUF's block types: the one decoder of each, which every kernel uses.
//
// Eight neighbouring values always share a scale, so each type comes down to `Codes`. Its `fetch`
// loads no wider than its blocks are aligned, and keeps the pieces apart until `codes` joins them.

// Value i is scale · (byte i - zero) + minimum.
struct Codes {
    uvec2 bytes;
    float zero, scale, minimum;
};

// Byte i, less the zero. Placed in the mantissa of 2^23 it is a float already, which is cheaper than a conversion.
float code_at(Codes codes, uint i) {
#if VARIANT & 1
    return float(bitfieldExtract(codes.bytes[i / 4], 8 * int(i % 4), 8)) - codes.zero;
#else
    precise float code = uintBitsToFloat(0x4b000000u | codes.bytes[i / 4] >> 8 * (i % 4) & 255) - (8388608.0 + codes.zero);
    return code;
#endif
}

void expand(Codes codes, out float v[8]) { EACH(i, 8) v[i] = codes.scale * code_at(codes, i) + codes.minimum; }

// The dot product with `x`, whose sum is `total`. The scale and the minimum are applied once, not eight times.
float codes_dot(Codes codes, float x[8], float total) {
    float sum = 0.0;
    EACH(i, 8) sum += code_at(codes, i) * x[i];
    return codes.scale * sum + codes.minimum * total;
}

uvec4 halves_at(uint64_t at) { return uvec4(half_at(at), half_at(at + 2), half_at(at + 4), half_at(at + 6)); }
uvec4 words_at(uint64_t at) { return uvec4(word_at(at), word_at(at + 4), 0, 0); }
uvec2 joined(uvec4 halves) { return halves.xz | halves.yw << 16; }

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

Held q4_0(uint64_t block, uint i) { return Held(halves_at(block + (2 + i % 16)), uvec4(half_at(block)), uvec4(0)); }
Codes q4_0(Held h, uint i) { return Codes(nibbles(joined(h.a), i), 8.0, f16(h.b.x), 0.0); }

Held iq4_nl(uint64_t block, uint i) { return q4_0(block, i); }
Codes iq4_nl(Held h, uint i) { return Codes(on_grid(nibbles(joined(h.a), i)), 128.0, f16(h.b.x), 0.0); }

Held q4_1(uint64_t block, uint i) { return Held(words_at(block + (4 + i % 16)), uvec4(word_at(block)), uvec4(0)); }
Codes q4_1(Held h, uint i) { return Codes(nibbles(h.a.xy, i), 0.0, f16(h.b.x), unpack_f16(h.b.x).y); }

Held q5_0(uint64_t block, uint i) {
    return Held(halves_at(block + (6 + i % 16)), uvec4(half_at(block)), uvec4(byte_at(block + (2 + i / 8))));
}
Codes q5_0(Held h, uint i) { return Codes(nibbles(joined(h.a), i) | fifth_bits(h.c.x), 16.0, f16(h.b.x), 0.0); }

Held q5_1(uint64_t block, uint i) { return Held(uvec4(pair_at(block + (8 + i % 16)), pair_at(block)), uvec4(0), uvec4(0)); }
Codes q5_1(Held h, uint i) { return Codes(nibbles(h.a.xy, i) | fifth_bits(h.a.w >> i), 0.0, f16(h.a.z), unpack_f16(h.a.z).y); }

Held q8_0(uint64_t block, uint i) { return Held(halves_at(block + (2 + i)), uvec4(half_at(block)), uvec4(0)); }
Codes q8_0(Held h, uint i) { return Codes(joined(h.a) ^ 0x80808080u, 128.0, f16(h.b.x), 0.0); }

// Blocks of 256, whose groups of 16 or 32 values each have a small scale of their own.

// Two-bit fields fill 32 bytes with 128 values: first the lowest bits of each byte, then the next.
uint two_bit_byte(uint i) { return i / 128 * 32 + i % 32; }
uvec2 two_bits(uvec2 bytes, uint i) { return fields(bytes, i % 128 / 32 * 2, 2); }

Held q2_k(uint64_t block, uint i) {
    return Held(words_at(block + (16 + two_bit_byte(i))), uvec4(word_at(block + 80)), uvec4(byte_at(block + i / 16)));
}
Codes q2_k(Held h, uint i) {
    vec2 group = unpack_f16(h.b.x) * vec2(h.c.x & 15, h.c.x >> 4);
    return Codes(two_bits(h.a.xy, i), 0.0, group.x, -group.y);
}

Held q3_k(uint64_t block, uint i) {
    uvec4 scales = uvec4(half_at(block + 108), byte_at(block + (96 + i / 16 % 8)), byte_at(block + (104 + i / 16 % 4)), 0);
    return Held(halves_at(block + (32 + two_bit_byte(i))), halves_at(block + i % 32), scales);
}
Codes q3_k(Held h, uint i) {
    uint scale = h.c.y >> i / 128 * 4 & 15 | (h.c.z >> i / 64 * 2 & 3) << 4;
    return Codes(two_bits(joined(h.a), i) | fields(joined(h.b), i / 32, 1) << 2, 4.0, f16(h.c.x) * (float(scale) - 32.0), 0.0);
}

// Q4_K and Q5_K: the four low bits, and each group's 6-bit scale and minimum from the block's first 16 bytes.
Codes scaled_nibbles(uvec2 bytes, uvec4 head, uint i) {
    uvec3 packed = head.yzw >> i / 32 % 4 * 8;
    uvec2 small = i < 128 ? packed.xy & 63 : uvec2(packed.z, packed.z >> 4) & 15 | packed.xy >> 2 & 48;
    vec2 group = unpack_f16(head.x) * vec2(small);
    return Codes(fields(bytes, i / 32 % 2 * 4, 4), 0.0, group.x, -group.y);
}

Held q4_k(uint64_t block, uint i) { return Held(uvec4(pair_at(block + (16 + i / 64 * 32 + i % 32)), 0, 0), quad_at(block), uvec4(0)); }
Codes q4_k(Held h, uint i) { return scaled_nibbles(h.a.xy, h.b, i); }

Held q5_k(uint64_t block, uint i) {
    return Held(uvec4(pair_at(block + (48 + i / 64 * 32 + i % 32)), pair_at(block + (16 + i % 32))), quad_at(block), uvec4(0));
}
Codes q5_k(Held h, uint i) {
    Codes codes = q4_k(h, i);
    codes.bytes |= fields(h.a.zw, i / 32, 1) << 4;
    return codes;
}

Held q6_k(uint64_t block, uint i) {
    uvec4 scales = uvec4(half_at(block + 208), byte_at(block + (192 + i / 16)), 0, 0);
    return Held(halves_at(block + (i / 128 * 64 + i % 64)), halves_at(block + (128 + two_bit_byte(i))), scales);
}
Codes q6_k(Held h, uint i) {
    uvec2 bytes = fields(joined(h.a), i % 128 / 64 * 4, 4) | two_bits(joined(h.b), i) << 4;
    return Codes(bytes, 32.0, f16(h.c.x) * float(bitfieldExtract(int(h.c.y), 0, 8)), 0.0);
}

Held iq4_xs(uint64_t block, uint i) { return Held(uvec4(pair_at(block + (8 + i / 32 * 16 + i % 16)), pair_at(block)), uvec4(0), uvec4(0)); }
Codes iq4_xs(Held h, uint i) {
    uint scale = h.a.w >> i / 32 * 4 & 15 | (h.a.z >> 16 + i / 32 * 2 & 3) << 4;
    return Codes(on_grid(nibbles(h.a.xy, i % 32)), 128.0, f16(h.a.z) * (float(scale) - 32.0), 0.0);
}

// Gives a block type the functions that lib/memory.glsl gives the plain ones.
#define BLOCK_TYPE(type, length, bytes) \
    Held fetch_##type(uint64_t base, uint index) { return type(base + index / length * bytes, index % length); } \
    Codes codes_##type(Held held, uint index) { return type(held, index % length); } \
    void decode_##type(Held held, uint index, out float v[8]) { expand(codes_##type(held, index), v); } \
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
