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

// Makes one vector of a result, and finishes it if it `is_wanted`. Every thread calls it, and JOIN_LANES neighbours
// share out the first `splits`.
void join(uint head, uint query, uint vector, uint splits, bool is_wanted) {
    const uint IN_FLIGHT = min(KV_SPLITS / JOIN_LANES, 8);
    Softmax whole = Softmax(-INFINITY, 0.0, vec4(0.0));
    for (uint round = 0; round < KV_SPLITS / (IN_FLIGHT * JOIN_LANES); round++) {
        uint first = round * IN_FLIGHT * JOIN_LANES + thread_index() % JOIN_LANES;
        vec4 results[IN_FLIGHT];
        vec2 statistics[IN_FLIGHT];
        EACH(i, IN_FLIGHT) {
            uint split = min(first + i * JOIN_LANES, splits - 1);
            results[i] = PARTIAL(split * HEADS + head, query, vector);
            statistics[i] = PARTIAL(split * HEADS + head, query, RESULT_VECTORS).xy;
        }
        Softmax part = Softmax(-INFINITY, 0.0, vec4(0.0));
        EACH(i, IN_FLIGHT) part.top = max(part.top, statistics[i].x);
        EACH(i, IN_FLIGHT) {
            float weight = first + i * JOIN_LANES < splits ? softmax_weight(statistics[i].x, part.top) * statistics[i].y : 0.0;
            part.total += weight;
            // A split with no keys has written no result.
            part.weighted += weight * mix(vec4(0.0), results[i], bvec4(statistics[i].y != 0.0));
        }
        whole = merged(whole, part);
    }
#if JOIN_LANES > 1
    [[unroll]] for (uint distance = 1; distance < JOIN_LANES; distance *= 2) {
        vec2 statistics = subgroupShuffleXor(vec2(whole.top, whole.total), distance);
        whole = merged(whole, Softmax(statistics.x, statistics.y, subgroupShuffleXor(whole.weighted, distance)));
    }
#endif
    vec4 result = whole.weighted * softmax_scale(whole.total);
    if (is_wanted && thread_index() % JOIN_LANES == 0) finish(uvec3(head, query, 4 * vector), float[](result.x, result.y, result.z, result.w));
}
#endif
