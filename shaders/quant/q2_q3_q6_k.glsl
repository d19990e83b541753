// Q2_K, Q3_K and Q6_K, which have two-bit fields, and a small scale for each group of 16 values.

// Eight bytes at `offset`, a multiple of eight, in a block whose address is only even: the aligned words around them.
uvec4 around(Address block, uint offset) {
    Address first = advance(align_down(block, 8), offset & ~15u);
    return uvec4(uvec2_at(advance(first, offset & 8)), uvec2_at(advance(first, (offset & 8) + 8)));
}

uvec2 within(uvec4 around, uint block) {
    uvec3 three = (block & 4) != 0 ? around.yzw : around.xyz;
    return uvec2(funnel_shift(three.xy, block % 4 * 8), funnel_shift(three.yz, block % 4 * 8));
}

// Two-bit fields fill 32 bytes with 128 values: first the lowest bits of each byte, then the next.
uint two_bit_byte(uint i) { return i / 128 * 32 | i % 32; }
uvec2 two_bits(uvec2 bytes, uint i) { return fields(bytes, i % 128 / 32 * 2, 2); }

Chunk q2_k(Address block, uint i) {
    return Chunk(words_at(advance(block, 16 + two_bit_byte(i))), uvec4(word_at(advance(block, 80))), uvec4(byte_at(advance(block, i / 16))));
}
Codes q2_k(Chunk h, uint i) {
    vec2 group = unpack_f16(h.b.x) * vec2(h.c.x & 15, h.c.x >> 4);
    return raised(two_bits(h.a.xy, i), group.x, -group.y);
}

Chunk q3_k(Address block, uint i) {
    uvec4 scales = uvec4(half_at(advance(block, 108)), byte_at(advance(block, 96 + i / 16 % 8)), byte_at(advance(block, 104 + i / 16 % 4)), low_bits(block));
    return Chunk(around(advance(block, 32), two_bit_byte(i)), around(block, i % 32), scales);
}
Codes q3_k(Chunk h, uint i) {
    uint scale = h.c.y >> i / 128 * 4 & 15 | (h.c.z >> i / 64 * 2 & 3) << 4;
    return centred(two_bits(within(h.a, h.c.w), i) | fields(within(h.b, h.c.w), i / 32, 1) << 2, 4.0, f16(h.c.x) * (float(scale) - 32.0));
}

Chunk q6_k(Address block, uint i) {
    uvec4 scales = uvec4(half_at(advance(block, 208)), byte_at(advance(block, 192 + i / 16)), 0, low_bits(block));
    return Chunk(around(block, i / 128 * 64 | i % 64), around(block, 128 | two_bit_byte(i)), scales);
}
Codes q6_k(Chunk h, uint i) {
    uvec2 bytes = fields(within(h.a, h.c.w), i % 128 / 64 * 4, 4) | two_bits(within(h.b, h.c.w), i) << 4;
    return centred(bytes, 32.0, f16(h.c.x) * float(bitfieldExtract(int(h.c.y), 0, 8)));
}
