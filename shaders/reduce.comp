// Reduces each row to one value with COMBINE, or finds the place of its largest or least.
// LANES threads share a row, and a long row is split, for a second launch to join.
// Expects: COMBINE, COUNT, FINDS_LEAST, FINDS_PLACE, HAS_INT64, HAS_PLACES, IDENTITY, IS_MEAN, LANES, LANES_COMBINE, LENGTH, RESULT, ROWS, SCALAR
// Expects: SPLIT_LENGTH, STORES_RANKS, TOTAL, UNROLL, WIDTH

#include "lib/lanes.glsl"

// The value with the highest merit wins. A NaN beats all others, either way.
int merit(int x) { return FINDS_LEAST != 0 ? ~x : x; }
#if HAS_INT64
Int64 merit(Int64 x) { return FINDS_LEAST != 0 ? bit_not(x) : x; }
#endif
int merit(float x) { return rank(FINDS_LEAST != 0 ? negate(x) : x); }

void main() {
    if (is_spare()) return;
    uint item = workgroup() * (THREADS / LANES) + thread_index() / LANES, split = min(item, ITEMS - 1);
    uint row = take(split, ROWS), end = min(LENGTH, (split + 1) * SPLIT_LENGTH);

    TOTAL total = IDENTITY;
    int place = 0x7fffffff;
    for (uint first = split * SPLIT_LENGTH + lane() * WIDTH; first < end; first += UNROLL * LANES * WIDTH) {
        SCALAR values[UNROLL][WIDTH];
        EACH(i, UNROLL) if (first + i * LANES * WIDTH < end) load_x(uvec3(0, row, first + i * LANES * WIDTH), values[i]);
        EACH(i, UNROLL) EACH(j, WIDTH) {
            uint column = first + i * LANES * WIDTH + j;
#if FINDS_PLACE
            if (column < end && (is_less(total, merit(values[i][j])) || place == 0x7fffffff)) {
                total = merit(values[i][j]);
                place = int(column);
            }
#else
            if (column < end) total = COMBINE(total, values[i][j]);
#endif
        }
    }

    TOTAL result = LANES_COMBINE(total);
#if FINDS_PLACE
#if STORES_RANKS
    if (lane() == 0 && item < ITEMS) store_rank(uvec3(0, row, split), TOTAL[](result));
#endif
    int winner[1] = int[](lanes_smaller(total == result ? place : 0x7fffffff));
#if HAS_PLACES
    load_place(uvec3(0, row, winner[0]), winner);
#endif
    RESULT made = winner[0];
#elif IS_MEAN
    RESULT made = divide(result, COUNT);
#else
    RESULT made = result;
#endif
    if (lane() == 0 && item < ITEMS) finish(uvec3(0, row, split), RESULT[](made));
}
