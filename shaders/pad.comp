// Pad. The output's axes are listed in the order of its memory, and a thread makes a vector along the last.
// That may run on into the next row.
// Expects: BEFORE, CLAMPS, FILL, IS_EMPTY, OUT_SIZES, OUT_WIDTH, RANK, REFLECTS, RESULT, SIZES, SPANS_ROWS, STRIDES, WRAPS

// Moves `index` from the output's axis onto the input's, and says whether it has a source there.
bool find_source(inout int index, int before, int size) {
    index -= before;
#if REFLECTS
    index = size - 1 - abs(size - 1 - abs(index));
#elif CLAMPS
    index = clamp(index, 0, size - 1);
#elif WRAPS
    index = remainder_down(index, size);
#else
    if (uint(index) >= uint(size)) return false;
#endif
    return true;
}

const uint LAST = RANK - 1;

// Where the input has the output's `row`, if it does.
bool find_row(uint row, out uint offset) {
    bool is_inside = true;
    offset = 0;
    EACH(i, LAST) {
        uint axis = LAST - 1 - i;
        int index = int(take(row, OUT_SIZES[axis]));
        is_inside = find_source(index, BEFORE[axis], SIZES[axis]) && is_inside;
        offset += uint(index) * STRIDES[axis];
    }
    return is_inside;
}

void main() {
    uint item;
    if (!next_item(item)) return;
    uint row = item * OUT_WIDTH, first = take(row, OUT_SIZES[LAST]), offset, next_offset;
    bool has_row = find_row(row, offset), has_next = find_row(row + 1, next_offset);

    RESULT result[OUT_WIDTH];
    EACH(i, OUT_WIDTH) {
        bool is_next = SPANS_ROWS != 0 && first + i >= OUT_SIZES[LAST].value;
        int index = int(first + i - (is_next ? OUT_SIZES[LAST].value : 0));
        bool is_inside = all(bvec2(find_source(index, BEFORE[LAST], SIZES[LAST]), is_next ? has_next : has_row));
        // Padding loads too, from the first element, so that no branch parts the loads.
        uint source = is_inside ? (is_next ? next_offset : offset) + uint(index) * STRIDES[LAST] : 0;
        RESULT value[1];
        if (IS_EMPTY == 0) x_LOAD(x_address, source, value);
        result[i] = is_inside ? value[0] : FILL;
    }
    finish(uvec3(0, 0, item * OUT_WIDTH), result);
}
