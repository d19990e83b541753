// Adds up the partials of a split-K, and finishes them.
// Expects: BATCHES, CHUNKS, OUT_WIDTH, RESULT, ROWS, SPLITS

void main() {
    uint item;
    if (!next_item(item)) return;
    uvec3 at;
    at.z = take(item, CHUNKS) * OUT_WIDTH;
    at.y = take(item, ROWS);
    at.x = item;

    const uint UNROLL = 4;
    RESULT result[OUT_WIDTH];
    EACH(i, OUT_WIDTH) result[i] = RESULT(0);
    for (uint first = 0; first < SPLITS; first += UNROLL) {
        RESULT sums[UNROLL][OUT_WIDTH];
        EACH(s, UNROLL) load_partial(uvec3(min(first + s, SPLITS - 1) * BATCHES + at.x, at.yz), sums[s]);
        EACH(s, UNROLL) EACH(i, OUT_WIDTH) result[i] += first + s < SPLITS ? sums[s][i] : RESULT(0);
    }
    finish(at, result);
}
