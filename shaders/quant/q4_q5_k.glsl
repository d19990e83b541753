// Q4_K and Q5_K, which have a small scale and minimum for each group of 32 values.

// The four low bits, and each group's 6-bit scale and minimum from the block's first 16 bytes.
Codes scaled_nibbles(uvec2 bytes, uvec4 head, uint i) {
    uvec3 packed = head.yzw >> i / 32 % 4 * 8;
    uvec2 small = mix(uvec2(packed.z, packed.z >> 4) & 15 | packed.xy >> 2 & 48, packed.xy & 63, bvec2(i < 128));
    vec2 group = unpack_f16(head.x) * vec2(small);
    return raised(fields(bytes, i / 32 % 2 * 4, 4), group.x, -group.y);
}

uint nibble_word(uint i) { return (i & 192) / 2 | i & 16; }

Chunk q4_k(Address block, uint i) { return Chunk(uvec4_at(advance(advance(block, nibble_word(i)), 16)), uvec4_at(block), uvec4(0)); }
Codes q4_k(Chunk h, uint i) { return scaled_nibbles(eight_of(h.a, i), h.b, i & 224); }

Chunk q5_k(Address block, uint i) { return Chunk(uvec4_at(advance(advance(block, nibble_word(i)), 48)), uvec4_at(block), uvec4_at(advance(advance(block, i & 16), 16))); }
Codes q5_k(Chunk h, uint i) {
    Codes codes = q4_k(h, i);
    codes.bytes |= fields(eight_of(h.c, i), i / 32, 1) << 4;
    return codes;
}
