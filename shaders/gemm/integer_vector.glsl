// The vector of gemm/matvec_dots.comp as integers. The workgroup converts it once, a chunk for each thread in each pass,
// and hands each 32 values to the threads that multiply by them.
// Expects: K, PASSES, SPAN

// A group of SPAN chunks shares a scale of the matrix.
const uint SCALES = 4 / SPAN;

// Value i is `unit` · (256 · high byte i + low byte i), and both bytes are signed. A chunk has its low bytes first.
struct Integers {
    uvec4 chunks[4];
    int totals[SCALES];
    float unit;
};

// The padding keeps a quad's chunks in different banks.
const uint PASS_BLOCKS = THREADS / 4;
shared uvec4 staged_chunks[4][PASS_BLOCKS + 2];
shared int staged_totals[SCALES][PASS_BLOCKS];
shared float staged_units[PASS_BLOCKS];

void stage(float x[8]) {
    const float LARGEST = 127.0 * 257.0;
    // Added to this, a value is rounded, and leaves its high byte second and its low byte, plus 128, first.
    const float START = 12582912.0 + 128.0;
    // Compared as bits, a NaN is the largest. It then reaches the results, as an infinity does.
    uint largest = bits_of(1e-30);
    EACH(i, 8) largest = max(largest, bits_of(x[i]) & 0x7fffffff);
    EACH(i, 2) largest = max(largest, subgroupShuffleXor(largest, 1 << i));
    float inverse = LARGEST / uintBitsToFloat(largest);

    uvec4 bytes;
    int total = 0;
    EACH(word, 2) {
        uvec4 bits;
        EACH(i, 4) bits[i] = bits_of(fma(x[4 * word + i], inverse, START));
        uvec2 pairs = bits.xy & 0xffff | bits.zw << 16;
        bytes[word] = (pairs.x & 0x00ff00ff | pairs.y << 8 & 0xff00ff00) ^ 0x80808080;
        bytes[word + 2] = pairs.x >> 8 & 0x00ff00ff | pairs.y & 0xff00ff00;
        total += int(bits.x + bits.y + bits.z + bits.w - 4 * bits_of(START));
    }
    [[unroll]] for (uint distance = 1; distance < SPAN; distance *= 2) total += subgroupShuffleXor(total, distance);

    uint block = thread_index() / 4, chunk = thread_index() % 4;
    staged_chunks[chunk][block] = bytes;
    if (chunk % SPAN == 0) staged_totals[chunk / SPAN][block] = total;
    if (chunk == 0) staged_units[block] = uintBitsToFloat(largest) * (1.0 / LARGEST);
}

// The 32 values of vector `batch` that are its block number `own`. Past K they are zeros.
Integers load_integers(uint batch, uint own) {
    Integers integers;
    squares[0] = 0.0;
    [[dont_unroll]] for (uint pass = 0; pass < PASSES; pass++) {
        uint k = 8 * (pass * THREADS + thread_index());
        float x[1][8] = {{0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0}};
        if (k < K) {
            load_vector(uvec3(batch, 0, k), x[0]);
            apply_prologue(k, x);
        }
        if (pass > 0) barrier();
        stage(x[0]);
        barrier();
        if (PASSES > 1 && own / PASS_BLOCKS != pass) continue;
        EACH(chunk, 4) integers.chunks[chunk] = staged_chunks[chunk][own % PASS_BLOCKS];
        EACH(group, SCALES) integers.totals[group] = staged_totals[group][own % PASS_BLOCKS];
        integers.unit = staged_units[own % PASS_BLOCKS];
    }
    return integers;
}
