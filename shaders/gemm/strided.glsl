// The loader of an operand that lies in memory, quantised or not.
//
// Every loader gives two functions for the chunk of eight elements that starts at (batch, row, k).
// `fetch` starts its loads, and `values` turns what they brought into floats.
// The start is always in range and a multiple of eight. Whatever overhangs is ignored.

#if SIDE_IS_ALIGNED
// Lines are whole blocks, so the place within a block follows from one coordinate. Saying so lets
// the compiler take what a decoder works out from it out of the loop.
uint SIDE_within_block(uvec3 at) { return at[SIDE_ALONG] % SIDE_BLOCK; }

Chunk SIDE_fetch(uvec3 at) {
    if (SIDE_BLOCK == 1) return SIDE_FETCH(SIDE_address, SIDE_offset(at));
    uvec3 line = at, along = uvec3(0);
    line[SIDE_ALONG] = 0;
    along[SIDE_ALONG] = at[SIDE_ALONG] & ~uint(SIDE_BLOCK - 1);
    uint bytes = SIDE_offset(line) / SIDE_BLOCK * SIDE_BLOCK_BYTES + SIDE_offset(along) / SIDE_BLOCK * SIDE_BLOCK_BYTES;
    return SIDE_FETCH(SIDE_address + bytes, SIDE_within_block(at));
}

void SIDE_values(Chunk fetched, uvec3 at, out float values[8]) { SIDE_DECODE(fetched, SIDE_within_block(at), values); }
#else
Chunk SIDE_fetch(uvec3 at) {
    float values[8];
    SIDE(at, values);
    return as_chunk(values);
}
void SIDE_values(Chunk fetched, uvec3 at, out float values[8]) { decode_f32(fetched, 0, values); }
#endif
