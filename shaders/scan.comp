// CumSum, or with TOTALS only the sum of each part of a row. LANES threads share a part, a vector each in every round.

#include "lib/lanes.glsl"

uint bits_of(float value) { return floatBitsToUint(value); }
uint bits_of(int value) { return uint(value); }
void from_bits(uint bits, out float value) { value = uintBitsToFloat(bits); }
void from_bits(uint bits, out int value) { value = int(bits); }

// The value of the lane whose number differs in the bit `distance`.
SCALAR partner(SCALAR value, uint distance) {
#if SUBGROUP_SIZE > 1
    if (distance < SUBGROUP_SIZE) return subgroupShuffleXor(value, distance);
#endif
#if LANES > SUBGROUP_SIZE
    barrier();
    lane_values[thread_index()] = bits_of(value);
    barrier();
    from_bits(lane_values[thread_index() ^ distance], value);
#endif
    return value;
}

// The sum over the earlier lanes. `total` becomes the sum over them all. Nothing is subtracted, so an infinity stays in its place.
SCALAR sum_before(inout SCALAR total) {
    SCALAR before = SCALAR(0);
    [[unroll]] for (uint distance = 1; distance < LANES; distance *= 2) {
        SCALAR other = partner(total, distance);
        if ((lane() & distance) != 0) before += other;
        total += other;
    }
    return before;
}

void main() {
    if (is_spare()) return;
    uint item = workgroup() * (THREADS / LANES) + thread_index() / LANES, part = min(item, ITEMS - 1);
    uint row = take(part, ROWS);
    SCALAR carried[1] = SCALAR[](SCALAR(0));
#ifdef HAS_STARTS
    load_start(uvec3(0, row, part), carried);
#endif
    for (uint round = 0; round < ROUNDS; round++) {
        uint place = ((part * ROUNDS + round) * LANES + lane()) * WIDTH;
        uvec3 at = uvec3(0, row, IS_REVERSED != 0 ? LENGTH - WIDTH - place : place);
        SCALAR values[WIDTH], total = SCALAR(0);
        EACH(i, WIDTH) values[i] = SCALAR(0);
        if (place < LENGTH) load_x(at, values);
        EACH(i, WIDTH) {
            uint own = IS_REVERSED != 0 ? WIDTH - 1 - i : i;
            SCALAR earlier = total;
            total += values[own];
            values[own] = IS_EXCLUSIVE != 0 ? earlier : total;
        }
        SCALAR start = carried[0] + sum_before(total);
        carried[0] += total;
#ifndef TOTALS
        EACH(i, WIDTH) values[i] += start;
        if (place < LENGTH && item < ITEMS) finish(at, values);
#endif
    }
#ifdef TOTALS
    if (lane() == 0 && item < ITEMS) store_total(uvec3(0, row, part), carried);
#endif
}
