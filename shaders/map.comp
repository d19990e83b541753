// A formula over every element, in the order of the output's memory. This is also Cpy.
// Expects: CHUNKS, LENGTH, OUT, OUT_WIDTH

void main() {
    if (is_spare()) return;
    float no_result[OUT_WIDTH];
    OUT values[CHUNKS][OUT_WIDTH];
    uint first = (workgroup() * CHUNKS * THREADS + thread_index()) * OUT_WIDTH;
    const uint STEP = THREADS * OUT_WIDTH;

    // Every load is under way before the first store waits for one.
    EACH(i, CHUNKS) if (first + i * STEP < LENGTH) evaluate(uvec3(0, 0, first + i * STEP), no_result, values[i]);
    EACH(i, CHUNKS) if (first + i * STEP < LENGTH) store(uvec3(0, 0, first + i * STEP), values[i]);
}
