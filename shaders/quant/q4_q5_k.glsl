// Q4_K and Q5_K, which have a small scale and minimum for each group of 32 values.

#ifndef Q4_Q5_K_GLSL
#define Q4_Q5_K_GLSL
const Field K_SCALES = Field(0, 16);
const Bits Q4_K_NIBBLES = Bits(Field(16, 144), 4, 32), Q5_K_FIFTH_BITS = Bits(Field(16, 48), 1, 32), Q5_K_NIBBLES = Bits(Field(48, 176), 4, 32);

// Each group's 6-bit scale and minimum follow the block's two f16s.
Codes with_group_scale(uvec2 bytes, uvec4 scales, uint i) {
    uvec3 packed = scales.yzw >> i / 32 % 4 * 8;
    uvec2 small = mix(uvec2(packed.z, packed.z >> 4) & 15 | packed.xy >> 2 & 48, packed.xy & 63, bvec2(i < 128));
    vec2 group = unpack_f16(scales.x) * vec2(small);
    return raised(bytes, group.x, -group.y);
}
#endif

Chunk q4_k(Block block, uint i) { return Chunk(fetch_bits(block, Q4_K_NIBBLES, i), uvec4_at(address_of(block, K_SCALES, 0)), uvec4(0)); }
Codes q4_k(Fetched h, uint i) { return with_group_scale(bits_in(h, h.a, 0, Q4_K_NIBBLES, i), h.b, i & 224); }

Chunk q5_k(Block block, uint i) {
    return Chunk(fetch_bits(block, Q5_K_NIBBLES, i), uvec4_at(address_of(block, K_SCALES, 0)), fetch_bits(block, Q5_K_FIFTH_BITS, i));
}
Codes q5_k(Fetched h, uint i) {
    uvec2 bytes = bits_in(h, h.a, 0, Q5_K_NIBBLES, i) | bits_in(h, h.c, 0, Q5_K_FIFTH_BITS, i) << 4;
    return with_group_scale(bytes, h.b, i & 224);
}
