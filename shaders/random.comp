// Random numbers from SplitMix64, as docs/format.md defines it. Each run has 2^32 places of the sequence to itself.
// Expects: IS_NORMAL, OUT_WIDTH, SEED_HIGH, SEED_LOW

#include "lib/int64.glsl"

const Int64 GOLDEN_RATIO = Int64(uvec2(0x7f4a7c15u, 0x9e3779b9u));

Int64 mixed(Int64 bits) {
    bits = multiply(bit_xor(bits, shifted_down(bits, 30)), Int64(uvec2(0x1ce4e5b9u, 0xbf58476du)));
    bits = multiply(bit_xor(bits, shifted_down(bits, 27)), Int64(uvec2(0x133111ebu, 0x94d049bbu)));
    return bit_xor(bits, shifted_down(bits, 31));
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
    Int64 place = Int64(uvec2(item * OUT_WIDTH, count[0]));
    Int64 counter = add(mixed(Int64(uvec2(SEED_LOW, SEED_HIGH))), multiply(place, GOLDEN_RATIO));
    float values[OUT_WIDTH];
    EACH(i, OUT_WIDTH) {
        counter = add(counter, GOLDEN_RATIO);
        uvec2 bits = mixed(counter).words;
        values[i] = IS_NORMAL != 0 ? normal(bits) : float(bits.y >> 8) / 16777216.0;
    }
    finish(uvec3(0, 0, item * OUT_WIDTH), values);
}
