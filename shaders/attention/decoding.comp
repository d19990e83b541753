// Attention for one query of each of HEAD_BLOCK heads that share their keys, as in decoding. Its time goes into waiting
// for memory, so keys and values are loaded together, and no thread waits for another until the end.
//
// LANES threads, each with eight elements, form a slice, which takes every SLICES-th key and has a softmax of its own.
// Many keys are also shared out among up to SPLITS workgroups. The last of those to finish joins what they found, or
// where it cannot count on seeing that, a second launch that ONLY_JOINS.

#include "attention/scores.glsl"
#include "lib/lanes.glsl"

const uint SLICES = THREADS / LANES, UNROLL = KEY_BLOCK / SLICES, VECTORS = 2 * LANES;
uint slice() { return thread_index() / LANES; }

float top[HEAD_BLOCK], total[HEAD_BLOCK];
vec4 sums[HEAD_BLOCK][2];
shared vec2 all_statistics[HEAD_BLOCK][SLICES];
shared vec4 all_sums[HEAD_BLOCK][SLICES][VECTORS];

void start() {
    EACH(head, HEAD_BLOCK) {
        top[head] = -INFINITY;
        total[head] = 0.0;
        sums[head] = vec4[](vec4(0.0), vec4(0.0));
    }
}

// Adds UNROLL values, each of which stands for `counts` of that score.
void add(uint head, float scores[UNROLL], float counts[UNROLL], float values[UNROLL][8]) {
    float new_top = top[head];
    EACH(u, UNROLL) new_top = max(new_top, scores[u]);
    float factor = softmax_weight(top[head], new_top);
    top[head] = new_top;
    total[head] *= factor;
    EACH(j, 2) sums[head][j] *= factor;
    EACH(u, UNROLL) {
        float weight = softmax_weight(scores[u], new_top);
        total[head] += weight * counts[u];
        EACH(i, 8) sums[head][i / 4][i % 4] += weight * values[u][i];
    }
}

// This lane's part of a line of `depth` elements, with zeros past its end.
#define LOAD(load, head, token, depth, values) { \
    load(uvec3(head, token, min(8 * lane(), (depth - 1) & ~7u)), values); \
    if (depth < 8 * LANES) EACH(i, 8) values[i] = 8 * lane() + i < depth ? values[i] : 0.0; \
}

void attend(uint first, uint end) {
    float q[HEAD_BLOCK][8], ones[UNROLL];
    EACH(head, HEAD_BLOCK) LOAD(load_q, work.head + head, work.first_query, DEPTH, q[head])
    EACH(u, UNROLL) ones[u] = 1.0;
    [[dont_unroll]] for (; first < end; first += KEY_BLOCK) {
        // Keys past the end repeat the last, and are masked.
        float k[UNROLL][8], v[UNROLL][8], scores[UNROLL];
        EACH(u, UNROLL) LOAD(load_k, work.head, min(first + u * SLICES + slice(), end - 1), DEPTH, k[u])
        EACH(u, UNROLL) LOAD(load_v, work.head, min(first + u * SLICES + slice(), end - 1), VALUE_DEPTH, v[u])
        EACH(u, UNROLL) EACH(i, 8) v[u][i] = first + u * SLICES + slice() < end ? v[u][i] : 0.0;
        EACH(head, HEAD_BLOCK) {
            EACH(u, UNROLL) {
                float product = 0.0;
                EACH(i, 8) product += q[head][i] * k[u][i];
                scores[u] = score(lanes_add(product), work.head + head, work.first_query, first + u * SLICES + slice());
            }
            add(head, scores, ones, v);
        }
    }
}

