// The gathers and a reversed slice, over (the axes before, the index, the axes after).
// Expects: BY_ELEMENT, CHUNKS, INDICES, IS_BACKWARDS, OUT_WIDTH, RESULT, START, STEP

void main() {
    uint item;
    if (!next_item(item)) return;
    uvec3 at;
    at.z = take(item, CHUNKS) * OUT_WIDTH;
    at.y = take(item, INDICES);
    at.x = item;

    RESULT result[OUT_WIDTH];
    EACH(i, OUT_WIDTH) result[i] = NUMBER(RESULT, 0);
#if IS_BACKWARDS
    load_x(uvec3(at.x, START - at.y * STEP, at.z), result);
#else
    uint place;
    if (find_place(uvec3(at.xy, BY_ELEMENT != 0 ? at.z : 0), place)) load_x(uvec3(at.x, place, at.z), result);
#endif
    finish(at, result);
}
