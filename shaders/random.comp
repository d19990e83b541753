// Random numbers from SplitMix64, as docs/format.md defines it. Each run has 2^32 places of the sequence to itself.
// Expects: IS_NORMAL, OUT_WIDTH, SEED_HIGH, SEED_LOW

uint64_t mixed(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ul;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebul;
    return bits ^ bits >> 31;
}

// Box-Muller. Near 1 the fraction is taken from the other end, where f32 still has all its bits.
float normal(uvec2 bits) {
    const float UNIT = 1.0 / 4294967296.0;
    float logarithm = bits.y < 0x80000000u ? log((float(bits.y) + 0.5) * UNIT) : log_one_plus(-(float(~bits.y) + 0.5) * UNIT);
    return sqrt(-2.0 * logarithm) * rotation(bits.x).x;
}

void main() {
    uint item;
    if (!next_item(item)) return;
    int count[1];
    load_count(uvec3(0), count);
    uint64_t start = mixed(packUint2x32(uvec2(SEED_LOW, SEED_HIGH)));
    float values[OUT_WIDTH];
    EACH(i, OUT_WIDTH) {
        uint64_t place = packUint2x32(uvec2(item * OUT_WIDTH + i + 1, count[0]));
        uvec2 bits = unpackUint2x32(mixed(start + place * 0x9e3779b97f4a7c15ul));
        values[i] = IS_NORMAL != 0 ? normal(bits) : float(bits.y >> 8) / 16777216.0;
    }
    finish(uvec3(0, 0, item * OUT_WIDTH), values);
}
