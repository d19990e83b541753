// Q8_0: a scale, and a signed byte for each value.

Chunk q8_0(Address block, uint i) { return window(block, i & 16, uvec2(half_at(block))); }
Codes q8_0(Chunk h, uint i) { return from_signed(window(h, i), f16(h.c.x)); }
