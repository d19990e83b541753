// Two spans of keys for each SPAN_ROWS rows of a mask: those that any of the rows may see, and those whose scores all of them
// leave as they are. LANES threads read a row.
// Expects: HIDDEN_BELOW, KEYS, LANES, MASK_IS_BOOL, ROWS, SPANS, SPAN_ROWS

#include "lib/lanes.glsl"

shared ivec2 seen_by_row[SPAN_ROWS], clear_by_row[SPAN_ROWS];

bool is_hidden(float mask) { return MASK_IS_BOOL != 0 ? mask == 0.0 : is_minus_infinity(mask) || is_less(mask, HIDDEN_BELOW); }
bool is_clear(float mask) { return MASK_IS_BOOL != 0 ? mask != 0.0 : magnitude_bits(mask) == 0; }

ivec2 covering(ivec2 a, ivec2 b) { return ivec2(min(a.x, b.x), max(a.y, b.y)); }
ivec2 covering_lanes(ivec2 span) { return ivec2(lanes_smaller(span.x), lanes_larger(span.y)); }

void main() {
    if (is_spare()) return;
    uint batch = workgroup(), span = take(batch, SPANS);
    uint row = min(span * SPAN_ROWS + thread_index() / LANES, ROWS - 1);
    ivec2 seen = ivec2(KEYS, 0), clear = seen;
    int clear_keys = 0;
    for (uint key = 8 * lane(); key < KEYS; key += 8 * LANES) {
        float mask[8];
        load_mask(uvec3(batch, row, key), mask);
        bool are_hidden = true, are_clear = true;
        EACH(i, 8) are_hidden = are_hidden && is_hidden(mask[i]);
        if (are_hidden) continue;
        ivec2 chunk = ivec2(key, min(key + 8, KEYS));
        seen = covering(seen, chunk);
        EACH(i, 8) are_clear = are_clear && is_clear(mask[i]);
        if (!are_clear) continue;
        clear = covering(clear, chunk);
        clear_keys += chunk.y - chunk.x;
    }
    seen = covering_lanes(seen);
    clear = covering_lanes(clear);
    bool has_hole = lanes_add(clear_keys) != clear.y - clear.x;
    if (lane() == 0) {
        // If a finite mask hides all of a row's keys, they all count alike.
        seen_by_row[thread_index() / LANES] = seen.y == 0 ? ivec2(0, KEYS) : seen;
        clear_by_row[thread_index() / LANES] = has_hole ? ivec2(0) : clear;
    }
    barrier();
    if (thread_index() > 0) return;
    seen = seen_by_row[0];
    clear = clear_by_row[0];
    EACH(other, SPAN_ROWS) {
        seen = covering(seen, seen_by_row[other]);
        clear = ivec2(max(clear.x, clear_by_row[other].x), min(clear.y, clear_by_row[other].y));
    }
    store_spans(uvec3(batch, span, 0), int[](seen.x, seen.y, clear.x, clear.y));
}
