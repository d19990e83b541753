// What the workgroups of a split-KV leave for each query, and how that is joined. Over (split, head, query), a record has
// the result for the split's keys alone, and then a vector with their largest score and the sum of their weights.
// Expects: HEADS, JOINS, JOIN_LANES, KV_SPLITS, QUERIES, RESULT_SIZE

layout(buffer_reference, std430, buffer_reference_align = 16) coherent buffer Partials { vec4 at[]; };

const uint RESULT_VECTORS = (RESULT_SIZE + 3) / 4;

// `head` counts through the splits.
#define PARTIAL(head, query, vector) POINTER(Partials, partials_address).at[((head) * QUERIES + (query)) * (RESULT_VECTORS + 1) + (vector)]

#if JOINS
struct Softmax {
    float top, total;
    vec4 weighted;
};

Softmax merged(Softmax a, Softmax b) {
    float top = max(a.top, b.top), of_a = softmax_weight(a.top, top), of_b = softmax_weight(b.top, top);
    return Softmax(top, of_a * a.total + of_b * b.total, of_a * a.weighted + of_b * b.weighted);
}

// Finishes one vector of a result. JOIN_LANES neighbouring threads call it together, and share out the first `splits`.
void join(uint head, uint query, uint vector, uint splits) {
    const uint IN_FLIGHT = min(KV_SPLITS / JOIN_LANES, 8);
    Softmax whole = Softmax(-INFINITY, 0.0, vec4(0.0));
    for (uint first = thread_index() % JOIN_LANES; first < splits; first += IN_FLIGHT * JOIN_LANES) {
        vec4 results[IN_FLIGHT];
        vec2 statistics[IN_FLIGHT];
        EACH(i, IN_FLIGHT) {
            uint split = min(first + i * JOIN_LANES, splits - 1);
            results[i] = PARTIAL(split * HEADS + head, query, vector);
            statistics[i] = PARTIAL(split * HEADS + head, query, RESULT_VECTORS).xy;
        }
        EACH(i, IN_FLIGHT) {
            // A split with no keys has written no result.
            float total = first + i * JOIN_LANES < splits ? statistics[i].y : 0.0;
            whole = merged(whole, Softmax(statistics[i].x, total, total != 0.0 ? total * results[i] : vec4(0.0)));
        }
    }
#if JOIN_LANES > 1
    [[unroll]] for (uint distance = 1; distance < JOIN_LANES; distance *= 2) {
        vec2 statistics = subgroupShuffleXor(vec2(whole.top, whole.total), distance);
        whole = merged(whole, Softmax(statistics.x, statistics.y, subgroupShuffleXor(whole.weighted, distance)));
    }
#endif
    vec4 result = whole.weighted * softmax_scale(whole.total);
    if (thread_index() % JOIN_LANES == 0) finish(uvec3(head, query, 4 * vector), float[](result.x, result.y, result.z, result.w));
}
#endif
