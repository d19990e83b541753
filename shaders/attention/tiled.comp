// Attention in f32 arithmetic, for QUERY_BLOCK queries. With few queries the keys are also cut into
// SPLITS, each with a workgroup of its own, and attention/combine.comp joins their results.
//
// The threads change roles in each block: one for each key to score it, LANES for each query to
// weigh the scores, and a grid of keys by chunks of the value to sum.

#include "attention/scores.glsl"
#include "lib/lanes.glsl"

const uint CHUNKS = (DEPTH + 7) / 8, SLICES = THREADS / VALUE_CHUNKS;
shared vec4 queries[QUERY_BLOCK][2 * CHUNKS];
shared float weights[QUERY_BLOCK][KEY_BLOCK];
shared float factors[QUERY_BLOCK];
shared vec4 partial_sums[THREADS];

void load_queries() {
    for (uint i = thread_index(); i < QUERY_BLOCK * CHUNKS; i += THREADS) {
        uint query = i / CHUNKS, chunk = i % CHUNKS;
        float q[8];
        load_q(uvec3(work.head, min(work.first_query + query, QUERIES - 1), 8 * chunk), q);
        EACH(j, 8) q[j] = 8 * chunk + j < DEPTH ? q[j] : 0.0;
        queries[query][2 * chunk] = vec4(q[0], q[1], q[2], q[3]);
        queries[query][2 * chunk + 1] = vec4(q[4], q[5], q[6], q[7]);
    }
}

void score_key(uint key, uint end) {
    float products[QUERY_BLOCK];
    EACH(query, QUERY_BLOCK) products[query] = 0.0;
    for (uint first = 0; first < CHUNKS; first += UNROLL) {
        float k[UNROLL][8];
        EACH(u, UNROLL) load_k(uvec3(work.head, min(key, end - 1), 8 * (first + u)), k[u]);
        EACH(u, UNROLL) EACH(query, QUERY_BLOCK) EACH(j, 2) {
            vec4 four = vec4(k[u][4 * j], k[u][4 * j + 1], k[u][4 * j + 2], k[u][4 * j + 3]);
            products[query] += dot(queries[query][2 * (first + u) + j], four);
        }
    }
    EACH(query, QUERY_BLOCK) weights[query][thread_index()] = score(products[query], work.first_query + query, key);
}

// Turns the scores of this thread's query into weights.
void weigh(inout float top, inout float total) {
    uint query = thread_index() / LANES;
    float new_top = top, sum = 0.0;
    EACH(i, KEY_BLOCK / LANES) new_top = max(new_top, weights[query][i * LANES + lane()]);
    new_top = lanes_larger(new_top);
    EACH(i, KEY_BLOCK / LANES) {
        float weight = softmax_weight(weights[query][i * LANES + lane()], new_top);
        weights[query][i * LANES + lane()] = weight;
        sum += weight;
    }
    float factor = softmax_weight(top, new_top);
    if (lane() == 0) factors[query] = factor;
    total = total * factor + sum;
    top = new_top;
}

void main() {
    if (is_spare()) return;
    uint split = workgroup();
    find_work(split);
    uint column = (take(split, VALUE_PARTS) * VALUE_CHUNKS + thread_index() % VALUE_CHUNKS) * 4, slice = thread_index() / VALUE_CHUNKS;
    // The keys are shared out by how many are seen, not by how many there is room for.
    uint share = (work.end_key - work.first_key + SPLITS * KEY_BLOCK - 1) / (SPLITS * KEY_BLOCK) * KEY_BLOCK;
    uint end = min(work.end_key, work.first_key + (split + 1) * share);

    float top = -INFINITY, total = 0.0;
    vec4 sums[QUERY_BLOCK];
    EACH(query, QUERY_BLOCK) sums[query] = vec4(0.0);
    load_queries();
    for (uint first = work.first_key + split * share; first < end; first += KEY_BLOCK) {
        barrier();
        score_key(first + thread_index(), end);
        barrier();
        weigh(top, total);
        barrier();
        EACH(query, QUERY_BLOCK) sums[query] *= factors[query];
        for (uint next = slice; first + next < min(end, first + KEY_BLOCK) && column < VALUE_DEPTH; next += VALUE_UNROLL * SLICES) {
            float v[VALUE_UNROLL][4];
            EACH(u, VALUE_UNROLL) load_v(uvec3(work.head, min(first + next + u * SLICES, end - 1), column), v[u]);
            EACH(u, VALUE_UNROLL) EACH(query, QUERY_BLOCK) {
                sums[query] += weights[query][next + u * SLICES] * vec4(v[u][0], v[u][1], v[u][2], v[u][3]);
            }
        }
    }

    total = lanes_add(total);
    barrier();
    if (lane() == 0) factors[thread_index() / LANES] = softmax_scale(total);
#if IS_SPLIT
    uint own = work.first_query + thread_index() / LANES;
    if (lane() == 0 && own < QUERIES) store_statistics(uvec3(split * HEADS.value + work.head, own, 0), float[](top, total));
#endif
    EACH(query, QUERY_BLOCK) {
        partial_sums[thread_index()] = sums[query];
        barrier();
        if (slice == 0 && column < VALUE_DEPTH && work.first_query + query < QUERIES) {
            vec4 sum = vec4(0.0);
            for (uint other = 0; other < SLICES; other++) sum += partial_sums[other * VALUE_CHUNKS + thread_index()];
            sum *= factors[query];
            finish(uvec3(split * HEADS.value + work.head, work.first_query + query, column), float[](sum.x, sum.y, sum.z, sum.w));
        }
        barrier();
    }
}
