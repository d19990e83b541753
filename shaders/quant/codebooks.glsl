// The IQ1 to IQ3 types, whose codes pick points of four or eight values from a codebook.
//
// A kernel has only the codebooks of the types that it reads.
// Expects: HAS_IQ1, HAS_IQ2_S, HAS_IQ2_XS, HAS_IQ2_XXS, HAS_IQ3_S, HAS_IQ3_XXS
// Expects: IQ1_POINTS, IQ2_S_POINTS, IQ2_XS_POINTS, IQ2_XXS_POINTS, IQ3_S_POINTS, IQ3_XXS_POINTS

#ifndef CODEBOOKS_GLSL
#define CODEBOOKS_GLSL
// Each type loads all that 32 values need at once. Its small parts stay together as one field, and so in one line of the cache.
Chunk chunk_of(uvec4 a, uint b) { return Chunk(a, uvec4(b), uvec4(0)); }

// Of a byte or a half for each eight of 32 values, that for value i. Other bits follow the half.
uint byte_for(uint word, uint i) { return word >> (i & 16) >> (i & 8) & 255; }
uint half_of(uvec2 words, uint i) { return ((i & 16) != 0 ? words.y : words.x) >> (i & 8) * 2; }

// The `magnitudes`, of which each whose bit is set in `signs` is negative. All are under `zero`, a power of two.
Codes with_signs(uvec2 magnitudes, uint signs, uint zero, float scale) {
    uvec2 is_negative = bits_as_bytes(signs);
    return centred(((zero * 0x01010101u | magnitudes) ^ is_negative * (2 * zero - 1)) + is_negative, float(zero), scale);
}

// Seven signs are stored, and the eighth makes the count of negative values even.
uint eight_signs(uint bits) { return bits & 127 | (bitCount(bits & 127) & 1) << 7; }

// A word for 32 values has seven signs for each eight of them, and then four bits of scale.
Codes with_word_of_signs(uvec2 magnitudes, uint word, uint i, float scale) {
    return with_signs(magnitudes, eight_signs(word >> i / 8 % 4 * 7), 64, scale * (0.5 + float(word >> 28)));
}

// IQ2_XS and IQ2_S have four bits of scale for each 16 values.
float scale_of_16(uint block_scale, uint pair, uint i) { return 0.25 * f16(block_scale) * (0.5 + float(pair >> i / 16 % 4 * 4 & 15)); }

#if HAS_IQ1
// `code` has 11 bits. All eight values are then moved by an eighth.
Codes shifted_point(uint code, bool is_lowered, uint small_scale, float scale) {
    uvec2 eighths = IQ1_POINTS[code] + (is_lowered ? -0x01010101u : 0x01010101u);
    return centred(eighths, 16.0, scale * float(2 * (small_scale & 7) + 1) * 0.125);
}
#endif
#endif

#if HAS_IQ1
Chunk iq1_s(Block block, uint i) {
    const Field ALL = Field(2, 50);
    return chunk_of(uvec4(word_in(block, ALL, i / 32 * 4), half_in(block, ALL, 32 + i / 32 * 2), 0, 0), f16_scale(block));
}
Codes iq1_s(Fetched h, uint i) {
    return shifted_point(byte_for(h.a.x, i) | (h.a.y >> i / 8 % 4 * 3 & 7) << 8, h.a.y >= 0x8000, h.a.y >> 12, f16(h.b.x));
}

Chunk iq1_m(Block block, uint i) {
    const Field ALL = Field(0, 56);
    return chunk_of(uvec4(uvec2_in(block, ALL, 48), word_in(block, ALL, i / 32 * 4), pair_in(block, ALL, 32 + i / 16)), 0);
}
// The block's f16 is spread over the upper nibbles of its four halves of small scales.
Codes iq1_m(Fetched h, uint i) {
    uvec2 nibble_pairs = h.a.xy >> 12 & 15 | h.a.xy >> 24 & 0xf0;
    uint upper = h.a.w >> i / 8 % 4 * 4, small_scale = (i < 128 ? h.a.x : h.a.y) >> i / 64 % 2 * 16 + i / 16 % 4 * 3;
    uint code = byte_for(h.a.z, i) | (upper & 7) << 8;
    return shifted_point(code, (upper & 8) != 0, small_scale, f16(nibble_pairs.x | nibble_pairs.y << 8));
}
#endif

