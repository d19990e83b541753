// Pad. The output's axes are listed in the order of its memory, and a thread makes a vector along the last.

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

void main() {
    uint item;
    if (!next_item(item)) return;
    const uint LAST = RANK - 1;
    uint rest = item * OUT_WIDTH, first = take(rest, OUT_SIZES[LAST]), offset = 0;
    bool is_inside = true;
    EACH(i, LAST) {
        uint axis = LAST - 1 - i;
        int index = int(take(rest, OUT_SIZES[axis]));
        is_inside = find_source(index, BEFORE[axis], SIZES[axis]) && is_inside;
        offset += uint(index) * STRIDES[axis];
    }

    RESULT result[OUT_WIDTH];
    EACH(i, OUT_WIDTH) {
        int index = int(first + i);
        RESULT value[1] = RESULT[](FILL);
        if (find_source(index, BEFORE[LAST], SIZES[LAST]) && is_inside) x_LOAD(x_address, offset + uint(index) * STRIDES[LAST], value);
        result[i] = value[0];
    }
    finish(uvec3(0, 0, item * OUT_WIDTH), result);
}
