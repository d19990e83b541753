// Pad. The output's axes are listed in the order of its memory, and a thread makes a vector along the last.
// That may run on into the next row.

// Moves `index` from the output's axis onto the input's, and says whether it has a source there.
bool find_source(inout int index, int before, int size) {
    index -= before;
#if defined(REFLECT)
    index = size - 1 - abs(size - 1 - abs(index));
#elif defined(EDGE)
    index = clamp(index, 0, size - 1);
#elif defined(WRAP)
    index = remainder_down(index, size);
#endif
    return index >= 0 && index < size;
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
        RESULT value[1] = RESULT[](FILL);
        if (find_source(index, BEFORE[LAST], SIZES[LAST]) && (is_next ? has_next : has_row)) {
            x_LOAD(x_address, (is_next ? next_offset : offset) + uint(index) * STRIDES[LAST], value);
        }
        result[i] = value[0];
    }
    finish(uvec3(0, 0, item * OUT_WIDTH), result);
}
