// Resize with a short filter, for planes that lie row by row. A thread makes OUT_WIDTH columns of ROWS rows: it works out
// its columns' taps once, blends each source row across once, and keeps the last few of those to blend down.
// Expects: BANDS, CHUNKS, IN_SIZES, KERNEL, OUT_SIZES, OUT_WIDTH, ROWS

#include "conv/geometry.glsl"
#include "conv/taps.glsl"

const int DOWN = KERNEL[0], ACROSS = KERNEL[1];
int places[OUT_WIDTH][ACROSS];
float weights[OUT_WIDTH][ACROSS], blended[DOWN][OUT_WIDTH];

// Moves the window of source rows on, to end in `row`.
void slide_to(uint plane, int row) {
    float values[OUT_WIDTH][ACROSS][1];
    EACH(i, OUT_WIDTH) EACH(tap, ACROSS) load_x(uvec3(plane, clamp(row, 0, IN_SIZES[0] - 1), places[i][tap]), values[i][tap]);
    EACH(tap, DOWN - 1) blended[tap] = blended[tap + 1];
    EACH(i, OUT_WIDTH) {
        blended[DOWN - 1][i] = 0.0;
        EACH(tap, ACROSS) blended[DOWN - 1][i] += weights[i][tap] * values[i][tap][0];
    }
}

void main() {
    uint item;
    if (!next_item(item)) return;
    uint column = take(item, CHUNKS) * OUT_WIDTH, first = take(item, BANDS) * ROWS, plane = item;
    EACH(i, OUT_WIDTH) EACH(tap, ACROSS) find_tap(1, source_of(int(column + i), 1), int(tap), places[i][tap], weights[i][tap]);

    int next = first_tap(0, source_of(int(first), 0));
    [[dont_unroll]] for (uint row = first; row < min(first + ROWS, OUT_SIZES[0].value); row++) {
        float source = source_of(int(row), 0), result[OUT_WIDTH];
        int start = first_tap(0, source);
        [[dont_unroll]] for (next = max(next, start); next < start + DOWN; next++) slide_to(plane, next);
        EACH(i, OUT_WIDTH) result[i] = 0.0;
        EACH(tap, DOWN) {
            int place;
            float weight;
            find_tap(0, source, int(tap), place, weight);
            EACH(i, OUT_WIDTH) result[i] += weight * blended[tap][i];
        }
        finish(uvec3(plane, row, column), result);
    }
}
