// A sort of a few short rows, of which the first KEPT keys are stored. A workgroup has a row, and each thread counts the keys
// below its own. That is more work than sort/blocks.comp does, but it needs only one barrier.
// Expects: KEPT, LENGTH

#include "sort/keys.glsl"

shared Int64 held[THREADS];

void main() {
    if (is_spare()) return;
    Int64 key = thread_index() < LENGTH ? load_key(workgroup(), thread_index()) : LAST_KEY;
    held[thread_index()] = key;
    barrier();
    uint place = 0;
    [[dont_unroll]] for (uint first = 0; first < THREADS; first += 32) EACH(i, 32) place += uint(is_below(held[first + i], key));
    if (thread_index() < LENGTH && place < KEPT) store_key(workgroup(), place, key);
}
