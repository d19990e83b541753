// Q8_0: a scale, and a signed byte for each value.

Chunk q8_0(Block block, uint i) { return sixteen_in(block, Field(2, 34), i & 16, uvec2(f16_scale(block))); }
Codes q8_0(Fetched h, uint i) { return from_signed(eight_of(h, i), f16(h.c.x)); }
