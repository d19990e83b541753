// The loader of an operand that lies in memory, quantised or not.
//
// Every loader gives two functions for the chunk of eight elements that starts at (batch, row, k).
// `fetch` starts its loads, and `values` turns what they brought into numbers.
// The start is always in range and a multiple of eight. Whatever overhangs is ignored.
// Expects: SIDE, SIDE_ALONG, SIDE_BLOCK, SIDE_IS_ALIGNED, SIDE_IS_REDIRECTED, SIDE_VALUE

// A kernel may take the chunk from another batch or row.
#if !SIDE_IS_REDIRECTED
#define SIDE_SOURCE(at) (at)
#endif

#if SIDE_IS_ALIGNED
// Lines are whole blocks, so the place within a block follows from one coordinate. Saying so lets
// the compiler take what a decoder works out from it out of the loop.
uint SIDE_within_block(uvec3 at) { return at[SIDE_ALONG] % SIDE_BLOCK; }

Chunk SIDE_fetch_at(uvec3 at) {
#if SIDE_BLOCK == 1
    return SIDE_FETCH(SIDE_address, SIDE_offset(at));
#else
    uvec3 line = at, along = uvec3(0);
    line[SIDE_ALONG] = 0;
    along[SIDE_ALONG] = at[SIDE_ALONG] & ~uint(SIDE_BLOCK - 1);
    return SIDE_FETCH(SIDE_address, SIDE_offset(line) / SIDE_BLOCK + SIDE_offset(along) / SIDE_BLOCK, SIDE_within_block(at));
#endif
}

Chunk SIDE_fetch(uvec3 at) { return SIDE_fetch_at(SIDE_SOURCE(at)); }
void SIDE_values(Chunk fetched, uvec3 at, out float values[8]) { SIDE_DECODE(fetched, SIDE_within_block(at), values); }
#else
Chunk SIDE_fetch(uvec3 at) {
    SIDE_VALUE values[8];
    SIDE(SIDE_SOURCE(at), values);
    return as_chunk(values);
}
void SIDE_values(Chunk fetched, uvec3 at, out SIDE_VALUE values[8]) { from_chunk(fetched, values); }
#endif
