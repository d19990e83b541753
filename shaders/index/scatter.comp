// A scatter, over (line, place, element). Each line's updates are sorted by place, so those of one place are neighbours.
// With ONLY_BLOCKS, it only reduces each BLOCK of them, for places that have whole blocks to take at once.
// Expects: BLOCK, CHUNKS, COMBINE, COMBINES, HAS_BLOCKS, LINE_RANK, LINE_SIZES, ONLY_BLOCKS, PLACES, SCALAR, UPDATED_SIZES, UPDATES, WIDTH

// The update that is number `i` in that order, and its place.
uvec2 sorted_update(uint line, uint i) { return uvec2_at(advance(keys_address, 8 * (line * UPDATES + i))) ^ uvec2(0, 0x80000000u); }

// How many of a line's updates go to a place before this one.
uint updates_before(uint line, uint place) {
    uint count = 0;
    for (uint step = UPDATES == 0 ? 0 : 1u << findMSB(UPDATES); step > 0; step /= 2) {
        if (count + step <= UPDATES && sorted_update(line, count + step - 1).y < place) count += step;
    }
    return count;
}

#if COMBINES
void reduce(uint line, uint first, uint end, uint element, inout SCALAR result[WIDTH]) {
    while (first < end) {
        SCALAR values[WIDTH];
#if HAS_BLOCKS
        uint block = first;
        if (take(block, BLOCK) == 0 && first + BLOCK.value <= end) {
            load_block(uvec3(line, block, element), values);
            first += BLOCK.value;
        } else
#endif
        load_update(uvec3(line, sorted_update(line, first++).x, element), values);
        EACH(i, WIDTH) result[i] = COMBINE(result[i], values[i]);
    }
}
#endif

#if !ONLY_BLOCKS
// Turns a line of the result into one of the updates; false if they do not reach it.
bool find_line(inout uint line) {
    uint rest = line, stride = 1;
    bool is_updated = true;
    line = 0;
    EACH(i, LINE_RANK) {
        uint axis = LINE_RANK - 1 - i, index = take(rest, LINE_SIZES[axis]);
        is_updated = is_updated && index < UPDATED_SIZES[axis];
        line += index * stride;
        stride *= UPDATED_SIZES[axis];
    }
    return is_updated;
}
#endif

void main() {
    uint line;
    if (!next_item(line)) return;
    uint element = take(line, CHUNKS) * WIDTH, place = take(line, PLACES);
    uvec3 at = uvec3(line, place, element);
    SCALAR result[WIDTH];
#if ONLY_BLOCKS
    uint first = place * BLOCK.value;
    load_update(uvec3(line, sorted_update(line, first).x, element), result);
    reduce(line, first + 1, first + BLOCK.value, element, result);
    finish(at, result);
#else
    load_x(at, result);
    uint end = find_line(line) ? updates_before(line, place + 1) : 0;
    // Most places have no update, and so need no second search.
    if (end > 0 && sorted_update(line, end - 1).y == place) {
#if COMBINES
        reduce(line, updates_before(line, place), end, element, result);
#else
        load_update(uvec3(line, sorted_update(line, end - 1).x, element), result);
#endif
    }
    finish(at, result);
#endif
}
