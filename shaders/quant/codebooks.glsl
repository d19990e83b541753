// The IQ1 to IQ3 types, whose codes pick points of four or eight values from a codebook. Their blocks are only even.
//
// A kernel has only the codebooks of the types that it reads.
// Expects: HAS_IQ1, HAS_IQ2_S, HAS_IQ2_XS, HAS_IQ2_XXS, HAS_IQ3_S, HAS_IQ3_XXS
// Expects: IQ1_POINTS, IQ2_S_POINTS, IQ2_XS_POINTS, IQ2_XXS_POINTS, IQ3_S_POINTS, IQ3_XXS_POINTS

// Byte `n` of those from `offset` on, and the word there. A byte comes with its neighbour, which another chunk wants.
uint pair_at(Address block, uint offset, uint n) { return half_at(advance(block, offset + n / 2 * 2)); }
uint byte_of(uint pair, uint n) { return pair >> n % 2 * 8 & 255; }
uvec2 halves_at(Address block, uint offset) { return uvec2(half_at(advance(block, offset)), half_at(advance(block, offset + 2))); }

// The `magnitudes`, of which each whose bit is set in `signs` is negative. All are under `zero`.
Codes with_signs(uvec2 magnitudes, uint signs, uint zero, float scale) {
    uvec2 negative = bits_as_bytes(signs) * 255;
    return centred(zero * 0x01010101u + magnitudes - 2 * (magnitudes & negative), float(zero), scale);
}

// Seven signs are stored, and the eighth makes the count of negative values even.
uint eight_signs(uint bits) { return bits & 127 | (bitCount(bits & 127) & 1) << 7; }

// A word for 32 values has seven signs for each eight of them, and then four bits of scale.
Codes with_word_of_signs(uvec2 magnitudes, uvec2 halves, uint i, float scale) {
    uint word = halves.x | halves.y << 16;
    return with_signs(magnitudes, eight_signs(word >> i / 8 % 4 * 7), 64, scale * (0.5 + float(word >> 28)));
}

#if HAS_IQ1
// `code` has 11 bits. All eight values are then moved by an eighth.
Codes shifted_point(uint code, bool is_lowered, uint small_scale, float scale) {
    uvec2 eighths = IQ1_POINTS[code] + (is_lowered ? -0x01010101u : 0x01010101u);
    return centred(eighths, 16.0, scale * float(2 * (small_scale & 7) + 1) * 0.125);
}

Chunk iq1_s(Address block, uint i) {
    return Chunk(uvec4(half_at(block), pair_at(block, 2, i / 8), half_at(advance(block, 34 + i / 32 * 2)), 0), uvec4(0), uvec4(0));
}
Codes iq1_s(Chunk h, uint i) {
    return shifted_point(byte_of(h.a.y, i / 8) | (h.a.z >> i / 8 % 4 * 3 & 7) << 8, h.a.z >= 0x8000, h.a.z >> 12, f16(h.a.x));
}

Chunk iq1_m(Address block, uint i) {
    return Chunk(uvec4(uvec2_at(advance(block, 48)), word_at(advance(block, i / 32 * 4)), pair_at(block, 32, i / 16)), uvec4(0), uvec4(0));
}
// The block's f16 is spread over the upper nibbles of its four halves of small scales.
Codes iq1_m(Chunk h, uint i) {
    uvec2 nibble_pairs = h.a.xy >> 12 & 15 | h.a.xy >> 24 & 0xf0;
    uint upper = h.a.w >> i / 8 % 4 * 4, small_scale = (i < 128 ? h.a.x : h.a.y) >> i / 64 % 2 * 16 + i / 16 % 4 * 3;
    uint code = h.a.z >> i / 8 % 4 * 8 & 255 | (upper & 7) << 8;
    return shifted_point(code, (upper & 8) != 0, small_scale, f16(nibble_pairs.x | nibble_pairs.y << 8));
}
#endif

#if HAS_IQ2_XXS
Chunk iq2_xxs(Address block, uint i) {
    return Chunk(uvec4(halves_at(block, 6 + i / 32 * 8), pair_at(block, 2 + i / 32 * 8, i / 8 % 4), half_at(block)), uvec4(0), uvec4(0));
}
Codes iq2_xxs(Chunk h, uint i) { return with_word_of_signs(IQ2_XXS_POINTS[byte_of(h.a.z, i / 8)], h.a.xy, i, 0.25 * f16(h.a.w)); }
#endif

// IQ2_XS and IQ2_S have four bits of scale for each 16 values.
float scale_of_16(uint block_scale, uint pair, uint i) { return 0.25 * f16(block_scale) * (0.5 + float(pair >> i / 16 % 4 * 4 & 15)); }

#if HAS_IQ2_XS
Chunk iq2_xs(Address block, uint i) {
    return Chunk(uvec4(half_at(block), half_at(advance(block, 2 + i / 8 * 2)), pair_at(block, 66, i / 32), 0), uvec4(0), uvec4(0));
}
Codes iq2_xs(Chunk h, uint i) { return with_signs(IQ2_XS_POINTS[h.a.y & 511], eight_signs(h.a.y >> 9), 64, scale_of_16(h.a.x, h.a.z, i)); }
#endif

#if HAS_IQ2_S
Chunk iq2_s(Address block, uint i) {
    uvec4 pairs = uvec4(pair_at(block, 2, i / 8), pair_at(block, 34, i / 8), pair_at(block, 66, i / 32), pair_at(block, 74, i / 32));
    return Chunk(pairs, uvec4(half_at(block)), uvec4(0));
}
Codes iq2_s(Chunk h, uint i) {
    uint code = byte_of(h.a.x, i / 8) | (h.a.z >> i / 8 % 8 * 2 & 3) << 8;
    return with_signs(IQ2_S_POINTS[code], byte_of(h.a.y, i / 8), 64, scale_of_16(h.b.x, h.a.w, i));
}
#endif

#if HAS_IQ3_XXS
Chunk iq3_xxs(Address block, uint i) {
    return Chunk(uvec4(halves_at(block, 66 + i / 32 * 4), pair_at(block, 2, i / 4), half_at(block)), uvec4(0), uvec4(0));
}
Codes iq3_xxs(Chunk h, uint i) {
    return with_word_of_signs(uvec2(IQ3_XXS_POINTS[h.a.z & 255], IQ3_XXS_POINTS[h.a.z >> 8]), h.a.xy, i, 0.5 * f16(h.a.w));
}
#endif

#if HAS_IQ3_S
Chunk iq3_s(Address block, uint i) {
    uvec4 pairs = uvec4(pair_at(block, 2, i / 4), pair_at(block, 66, i / 32), pair_at(block, 74, i / 8), pair_at(block, 106, i / 64));
    return Chunk(pairs, uvec4(half_at(block)), uvec4(0));
}
Codes iq3_s(Chunk h, uint i) {
    uint ninth_bits = h.a.y >> i / 8 % 8 * 2;
    uvec2 magnitudes = uvec2(IQ3_S_POINTS[h.a.x & 255 | (ninth_bits & 1) << 8], IQ3_S_POINTS[h.a.x >> 8 | (ninth_bits & 2) << 7]);
    return with_signs(magnitudes, byte_of(h.a.z, i / 8), 16, f16(h.b.x) * float(1 + 2 * (h.a.w >> i / 32 % 4 * 4 & 15)));
}
#endif