#if SPLITS > 1
layout(buffer_reference, std430, buffer_reference_align = 16) coherent buffer Found { vec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer Counters { uint at[]; };

// What a workgroup found for a head: its sums, and then its statistics.
uint found_at(uint head, uint split) { return (((work.head + head) * QUERIES + work.first_query) * SPLITS + split) * (VECTORS + 1); }

// Takes what each of `used` workgroups found as one key.
void join(uint used) {
    EACH(head, HEAD_BLOCK) EACH(turn, (SPLITS + KEY_BLOCK - 1) / KEY_BLOCK) {
        float scores[UNROLL], counts[UNROLL], values[UNROLL][8];
        EACH(u, UNROLL) {
            uint split = turn * KEY_BLOCK + u * SLICES + slice(), first = found_at(head, split);
            vec4 found[3] = vec4[](vec4(0.0), vec4(0.0), vec4(-INFINITY, 0.0, 0.0, 0.0));
            if (turn * KEY_BLOCK + u * SLICES < SPLITS && split < used) {
                EACH(j, 3) found[j] = Found(found_address).at[first + (j < 2 ? 2 * lane() + j : VECTORS)];
            }
            EACH(i, 8) values[u][i] = found[i / 4][i % 4];
            scores[u] = found[2].x;
            counts[u] = found[2].y;
        }
        add(head, scores, counts, values);
    }
}
#endif

// Joins the slices. The result is finished if it `is_whole`, and otherwise left for `join`.
void hand_over(bool is_whole, uint split) {
    EACH(head, HEAD_BLOCK) {
        if (lane() == 0) all_statistics[head][slice()] = vec2(top[head], total[head]);
        EACH(j, 2) all_sums[head][slice()][2 * lane() + j] = sums[head][j];
    }
    barrier();
    for (uint item = thread_index(); item < HEAD_BLOCK * VECTORS; item += THREADS) {
        uint head = item / VECTORS, vector = item % VECTORS;
        float largest = -INFINITY, whole = 0.0;
        vec4 sum = vec4(0.0);
        EACH(other, SLICES) largest = max(largest, all_statistics[head][other].x);
        EACH(other, SLICES) {
            float weight = softmax_weight(all_statistics[head][other].x, largest);
            whole += weight * all_statistics[head][other].y;
            sum += weight * all_sums[head][other][vector];
        }
        if (is_whole) {
            sum *= softmax_scale(whole);
            uvec3 at = uvec3(work.head + head, work.first_query, 4 * vector);
            if (at.z < RESULT_DEPTH) finish(at, float[](sum.x, sum.y, sum.z, sum.w));
            continue;
        }
#if SPLITS > 1
        Found(found_address).at[found_at(head, split) + vector] = sum;
        if (vector == 0) Found(found_address).at[found_at(head, split) + VECTORS] = vec4(largest, whole, 0.0, 0.0);
#endif
    }
}

#ifdef counters_address
shared bool is_last;

// Whether all of the other `used` workgroups have handed over. The last one leaves the counter at zero for the next run.
bool arrives_last(uint used) {
    memoryBarrierBuffer();
    barrier();
    if (thread_index() == 0) {
        uint own = work.head * QUERIES + work.first_query;
        is_last = atomicAdd(Counters(counters_address).at[own], 1) == used - 1;
        if (is_last) Counters(counters_address).at[own] = 0;
    }
    memoryBarrierBuffer();
    barrier();
    return is_last;
}
#endif

void main() {
    if (is_spare()) return;
    uint split = find_work();
    // The keys are shared out by how many are seen, not by how many there is room for.
    uint blocks = (work.end_key - work.first_key + KEY_BLOCK - 1) / KEY_BLOCK;
    uint share = max((blocks + SPLITS - 1) / SPLITS, FEWEST_BLOCKS), used = max((blocks + share - 1) / share, 1);
    if (split >= used || (ONLY_JOINS != 0 && used == 1)) return;
#if !ONLY_JOINS
    start();
    uint first = work.first_key + split * share * KEY_BLOCK;
    attend(first, min(work.end_key, first + share * KEY_BLOCK));
    hand_over(used == 1, split);
#endif
#ifdef counters_address
    if (used == 1 || !arrives_last(used)) return;
#endif
#if ONLY_JOINS || defined(counters_address)
    start();
    join(used);
    hand_over(true, 0);
#endif
}
