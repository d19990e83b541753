// Gather, over (the axes before, the index, the axes after).

void main() {
    uint item;
    if (!next_item(item)) return;
    uvec3 at;
    at.z = take(item, CHUNKS) * OUT_WIDTH;
    at.y = take(item, INDICES);
    at.x = item;

    int index[1];
    load_index(uvec3(0, 0, at.y), index);
    RESULT result[OUT_WIDTH];
    if (uint(index[0]) < CHOICES) {
        load_x(uvec3(at.x, index[0], at.z), result);
    } else {
        report(STATUS);
        EACH(i, OUT_WIDTH) result[i] = RESULT(0);
    }
    finish(at, result);
}
