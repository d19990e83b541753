// What every attention kernel shares: which queries a workgroup has, which keys they see, and their scores.
//
// All of them take the keys a block at a time, and keep for each query the largest score so far, the
// sum of weights and the weighted values, rescaling the last two whenever the first rises.

struct Work {
    uint head; // Counted through the whole batch.
    uint first_query;
    uint at;
    uint end_key; // Keys from here on are never loaded, so they cost nothing and may hold anything.
} work;

// `rest` is the workgroup's number, and is left with what a kernel adds to that.
void find_work(inout uint rest) {
    // With a causal mask the last queries have the most to do, so they start first.
    work.first_query = (QUERY_BLOCKS.value - 1 - take(rest, QUERY_BLOCKS)) * QUERY_BLOCK;
    work.head = take(rest, HEADS);
#ifdef AT
    work.at = AT;
#else
    if (!load_at(work.at)) work.at = 0;
#endif
    work.end_key = IS_CAUSAL != 0 ? min(KEYS, work.at + min(work.first_query + QUERY_BLOCK, QUERIES)) : KEYS;
}

// The score of a query and a key, from their dot product.
float score(float product, uint query, uint key) {
    bool is_seen = key < work.end_key && (IS_CAUSAL == 0 || key <= work.at + query);
    float value = product * SCALE;
#if HAS_MASK
    float mask[1];
    load_mask(uvec3(work.head, min(query, QUERIES - 1), min(key, KEYS - 1)), mask);
    is_seen = is_seen && (MASK_IS_BOOL != 0 ? mask[0] != 0.0 : !is_minus_infinity(mask[0]));
    if (MASK_IS_BOOL == 0) value += mask[0];
#endif
    return is_seen ? value : -INFINITY;
}

// Whether every score of a block of keys is just its product times SCALE.
bool is_unmasked(uint first_key) {
    return HAS_MASK == 0 && first_key + KEY_BLOCK <= min(work.end_key, IS_CAUSAL != 0 ? work.at + work.first_query + 1 : KEYS);
}
