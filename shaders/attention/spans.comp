// For each SPAN_ROWS rows of a mask, the first key that any of them may see, and the end of such keys. LANES threads read a row.
// Expects: HIDDEN_BELOW, KEYS, LANES, MASK_IS_BOOL, ROWS, SPANS, SPAN_ROWS

#include "lib/lanes.glsl"

shared ivec2 row_spans[SPAN_ROWS];

void main() {
    if (is_spare()) return;
    uint batch = workgroup(), span = take(batch, SPANS);
    uint row = min(span * SPAN_ROWS + thread_index() / LANES, ROWS - 1);
    int first = int(KEYS), end = 0;
    for (uint key = 8 * lane(); key < KEYS; key += 8 * LANES) {
        float mask[8];
        load_mask(uvec3(batch, row, key), mask);
        bool is_hidden = true;
        EACH(i, 8) is_hidden = is_hidden && (MASK_IS_BOOL != 0 ? mask[i] == 0.0 : is_minus_infinity(mask[i]) || mask[i] < HIDDEN_BELOW);
        if (is_hidden) continue;
        first = min(first, int(key));
        end = int(min(key + 8, KEYS));
    }
    ivec2 own = ivec2(lanes_smaller(first), lanes_larger(end));
    // If a finite mask hides all of a row's keys, they all count alike.
    if (lane() == 0) row_spans[thread_index() / LANES] = own.y == 0 ? ivec2(0, KEYS) : own;
    barrier();
    if (thread_index() > 0) return;
    own = row_spans[0];
    EACH(other, SPAN_ROWS) own = ivec2(min(own.x, row_spans[other].x), max(own.y, row_spans[other].y));
    store_span(uvec3(batch, span, 0), int[](own.x));
    store_span(uvec3(batch, span, 1), int[](own.y));
}
