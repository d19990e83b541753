// Reading the fields of blocks that lie as in a file: one after another, at whatever addresses that comes to.
//
// quant/in_planes.glsl has the same functions for a repacked tensor, and a decoder is included after each that is read.
// A branch between the two would be as fast, but makes loops so long that NVIDIA's compiler no longer unrolls them.

#define Tensor Address
#define Block Address
#define Fetched Chunk

Block block_at(Tensor tensor, uint index, uint bytes) { return advance(tensor, index * bytes); }
Address address_of(Block block, Field field, uint offset) { return advance(block, field.start + offset); }

// These take an `offset` that is a multiple of their size. The block's own address is only even.
uint half_in(Block block, Field field, uint offset) { return half_at(address_of(block, field, offset)); }
uint word_in(Block block, Field field, uint offset) { return half_in(block, field, offset) | half_in(block, field, offset + 2) << 16; }
uvec2 uvec2_in(Block block, Field field, uint offset) { return uvec2(word_in(block, field, offset), word_in(block, field, offset + 4)); }

// Sixteen bytes, in the two aligned vectors around them, and the caller's `extra`. Starting from the byte before, the
// second vector never lies wholly past them.
Chunk sixteen_in(Block block, Field field, uint offset, uvec2 extra) {
    Address before = advance(block, field.start - 1), first = advance(align_down(before, 16), offset);
    return Chunk(uvec4_at(first), uvec4_at(advance(first, 16)), uvec4(extra, low_bits(before), 0));
}

// The eight of those that hold byte i.
uvec2 eight_of(Fetched sixteen, uint i) {
    uint before = sixteen.c.z, shift = 8 * (1 + before % 4);
    uvec4 low = (before & 8) != 0 ? uvec4(sixteen.a.zw, sixteen.b.xy) : sixteen.a;
    uvec4 four = (i & 8) != 0 ? uvec4(low.zw, eight_of(sixteen.b, before)) : low;
    uvec3 three = (before & 4) != 0 ? four.yzw : four.xyz;
    return uvec2(funnel_shift(three.xy, shift), funnel_shift(three.yz, shift));
}

// The aligned words around the bytes that hold the eight values from i on. They start `misalignment` bytes early.
uvec4 fetch_bits(Block block, Bits bits, uint i) {
    Address first = advance(align_down(block, 8), bits.field.start + (i / (bits.run * 8 / bits.width) * bits.run | i % bits.run));
    return uvec4(uvec2_at(first), uvec2_at(advance(first, 8)));
}
uint misalignment(Block block) { return low_bits(block) % 8; }

// Those values, from the `words` of `h`.
uvec2 bits_in(Fetched h, uvec4 words, uint early, Bits bits, uint i) {
    uvec3 three = early >= 4 ? words.yzw : words.xyz;
    uvec2 bytes = uvec2(funnel_shift(three.xy, early % 4 * 8), funnel_shift(three.yz, early % 4 * 8));
    return bits_of_bytes(bytes, i / bits.run * bits.width % 8, bits.width);
}
