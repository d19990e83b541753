// Q2_K, Q3_K and Q6_K, which have two-bit fields, and a small scale for each group of 16 values.

#ifndef Q2_Q3_Q6_K_GLSL
#define Q2_Q3_Q6_K_GLSL
const Bits Q2_K_CODES = Bits(Field(16, 80), 2, 32);
const Bits Q3_K_HIGH = Bits(Field(0, 32), 1, 32), Q3_K_LOW = Bits(Field(32, 96), 2, 32);
const Bits Q6_K_LOW = Bits(Field(0, 128), 4, 64), Q6_K_HIGH = Bits(Field(128, 192), 2, 32);
#endif

Chunk q2_k(Block block, uint i) {
    uvec4 scales = uvec4(word_in(block, Field(80, 84), 0), pair_in(block, Field(0, 16), i / 16), 0, misalignment(block));
    return Chunk(fetch_bits(block, Q2_K_CODES, i), uvec4(0), scales);
}
Codes q2_k(Fetched h, uint i) {
    uint small = byte_of(h.c.y, i / 16);
    vec2 group = unpack_f16(h.c.x) * vec2(small & 15, small >> 4);
    return raised(bits_in(h, h.a, h.c.w, Q2_K_CODES, i), group.x, -group.y);
}

Chunk q3_k(Block block, uint i) {
    uvec2 small = uvec2(pair_in(block, Field(96, 104), i / 16 % 8), pair_in(block, Field(104, 108), i / 16 % 4));
    uvec4 scales = uvec4(half_in(block, Field(108, 110), 0), small, misalignment(block));
    return Chunk(fetch_bits(block, Q3_K_LOW, i), fetch_bits(block, Q3_K_HIGH, i), scales);
}
Codes q3_k(Fetched h, uint i) {
    uint scale = byte_of(h.c.y, i / 16) >> i / 128 * 4 & 15 | (byte_of(h.c.z, i / 16) >> i / 64 * 2 & 3) << 4;
    uvec2 bytes = bits_in(h, h.a, h.c.w, Q3_K_LOW, i) | bits_in(h, h.b, h.c.w, Q3_K_HIGH, i) << 2;
    return centred(bytes, 4.0, f16(h.c.x) * (float(scale) - 32.0));
}

Chunk q6_k(Block block, uint i) {
    uvec4 scales = uvec4(half_in(block, Field(208, 210), 0), pair_in(block, Field(192, 208), i / 16), 0, misalignment(block));
    return Chunk(fetch_bits(block, Q6_K_LOW, i), fetch_bits(block, Q6_K_HIGH, i), scales);
}
Codes q6_k(Fetched h, uint i) {
    uvec2 bytes = bits_in(h, h.a, h.c.w, Q6_K_LOW, i) | bits_in(h, h.b, h.c.w, Q6_K_HIGH, i) << 4;
    return centred(bytes, 32.0, f16(h.c.x) * float(bitfieldExtract(int(h.c.y), int(i / 16 % 2 * 8), 8)));
}
