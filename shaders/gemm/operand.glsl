// What every tier does with the chunks that an operand's loader supplies.
// Expects: HAS_K_TAIL, K, SIDE_FIRST_ROW, SIDE_HAS_CODES, SIDE_IS_K_MAJOR, SIDE_IS_RAW, SIDE_IS_TAIL

// A tail of a GEMM counts its rows from 0, and its loader knows nothing of that.
#if SIDE_IS_TAIL
#define SIDE_in_whole(at) ((at) + uvec3(0, SIDE_FIRST_ROW, 0))
#else
#define SIDE_in_whole(at) (at)
#endif

// A chunk that starts past K repeats the last, which costs no branch. None of it is valid.
Chunk SIDE_fetch_within(uvec3 at) {
    if (HAS_K_TAIL != 0) at.z = min(at.z, SIDE_IS_K_MAJOR != 0 ? (K - 1) & ~7u : K - 1);
    return SIDE_fetch(SIDE_in_whole(at));
}

// How many of a chunk's elements lie within K: eight or more if all do.
uint SIDE_valid(uvec3 at) { return HAS_K_TAIL == 0 ? 8 : SIDE_IS_K_MAJOR != 0 ? K - min(at.z, K) : at.z < K ? 8 : 0; }

#if HAS_MATRICES
// A chunk as pairs of the matrices' type.
uvec4 SIDE_pairs(Chunk fetched, uvec3 at) {
    uvec4 pairs = fetched.a;
#if SIDE_HAS_CODES
    pairs = pack_codes(SIDE_CODES(fetched, SIDE_within_block(SIDE_in_whole(at))));
#elif !SIDE_IS_RAW
    float v[8];
    SIDE_values(fetched, SIDE_in_whole(at), v);
    EACH(i, 4) pairs[i] = pack_operands(v[2 * i], v[2 * i + 1]);
#endif
    return pairs;
}

// Those pairs, with zeros past K.
uvec4 SIDE_trimmed(uvec4 pairs, uvec3 at) {
    EACH(i, 4) pairs[i] &= 2 * i + 1 < SIDE_valid(at) ? ~0u : 2 * i < SIDE_valid(at) ? 0xffffu : 0u;
    return pairs;
}
#endif
