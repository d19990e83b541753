// What every attention kernel shares: which queries a workgroup has, which keys they see, and their scores.
//
// All of them take the keys a block at a time, and keep for each query the largest score so far, the
// sum of weights and the weighted values, rescaling the last two whenever the first rises.
// Expects: AT, FIRST_QUERY, HAS_FIXED_AT, HAS_HIDDEN_SCORE, HAS_MASK, HAS_SINKS, HAS_SOFT_CAP, HAS_WINDOW, HEADS, HEAD_BLOCK, HEAD_BLOCKS, HIDDEN_SCORE, IS_CAUSAL, IS_SPLIT
// Expects: IS_TAIL, JOINS, KEYS, KEY_BLOCK, KV_SPLITS, MASK_IS_BOOL, MIN_SPLIT_KEYS, QUERIES, QUERY_BLOCK, QUERY_BLOCKS, SCALE, SOFT_CAP, SPAN_ROWS
// Expects: VALUE_BLOCK, VALUE_PARTS, WINDOW

#include "lib/bands.glsl"
#if IS_SPLIT
#include "attention/partials.glsl"
#endif

struct Work {
    uint head; // Counted through the whole batch.
    uint result_head; // With split-KV, each split has heads of its own for its results.
    uint split, used_splits;
    uint first_query;
    uint first_value; // Values that are too wide for one workgroup are shared out in parts of VALUE_BLOCK.
    uint at;
    uint first_key; // The start of the first block that a window reaches.
    uint end_key; // Keys from here on are never loaded, so they cost nothing and may hold anything.
    uint first_clear, end_clear; // The keys between these need no look at the mask.
} work;

#if SPAN_ROWS
// Leaves out the keys, at either end, that the mask hides from all of the queries. attention/spans.comp has found those.
void skip_hidden_keys() {
    uint first = KEYS, end = 0;
    work.first_clear = 0;
    work.end_clear = KEYS;
    EACH(i, QUERY_BLOCK / SPAN_ROWS) {
        int spans[4];
        load_spans(uvec3(work.head, min(work.first_query + i * SPAN_ROWS, QUERIES - 1) / SPAN_ROWS, 0), spans);
        first = min(first, spans[0]);
        end = max(end, spans[1]);
        work.first_clear = max(work.first_clear, spans[2]);
        work.end_clear = min(work.end_clear, spans[3]);
    }
    work.end_key = min(work.end_key, end);
    work.first_key = min(max(work.first_key, first), max(work.end_key, 1) - 1) / KEY_BLOCK * KEY_BLOCK;
}
#endif

void find_work() {
    uint rest = workgroup();
    work.first_value = rest % VALUE_PARTS * VALUE_BLOCK;
    rest /= VALUE_PARTS;
    uint block = take(rest, QUERY_BLOCKS), head = take(rest, HEAD_BLOCKS);
#if IS_CAUSAL && QUERY_BLOCK > 1
    // The last queries have the most to do, so they start first, for as many heads as can keep their keys in the cache.
    uvec2 place = place_in_bands(head * QUERY_BLOCKS.value + block, uvec2(HEAD_BLOCKS.value, QUERY_BLOCKS.value));
    head = place.x;
    block = place.y;
#endif
    work.first_query = (QUERY_BLOCKS.value - 1 - block) * QUERY_BLOCK;
#if IS_TAIL
    work.first_query += FIRST_QUERY;
#endif
    work.head = head * HEAD_BLOCK;
#if HAS_FIXED_AT
    work.at = AT;
#else
    if (!load_at(uvec3(work.head, 0, 0), work.at)) work.at = 0;
#endif
    work.end_key = IS_CAUSAL != 0 ? min(KEYS, work.at + min(work.first_query + QUERY_BLOCK, QUERIES)) : KEYS;
    work.first_key = 0;
#if HAS_WINDOW
    work.first_key = (max(work.at + work.first_query + 1, WINDOW) - WINDOW) / KEY_BLOCK * KEY_BLOCK;
#endif
#if SPAN_ROWS
    skip_hidden_keys();
#endif
    work.result_head = work.head;
#if IS_SPLIT
    // The keys are shared out by how many are seen, not by how many there is room for.
    uint seen = work.end_key - work.first_key;
    uint split_keys = (max(seen, KV_SPLITS * MIN_SPLIT_KEYS) + KV_SPLITS * KEY_BLOCK - 1) / (KV_SPLITS * KEY_BLOCK) * KEY_BLOCK;
    work.split = rest;
    work.used_splits = (max(seen, 1) - 1) / split_keys + 1;
    work.first_key += rest * split_keys;
    work.end_key = min(work.end_key, work.first_key + split_keys);
    work.result_head += rest * HEADS;
#endif
}

