// IQ4_NL and IQ4_XS, whose nibbles pick from an uneven grid.

// The grid, plus 128.
uvec2 on_grid(uvec2 codes) {
    uvec2 bytes = uvec2(0);
    EACH(i, 8) {
        uint code = codes[i / 4] >> 8 * (i % 4);
        uvec2 eight = (code & 8) != 0 ? uvec2(0xa6998d81, 0xf1d9c5b5) : uvec2(0x3f2d1801, 0x766a5d4f);
        bytes[i / 4] |= (((code & 4) != 0 ? eight.y : eight.x) >> 8 * (code & 3) & 255) << 8 * (i % 4);
    }
    return bytes;
}

Chunk iq4_nl(Address block, uint i) { return window(block, 0, uvec2(half_at(block))); }
Codes iq4_nl(Chunk h, uint i) { return centred(on_grid(nibbles(window(h, i), i)), 128.0, f16(h.c.x)); }

Chunk iq4_xs(Address block, uint i) { return Chunk(uvec4(uvec2_at(advance(block, 8 + i / 32 * 16 + i % 16)), uvec2_at(block)), uvec4(0), uvec4(0)); }
Codes iq4_xs(Chunk h, uint i) {
    uint scale = h.a.w >> i / 32 * 4 & 15 | (h.a.z >> 16 + i / 32 * 2 & 3) << 4;
    return centred(on_grid(nibbles(h.a.xy, i % 32)), 128.0, f16(h.a.z) * (float(scale) - 32.0));
}