#if HAS_IQ2_XXS
Chunk iq2_xxs(Block block, uint i) { return chunk_of(uvec2_in(block, Field(2, 66), i / 32 * 8).xyxy, f16_scale(block)); }
Codes iq2_xxs(Fetched h, uint i) {
    return with_word_of_signs(IQ2_XXS_POINTS[byte_for(h.a.x, i)], h.a.y, i, 0.25 * f16(h.b.x));
}
#endif

#if HAS_IQ2_XS
Chunk iq2_xs(Block block, uint i) {
    const Field ALL = Field(2, 74);
    return chunk_of(uvec4(uvec2_in(block, ALL, i / 32 * 8), pair_in(block, ALL, 64 + i / 32), 0), f16_scale(block));
}
Codes iq2_xs(Fetched h, uint i) {
    uint code = half_of(h.a.xy, i);
    return with_signs(IQ2_XS_POINTS[code & 511], eight_signs(code >> 9), 64, scale_of_16(h.b.x, h.a.z, i));
}
#endif

#if HAS_IQ2_S
Chunk iq2_s(Block block, uint i) {
    const Field ALL = Field(2, 82);
    uvec2 words = uvec2(word_in(block, ALL, i / 32 * 4), word_in(block, ALL, 32 + i / 32 * 4));
    return chunk_of(uvec4(words, pair_in(block, ALL, 64 + i / 32), pair_in(block, ALL, 72 + i / 32)), f16_scale(block));
}
Codes iq2_s(Fetched h, uint i) {
    uint code = byte_for(h.a.x, i) | (h.a.z >> i / 8 % 8 * 2 & 3) << 8;
    return with_signs(IQ2_S_POINTS[code], byte_for(h.a.y, i), 64, scale_of_16(h.b.x, h.a.w, i));
}
#endif

#if HAS_IQ3_XXS
Chunk iq3_xxs(Block block, uint i) {
    const Field ALL = Field(2, 98);
    return chunk_of(uvec4(uvec2_in(block, ALL, i / 32 * 8), word_in(block, ALL, 64 + i / 32 * 4), 0), f16_scale(block));
}
Codes iq3_xxs(Fetched h, uint i) {
    uint codes = half_of(h.a.xy, i);
    return with_word_of_signs(uvec2(IQ3_XXS_POINTS[codes & 255], IQ3_XXS_POINTS[codes >> 8 & 255]), h.a.z, i, 0.5 * f16(h.b.x));
}
#endif

#if HAS_IQ3_S
Chunk iq3_s(Block block, uint i) {
    const Field ALL = Field(2, 106);
    uvec4 codes = uvec4(uvec2_in(block, ALL, i / 32 * 8), pair_in(block, ALL, 64 + i / 32), word_in(block, ALL, 72 + i / 32 * 4));
    return Chunk(codes, uvec4(f16_scale(block), word_in(block, Field(106, 110), 0), 0, 0), uvec4(0));
}
Codes iq3_s(Fetched h, uint i) {
    uint codes = half_of(h.a.xy, i), ninth_bits = h.a.z >> (i & 48) / 4 >> (i & 8) / 4;
    uvec2 magnitudes = uvec2(IQ3_S_POINTS[codes & 255 | ninth_bits << 8 & 256], IQ3_S_POINTS[codes >> 8 & 255 | ninth_bits << 7 & 256]);
    return with_signs(magnitudes, byte_for(h.a.w, i), 16, f16(h.b.x) * float(1 + 2 * (h.b.y >> i / 32 * 4 & 15)));
}
#endif
