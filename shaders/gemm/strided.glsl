// The loader of an operand that lies in memory, quantised or not.
//
// Every loader gives two functions for the chunk of eight elements that starts at (batch, row, k).
// `fetch` starts its loads, and `values` turns what they brought into floats; NOTHING must give
// zeros. The start is always in range and a multiple of eight. Whatever overhangs is ignored.

#if SIDE_IS_ALIGNED
Held SIDE_fetch(uvec3 at) { return SIDE_FETCH(SIDE_address, SIDE_offset(at)); }
void SIDE_values(Held held, uvec3 at, out float values[8]) { SIDE_DECODE(held, SIDE_offset(at), values); }
#else
Held SIDE_fetch(uvec3 at) {
    float values[8];
    SIDE(at, values);
    return hold(values);
}
void SIDE_values(Held held, uvec3 at, out float values[8]) { decode_f32(held, 0, values); }
#endif
