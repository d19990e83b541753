// A bitonic sort of each BLOCK of a row, of which the first KEPT keys are stored. A workgroup has HELD keys.
// Expects: ALL_BLOCKS, BLOCK, BLOCKS, HELD, KEPT, LENGTH

#include "sort/keys.glsl"

shared Int64 held[HELD];

// The row of this workgroup's key `i`, and its block there; false if it is past the last.
bool find_block(uint i, out uint row, out uint block) {
    row = (workgroup() * (HELD / BLOCK) + i / BLOCK);
    bool is_wanted = row < ALL_BLOCKS;
    block = take(row, BLOCKS);
    return is_wanted && block * BLOCK + i % BLOCK < LENGTH;
}

// Puts in order each pair of keys whose numbers differ in the bits of `mask`, the highest of which is `span`.
void order_pairs(uint span, uint mask) {
    barrier();
    EACH(turn, HELD / 2 / THREADS) {
        uint pair = turn * THREADS + thread_index(), low = 2 * pair - (pair & (span - 1)), high = low ^ mask;
        Int64 a = held[low], b = held[high];
        if (is_below(b, a)) {
            held[low] = b;
            held[high] = a;
        }
    }
}

void main() {
    if (is_spare()) return;
    uint row, block;
    EACH(turn, HELD / THREADS) {
        uint i = turn * THREADS + thread_index();
        held[i] = find_block(i, row, block) ? load_key(row, block * BLOCK + i % BLOCK) : LAST_KEY;
    }
    for (uint run = 1; run < BLOCK; run *= 2) {
        order_pairs(run, 2 * run - 1);
        for (uint span = run / 2; span > 0; span /= 2) order_pairs(span, span);
    }
    barrier();
    EACH(turn, HELD / THREADS) {
        uint i = turn * THREADS + thread_index();
        if (find_block(i, row, block) && i % BLOCK < KEPT) store_key(row, block * KEPT + i % BLOCK, held[i]);
    }
}
