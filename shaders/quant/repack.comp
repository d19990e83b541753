// Makes one plane of a repacked tensor, as quant/in_planes.glsl describes it. Each thread makes a word.
// Expects: BLOCKS, BLOCK_BYTES, FIELD_BYTES, FIELD_START, RUN, WIDTH

// The plane's byte `index` as the file has it. Past the last block, that block repeats.
Address source(uint index) {
    uint offset = take(index, FIELD_BYTES);
    return advance(blocks_address, min(index, BLOCKS - 1) * BLOCK_BYTES + FIELD_START + offset);
}

uint source_word(uint index) {
    uint word = 0;
    if (BLOCK_BYTES % 2 == 0) {
        EACH(i, 2) word |= half_at(source(index + 2 * i)) << 16 * i;
    } else {
        EACH(i, 4) word |= byte_at(source(index + i)) << 8 * i;
    }
    return word;
}

void main() {
    uint item;
    if (!next_item(item)) return;
    const uint SLOTS = 8 / WIDTH, MASK = 0x01010101u * ((1u << WIDTH) - 1);
    uint word = 0;
    EACH(slot, SLOTS) {
        // The first of the four values that go into these bits.
        uint value = item / WIDTH * 32 + 4 * (slot * WIDTH + item % WIDTH);
        uint index = value / (RUN * SLOTS) * RUN + value % RUN;
        word |= (source_word(WIDTH == 8 ? 4 * item : index) >> value / RUN % SLOTS * WIDTH & MASK) << slot * WIDTH;
    }
    POINTER(WordOut, advance(plane_address, 4 * item)).value = word;
}
