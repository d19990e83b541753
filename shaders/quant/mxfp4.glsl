// MXFP4: a byte for a power of two, and then 32 floats of four bits.

Chunk mxfp4(Block block, uint i) { return sixteen_in(block, Field(1, 17), 0, uvec2(byte_at(address_of(block, Field(0, 1), 0)))); }

// Counted in halves, the magnitudes are 0, 1, 2, 3, 4, 6, 8 and 12. Those fit a nibble, so all eight are worked out in one word.
Codes mxfp4(Fetched h, uint i) {
    const uint ONES = 0x11111111u;
    uvec2 apart = nibbles(h, i);
    uint codes = apart.x + 16 * apart.y, low = codes & 7 * ONES;
    uint halves = low + (low & (low >> 2 & ONES) * 3) + (low + ONES >> 2 & 2 * ONES), is_negative = (codes >> 3 & ONES) * 15;
    uvec2 both = uvec2(halves, halves >> 4) & 0x0f0f0f0f, negative = both & uvec2(is_negative, is_negative >> 4);
    float scale = uintBitsToFloat(h.c.x < 2 ? 0x00200000u << h.c.x : h.c.x - 1 << 23);
    return centred(0x10101010 + both - 2 * negative, 16.0, scale);
}
