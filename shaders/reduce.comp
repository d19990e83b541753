// Folds each row into one value with COMBINE, or finds the place of its largest.
// LANES threads share a row, and a long row is cut into PARTS, whose results a second launch folds.

#include "lib/lanes.glsl"

#if IS_ARGMAX
// Integers that are ordered as the values are, with NaN above all, as in PyTorch.
int rank(int x) { return x; }
int rank(float x) { return is_nan(x) ? 0x7fffffff : x < 0.0 ? -int(magnitude_bits(x)) : int(magnitude_bits(x)); }
#endif

void main() {
    if (is_spare()) return;
    uint item = workgroup() * (THREADS / LANES) + thread_index() / LANES, part = min(item, ITEMS - 1);
    uint row = take(part, ROWS), end = min(LENGTH, (part + 1) * PART_LENGTH);

    RESULT total = IDENTITY;
    int place = 0x7fffffff;
    for (uint first = part * PART_LENGTH + lane() * WIDTH; first < end; first += UNROLL * LANES * WIDTH) {
        SCALAR values[UNROLL][WIDTH];
        EACH(i, UNROLL) if (first + i * LANES * WIDTH < end) load_x(uvec3(0, row, first + i * LANES * WIDTH), values[i]);
        EACH(i, UNROLL) EACH(j, WIDTH) {
            uint column = first + i * LANES * WIDTH + j;
#if IS_ARGMAX
            if (column < end && (rank(values[i][j]) > total || place == 0x7fffffff)) {
                total = rank(values[i][j]);
                place = int(column);
            }
#else
            if (column < end) total = COMBINE(total, values[i][j]);
#endif
        }
    }

    RESULT result = LANES_COMBINE(total);
#if IS_ARGMAX
    result = lanes_smaller(total == result ? place : 0x7fffffff);
#elif defined(COUNT)
    result = divide(result, COUNT);
#endif
    if (lane() == 0 && item < ITEMS) finish(uvec3(0, part, row), RESULT[](result));
}
