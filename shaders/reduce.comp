// Folds each row into one value with COMBINE, or finds the place of its largest or least.
// LANES threads share a row, and a long row is cut into PARTS, whose results a second launch folds.

#include "lib/lanes.glsl"

// The value with the highest merit wins. A NaN beats all others, either way.
int merit(int x) { return FINDS_LEAST != 0 ? ~x : x; }
#ifdef HAS_INT64
int64_t merit(int64_t x) { return FINDS_LEAST != 0 ? ~x : x; }
#endif
int merit(float x) { return rank(FINDS_LEAST != 0 ? negate(x) : x); }

void main() {
    if (is_spare()) return;
    uint item = workgroup() * (THREADS / LANES) + thread_index() / LANES, part = min(item, ITEMS - 1);
    uint row = take(part, ROWS), end = min(LENGTH, (part + 1) * PART_LENGTH);

    TOTAL total = IDENTITY;
    int place = 0x7fffffff;
    for (uint first = part * PART_LENGTH + lane() * WIDTH; first < end; first += UNROLL * LANES * WIDTH) {
        SCALAR values[UNROLL][WIDTH];
        EACH(i, UNROLL) if (first + i * LANES * WIDTH < end) load_x(uvec3(0, row, first + i * LANES * WIDTH), values[i]);
        EACH(i, UNROLL) EACH(j, WIDTH) {
            uint column = first + i * LANES * WIDTH + j;
#if FINDS_PLACE
            if (column < end && (merit(values[i][j]) > total || place == 0x7fffffff)) {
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
#ifdef STORES_RANKS
    if (lane() == 0 && item < ITEMS) store_rank(uvec3(0, part, row), TOTAL[](result));
#endif
    int winner[1] = int[](lanes_smaller(total == result ? place : 0x7fffffff));
#ifdef HAS_PLACES
    load_place(uvec3(0, row, winner[0]), winner);
#endif
    result = winner[0];
#elif defined(COUNT)
    result = divide(result, COUNT);
#endif
    if (lane() == 0 && item < ITEMS) finish(uvec3(0, part, row), RESULT[](RESULT(result)));
}
