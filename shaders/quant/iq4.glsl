// IQ4_NL and IQ4_XS, whose nibbles pick from an uneven grid.

#ifndef IQ4_GLSL
#define IQ4_GLSL
#if EXACT_F16
// A quartic lies within 0.45 of every point of the grid, even as f16 works it out, and two codes go through it at once.
// From 1024 on the last place of an f16 is 1, so the last sum rounds, and leaves each result in its low byte.
uint two_on_grid(uint codes) {
    precise f16vec2 t = unpackFloat2x16(codes & 0x00ff00ff | 0x64006400) - 1030.0hf;
    precise f16vec2 sum = fma(t, f16vec2(0.0013885498046875), f16vec2(0.07147216796875));
    sum = fma(sum, t, f16vec2(-0.4677734375));
    sum = fma(sum, t, f16vec2(12.359375));
    sum = fma(sum, t, f16vec2(1280.0 - 22.0));
    return packFloat2x16(sum);
}

uint four_on_grid(uint codes) { return two_on_grid(codes) & 0x00ff00ff | two_on_grid(codes >> 8) << 8 & 0xff00ff00; }
#else
uint four_on_grid(uint codes) {
    uint bytes = 0;
    EACH(i, 4) {
        uint code = codes >> 8 * i;
        uvec2 eight = (code & 8) != 0 ? uvec2(0x26190d01, 0x71594535) : uvec2(0xbfad9881, 0xf6eaddcf);
        bytes |= (((code & 4) != 0 ? eight.y : eight.x) >> 8 * (code & 3) & 255) << 8 * i;
    }
    return bytes;
}
#endif

Codes on_grid(uvec2 codes, float scale) { return from_signed(uvec2(four_on_grid(codes.x), four_on_grid(codes.y)), scale); }
#endif

Chunk iq4_nl(Block block, uint i) { return sixteen_in(block, Field(2, 18), 0, uvec2(f16_scale(block))); }
Codes iq4_nl(Fetched h, uint i) { return on_grid(nibbles(h, i), f16(h.c.x)); }

Chunk iq4_xs(Block block, uint i) { return sixteen_in(block, Field(8, 136), i / 32 * 16, uvec2_in(block, Field(0, 8), 0)); }
Codes iq4_xs(Fetched h, uint i) {
    uint scale = h.c.y >> i / 32 * 4 & 15 | (h.c.x >> 16 + i / 32 * 2 & 3) << 4;
    return on_grid(nibbles(h, i), f16(h.c.x) * (float(scale) - 32.0));
}
