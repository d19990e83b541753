// The functions of quant/in_blocks.glsl for a repacked tensor, which quant/repack.comp makes. It has a plane for each field,
// with that field of all its blocks, so that every load is aligned. In a plane of `Bits`, each 32 values fill `width`
// words of their own: first the lowest bits of each byte, and then the next.
//
// Kernels decode several chunks from one fetch here. So it must bring an aligned 32 values, or 16 if each is a whole byte.

// A tensor from block `first` on. Each plane has room for `count` blocks.
struct Planes {
    Address start;
    uint count, first;
};

struct ChunkOfPlanes {
    uvec4 a, b, c;
};

#undef Tensor
#undef Block
#undef Fetched
#define Tensor Planes
#define Block Planes
#define Fetched ChunkOfPlanes

Block block_at(Tensor tensor, uint index, uint bytes) { return Planes(tensor.start, tensor.count, tensor.first + index); }
Address address_of(Block block, Field field, uint offset) {
    return advance(block.start, block.count * field.start + offset + block.first * (field.end - field.start));
}

uint half_in(Block block, Field field, uint offset) { return half_at(address_of(block, field, offset)); }
uint word_in(Block block, Field field, uint offset) { return word_at(address_of(block, field, offset)); }
uvec2 uvec2_in(Block block, Field field, uint offset) { return uvec2_at(address_of(block, field, offset)); }

Chunk sixteen_in(Block block, Field field, uint offset, uvec2 extra) {
    return Chunk(uvec4_at(address_of(block, field, offset)), uvec4(0), uvec4(extra, 0, 0));
}
uvec2 eight_of(Fetched sixteen, uint i) { return eight_of(sixteen.a, i); }

uvec4 fetch_bits(Block block, Bits bits, uint i) {
    Address words = address_of(block, bits.field, i / 32 * 4 * bits.width);
    return bits.width == 4 ? uvec4_at(words) : bits.width == 2 ? uvec2_at(words).xyxy : uvec4(word_at(words));
}
uint misalignment(Block block) { return 0; }

uvec2 bits_in(Fetched h, uvec4 words, uint early, Bits bits, uint i) {
    uvec2 bytes = bits.width == 1 ? words.xy >> uvec2(0, 1) : eight_of(words, i);
    return bits_of_bytes(bytes, (i & (bits.width == 4 ? 16 : 24)) / 4, bits.width);
}
