// IQ4_NL and IQ4_XS, whose nibbles pick from an uneven grid.

#ifndef IQ4_GLSL
#define IQ4_GLSL
#if EXACT_F16
// A quartic lies within 0.45 of every point of the grid, even as f16 works it out, and two codes go through it at once.
// They are read as subnormals, `unit` apart. The last sum is a subnormal too, so it rounds to the integer point + 128.
uint two_on_grid(uint codes, float unit) {
    precise f16vec2 t = fma(unpackFloat2x16(codes), f16vec2(32768.0 / unit), f16vec2(-6.0 / 512.0));
    precise f16vec2 sum = fma(t, f16vec2(0.0013885498046875 * 4096.0), f16vec2(0.07147216796875 * 8.0));
    sum = fma(sum, t, f16vec2(-0.4677734375 / 64.0));
    sum = fma(sum, t, f16vec2(12.359375 / 32768.0));
    sum = fma(sum, t, unpackFloat2x16(0x00010001u * (128 - 22)));
    return packFloat2x16(sum);
}

// Of the nibbles from bit `shift` of each byte.
uint four_on_grid(uint bytes, uint shift) {
    uint mask = 0x000f000f << shift;
    float unit = shift == 0 ? 1.0 : 16.0;
    return (two_on_grid(bytes & mask, unit) + 256 * two_on_grid(bytes >> 8 & mask, unit)) ^ 0x80808080;
}
#else
uint four_on_grid(uint codes, uint shift) {
    uint bytes = 0;
    EACH(i, 4) {
        uint code = codes >> 8 * i + shift;
        uvec2 eight = (code & 8) != 0 ? uvec2(0x26190d01, 0x71594535) : uvec2(0xbfad9881, 0xf6eaddcf);
        bytes |= (((code & 4) != 0 ? eight.y : eight.x) >> 8 * (code & 3) & 255) << 8 * i;
    }
    return bytes;
}
#endif

Codes on_grid(Fetched h, uint i, float scale) {
    uvec2 bytes = eight_of(h, i);
    return from_signed(uvec2(four_on_grid(bytes.x, (i & 16) / 4), four_on_grid(bytes.y, (i & 16) / 4)), scale);
}
#endif

Chunk iq4_nl(Block block, uint i) { return sixteen_in(block, Field(2, 18), 0, uvec2(f16_scale(block))); }
Codes iq4_nl(Fetched h, uint i) { return on_grid(h, i, f16(h.c.x)); }

Chunk iq4_xs(Block block, uint i) { return sixteen_in(block, Field(8, 136), i / 32 * 16, uvec2_in(block, Field(0, 8), 0)); }
Codes iq4_xs(Fetched h, uint i) {
    uint scale = h.c.y >> i / 32 * 4 & 15 | (h.c.x >> 16 + i / 32 * 2 & 3) << 4;
    return on_grid(h, i, f16(h.c.x) * (float(scale) - 32.0));
}
