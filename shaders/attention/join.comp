// Joins the partials of a split-KV.
// Expects: JOIN_LANES, KV_SPLITS, QUERIES

#include "attention/partials.glsl"

void main() {
    uint item;
    if (!next_item(item)) return;
    uint vector = item / JOIN_LANES % RESULT_VECTORS, row = item / JOIN_LANES / RESULT_VECTORS;
    join(row / QUERIES, row % QUERIES, vector, KV_SPLITS, true);
}
