// Merges each MERGED sorted runs into one, of which the first KEPT keys are stored.
// A key's new place is the number of smaller ones, which a search of each run finds.
// Expects: KEPT, LENGTH, MERGED, ROW, RUN

#include "sort/keys.glsl"

void main() {
    uint row;
    if (!next_item(row)) return;
    uint place = take(row, ROW), group = quotient(place, RUN) / MERGED;
    Int64 key = load_key(row, place);

    // The searches take their steps together, so that their loads overlap.
    uint smaller[MERGED], total = 0;
    EACH(run, MERGED) smaller[run] = 0;
    for (uint step = 1u << findMSB(RUN.value); step > 0; step /= 2) EACH(run, MERGED) {
        uint count = smaller[run] + step, last = (group * MERGED + run) * RUN.value + count - 1;
        bool is_smaller = is_below(load_key(row, min(last, LENGTH - 1)), key);
        if (count <= RUN.value && last < LENGTH && is_smaller) smaller[run] = count;
    }
    EACH(run, MERGED) total += smaller[run];
    if (total < KEPT) store_key(row, group * KEPT + total, key);
}
