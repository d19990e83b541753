// MXFP4: a byte for a power of two, and then 32 floats of four bits. Its blocks lie at any address.

Chunk mxfp4(Address block, uint i) { return window(block, 0, uvec2(byte_at(block))); }

// Counted in halves, the magnitudes are 0, 1, 2, 3, 4, 6, 8 and 12.
Codes mxfp4(Chunk h, uint i) {
    const uint ONES = 0x01010101u;
    uvec2 codes = nibbles(window(h, i, 1), i), low = codes & 7 * ONES;
    uvec2 halves = low + (low & (low >> 2 & ONES) * 3) + (low + ONES >> 2 & 2 * ONES);
    float scale = uintBitsToFloat(h.c.x < 2 ? 0x00200000u << h.c.x : h.c.x - 1 << 23);
    return centred(16 * ONES + halves - 2 * (halves & (codes >> 3 & ONES) * 15), 16.0, scale);
}