// What turns a query's weighted values into its result. The first split takes in the head's sink, as a key whose value is 0.
float close_softmax(uint head, inout float top, inout float total) {
#if HAS_SINKS
    if (work.result_head == work.head) {
        float sink[1];
        load_sink(uvec3(head, 0, 0), sink);
        float new_top = max(top, sink[0]), factor = softmax_weight(top, new_top);
        total = total * factor + softmax_weight(sink[0], new_top);
        top = new_top;
        return factor * softmax_scale(total);
    }
#endif
    return softmax_scale(total);
}

// Leaves what a join needs to weigh this workgroup's split. One thread calls it for each query.
void keep_statistics(uint result_head, uint query, float top, float total) {
#if IS_SPLIT
    if (query < QUERIES && work.first_value == 0) PARTIAL(result_head, query, RESULT_VECTORS) = vec4(top, total, 0.0, 0.0);
#endif
}

// Whether this workgroup's split has no keys. For a later launch, it then leaves statistics that say so.
bool is_empty_split() {
#if IS_SPLIT
    if (work.split < work.used_splits) return false;
#if !JOINS
    if (thread_index() < QUERY_BLOCK) EACH(head, HEAD_BLOCK) keep_statistics(work.result_head + head, work.first_query + thread_index(), -INFINITY, 0.0);
#endif
    return true;
#else
    return false;
#endif
}

// The score of a query and a key, from their dot product. With a wrapper around this, NVIDIA's compiler
// moves the caller's matrices from registers to memory.
float score(float product, uint head, uint query, uint key) {
    bool is_seen = key < work.end_key && (IS_CAUSAL == 0 || key <= work.at + query);
    float value = product * SCALE;
#if HAS_WINDOW
    is_seen = is_seen && key + WINDOW > work.at + query;
#endif
#if HAS_SOFT_CAP
    value = SOFT_CAP * hyperbolic_tangent(value / SOFT_CAP);
#endif
#if HAS_MASK
    float mask[1];
    load_mask(uvec3(head, min(query, QUERIES - 1), min(key, KEYS - 1)), mask);
#if HAS_HIDDEN_SCORE
    if (mask[0] == 0.0) value = HIDDEN_SCORE;
#else
    is_seen = is_seen && (MASK_IS_BOOL != 0 ? mask[0] != 0.0 : !is_minus_infinity(mask[0]));
    if (MASK_IS_BOOL == 0) value += mask[0];
#endif
#endif
    return is_seen ? value : -INFINITY;
}

// The weight of a score or, where no mask can give -inf, of a product: scaling then joins the subtraction in one multiply-add.
float weight_of(float value, float top, bool is_product) {
    return is_product ? exp2(fma(value, SCALE * LOG2_E, -top * LOG2_E)) : softmax_weight(value, top);
}

#define HAS_PLAIN_BLOCKS (HAS_SOFT_CAP == 0 && (HAS_MASK == 0 || SPAN_ROWS != 0))

// Whether every score of a block of keys is just its product times SCALE.
bool is_unmasked(uint first_key) {
#if HAS_WINDOW
    if (first_key + WINDOW < work.at + work.first_query + QUERY_BLOCK) return false;
#endif
#if SPAN_ROWS
    if (first_key < work.first_clear || first_key + KEY_BLOCK > work.end_clear) return false;
#endif
#if !HAS_PLAIN_BLOCKS
    return false;
#endif
    return first_key + KEY_BLOCK <= min(work.end_key, IS_CAUSAL != 0 ? work.at + work.first_query + 1 : KEYS);
}

// Takes each block of keys in turn, as `first`, with code of its own for those that nothing masks.
#if !HAS_PLAIN_BLOCKS
#define EACH_BLOCK(first, plain, masked) [[dont_unroll]] for (; first < work.end_key; first += KEY_BLOCK) masked
#elif HAS_WINDOW || SPAN_ROWS
#define EACH_BLOCK(first, plain, masked) [[dont_unroll]] while (first < work.end_key) { \
    [[dont_unroll]] for (; is_unmasked(first) && SCALE > 0.0; first += KEY_BLOCK) plain \
    if (first < work.end_key) masked \
    first += KEY_BLOCK; \
}
#else
#define EACH_BLOCK(first, plain, masked) \
    [[dont_unroll]] for (; is_unmasked(first) && SCALE > 0.0; first += KEY_BLOCK) plain \
    [[dont_unroll]] for (; first < work.end_key; first += KEY_BLOCK) masked
#endif
