// Q4_0, Q4_1, Q4_F32, Q5_0 and Q5_1: nibbles with one scale for the block, and perhaps a minimum and fifth bits.

Chunk q4_0(Block block, uint i) { return sixteen_in(block, Field(2, 18), 0, uvec2(f16_scale(block))); }
Codes q4_0(Fetched h, uint i) { return centred(nibbles(h, i), 8.0, f16(h.c.x)); }

Chunk q4_1(Block block, uint i) { return sixteen_in(block, Field(4, 20), 0, uvec2(word_in(block, Field(0, 4), 0))); }
Codes q4_1(Fetched h, uint i) { return raised(nibbles(h, i), f16(h.c.x), unpack_f16(h.c.x).y); }

Chunk q4_f32(Block block, uint i) { return sixteen_in(block, Field(8, 24), 0, uvec2_in(block, Field(0, 8), 0)); }
Codes q4_f32(Fetched h, uint i) {
    return raised(nibbles(h, i), uintBitsToFloat(h.c.x & ~15u), uintBitsToFloat(h.c.y));
}

Chunk q5_0(Block block, uint i) { return sixteen_in(block, Field(6, 22), 0, uvec2(f16_scale(block), word_in(block, Field(2, 6), 0))); }
Codes q5_0(Fetched h, uint i) { return centred(nibbles(h, i) | bits_as_bytes(h.c.y >> i) << 4, 16.0, f16(h.c.x)); }

Chunk q5_1(Block block, uint i) { return sixteen_in(block, Field(8, 24), 0, uvec2_in(block, Field(0, 8), 0)); }
Codes q5_1(Fetched h, uint i) {
    return raised(nibbles(h, i) | bits_as_bytes(h.c.y >> i) << 4, f16(h.c.x), unpack_f16(h.c.x).y);
}
