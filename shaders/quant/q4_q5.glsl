// Q4_0, Q4_1, Q4_F32, Q5_0 and Q5_1: nibbles with one scale for the block, and perhaps a minimum and fifth bits.

// Each bit of `bits` as the fifth bit of a byte.
uvec2 fifth_bits(uint bits) { return bits_as_bytes(bits) << 4; }

Chunk q4_0(Address block, uint i) { return window(block, 0, uvec2(half_at(block))); }
Codes q4_0(Chunk h, uint i) { return centred(nibbles(window(h, i), i), 8.0, f16(h.c.x)); }

Chunk q4_1(Address block, uint i) { return Chunk(words_at(advance(block, 4 + i % 16)), uvec4(word_at(block)), uvec4(0)); }
Codes q4_1(Chunk h, uint i) { return raised(nibbles(h.a.xy, i), f16(h.b.x), unpack_f16(h.b.x).y); }

Chunk q4_f32(Address block, uint i) { return Chunk(uvec4(uvec2_at(advance(block, 8 + i % 16)), uvec2_at(block)), uvec4(0), uvec4(0)); }
Codes q4_f32(Chunk h, uint i) { return raised(nibbles(h.a.xy, i), uintBitsToFloat(h.a.z & ~15u), uintBitsToFloat(h.a.w)); }

Chunk q5_0(Address block, uint i) { return window(advance(block, 4), 0, uvec2(half_at(block), half_at(advance(block, 2 + (i & 16) / 8)))); }
Codes q5_0(Chunk h, uint i) { return centred(nibbles(window(h, i), i) | fifth_bits(h.c.y >> (i & 8)), 16.0, f16(h.c.x)); }

Chunk q5_1(Address block, uint i) { return Chunk(uvec4(uvec2_at(advance(block, 8 + i % 16)), uvec2_at(block)), uvec4(0), uvec4(0)); }
Codes q5_1(Chunk h, uint i) { return raised(nibbles(h.a.xy, i) | fifth_bits(h.a.w >> i), f16(h.a.z), unpack_f16(h.a.z).y); }
