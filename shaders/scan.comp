// CumSum, or with ONLY_TOTALS the sum of each split of a row. LANES threads share a split, a vector each in every round.
// Expects: HAS_STARTS, IS_EXCLUSIVE, IS_REVERSED, LANES, LENGTH, ONLY_TOTALS, ROUNDS, ROWS, SCALAR, WIDTH

#include "lib/prefix.glsl"

void main() {
    if (is_spare()) return;
    uint item = workgroup() * (THREADS / LANES) + thread_index() / LANES, split = min(item, ITEMS - 1);
    uint row = take(split, ROWS);
    SCALAR carried[1] = SCALAR[](NUMBER(SCALAR, 0));
#if HAS_STARTS
    load_start(uvec3(0, row, split), carried);
#endif
    for (uint round = 0; round < ROUNDS; round++) {
        uint place = ((split * ROUNDS + round) * LANES + lane()) * WIDTH;
        uvec3 at = uvec3(0, row, IS_REVERSED != 0 ? LENGTH - WIDTH - place : place);
        SCALAR values[WIDTH], total = NUMBER(SCALAR, 0);
        EACH(i, WIDTH) values[i] = NUMBER(SCALAR, 0);
        if (place < LENGTH) load_x(at, values);
        EACH(i, WIDTH) {
            uint element = IS_REVERSED != 0 ? WIDTH - 1 - i : i;
            SCALAR earlier = total;
            total = add(total, values[element]);
            values[element] = IS_EXCLUSIVE != 0 ? earlier : total;
        }
        SCALAR start = add(carried[0], sum_before(total));
        carried[0] = add(carried[0], total);
#if !ONLY_TOTALS
        EACH(i, WIDTH) values[i] = add(values[i], start);
        if (place < LENGTH && item < ITEMS) finish(at, values);
#endif
    }
#if ONLY_TOTALS
    if (lane() == 0 && item < ITEMS) finish(uvec3(0, row, split), carried);
#endif
}
