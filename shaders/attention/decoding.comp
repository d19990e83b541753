// Attention for one query of each of HEAD_BLOCK heads that share their keys, as in decoding. Its time goes into waiting
// for memory, so keys and values are loaded together, and no thread waits for another until the end.
//
// LANES threads, each with eight elements, form a slice, which takes every SLICES-th key and has a softmax of its own.
// Many keys are also split among workgroups. The last of those to finish JOINS their partials, or else attention/join.comp.
// Expects: HEAD_BLOCK, HEAD_SIZE, JOINS, JOIN_LANES, KEY_BLOCK, LANES, QUERIES, RESULT_SIZE, VALUE_SIZE

#include "attention/scores.glsl"
#include "lib/lanes.glsl"

const uint SLICES = THREADS / LANES, UNROLL = KEY_BLOCK / SLICES, VECTORS = 2 * LANES;
uint slice() { return thread_index() / LANES; }

float top[HEAD_BLOCK], total[HEAD_BLOCK];
vec4 acc[HEAD_BLOCK][2];
shared vec2 slice_statistics[HEAD_BLOCK][SLICES];
shared vec4 slice_acc[HEAD_BLOCK][SLICES][VECTORS];

void add(uint head, float scores[UNROLL], float values[UNROLL][8]) {
    float new_top = top[head];
    EACH(u, UNROLL) new_top = max(new_top, scores[u]);
    float factor = softmax_weight(top[head], new_top);
    top[head] = new_top;
    total[head] *= factor;
    EACH(j, 2) acc[head][j] *= factor;
    EACH(u, UNROLL) {
        float weight = softmax_weight(scores[u], new_top);
        total[head] += weight;
        EACH(i, 8) acc[head][i / 4][i % 4] += weight * values[u][i];
    }
}

// This lane's part of a line of `head_size` elements, with zeros past its end.
#define LOAD(load, head, token, head_size, values) { \
    load(uvec3(head, token, min(8 * lane(), (head_size - 1) & ~7u)), values); \
    if (head_size < 8 * LANES) EACH(i, 8) values[i] = 8 * lane() + i < head_size ? values[i] : 0.0; \
}

// The lanes deal out the products, so that each is added up and scored once.
void find_scores(uint first, float q[HEAD_BLOCK][8], float k[UNROLL][8], out float scores[HEAD_BLOCK][UNROLL]) {
    const uint COUNT = HEAD_BLOCK * UNROLL, DEALT = min(COUNT, min(LANES, SUBGROUP_SIZE));
    float sums[COUNT];
    EACH(n, COUNT) {
        sums[n] = 0.0;
        EACH(i, 8) sums[n] += q[n / UNROLL][i] * k[n % UNROLL][i];
    }
    DEAL_SUMS(sums, COUNT, DEALT)
    EACH(i, COUNT / DEALT) {
        uint n = i * DEALT + lane() % DEALT;
        sums[i] = score(sums[i], work.head + n / UNROLL, work.first_query, first + n % UNROLL * SLICES + slice());
    }
    EACH(n, COUNT) scores[n / UNROLL][n % UNROLL] = dealt_to(n % DEALT, DEALT, sums[n / DEALT]);
}

void attend(uint first, uint end) {
    float q[HEAD_BLOCK][8];
    EACH(head, HEAD_BLOCK) LOAD(load_q, work.head + head, work.first_query, HEAD_SIZE, q[head])
    [[dont_unroll]] for (; first < end; first += KEY_BLOCK) {
        // Keys past the end repeat the last, and are masked.
        float k[UNROLL][8], v[UNROLL][8], scores[HEAD_BLOCK][UNROLL];
        EACH(u, UNROLL) LOAD(load_k, work.head, min(first + u * SLICES + slice(), end - 1), HEAD_SIZE, k[u])
        EACH(u, UNROLL) LOAD(load_v, work.head, min(first + u * SLICES + slice(), end - 1), VALUE_SIZE, v[u])
        find_scores(first, q, k, scores);
        if (first + KEY_BLOCK > end) EACH(u, UNROLL) EACH(i, 8) v[u][i] = first + u * SLICES + slice() < end ? v[u][i] : 0.0;
        EACH(head, HEAD_BLOCK) add(head, scores[head], v);
    }
}

// Joins the slices. If this kernel JOINS several splits, the result is one of the partials.
void finish_slices() {
    EACH(head, HEAD_BLOCK) {
        if (lane() == 0) slice_statistics[head][slice()] = vec2(top[head], total[head]);
        EACH(j, 2) slice_acc[head][slice()][2 * lane() + j] = acc[head][j];
    }
    barrier();
    for (uint item = thread_index(); item < HEAD_BLOCK * VECTORS; item += THREADS) {
        uint head = item / VECTORS, vector = item % VECTORS;
        float largest = -INFINITY, row_total = 0.0;
        vec4 sum = vec4(0.0);
        EACH(other, SLICES) largest = max(largest, slice_statistics[head][other].x);
        EACH(other, SLICES) {
            float weight = softmax_weight(slice_statistics[head][other].x, largest);
            row_total += weight * slice_statistics[head][other].y;
            sum += weight * slice_acc[head][other][vector];
        }
        sum *= close_softmax(work.head + head, largest, row_total);
        uvec3 at = uvec3(work.result_head + head, work.first_query, 4 * vector);
        if (at.z >= RESULT_SIZE) continue;
#if JOINS
        if (work.used_splits > 1) {
            PARTIAL(at.x, at.y, vector) = sum;
            if (vector == 0) keep_statistics(at.x, at.y, largest, row_total);
            continue;
        }
#else
        if (vector == 0) keep_statistics(at.x, at.y, largest, row_total);
#endif
        finish(at, float[](sum.x, sum.y, sum.z, sum.w));
    }
}

#if JOINS
#include "lib/counters.glsl"

shared bool is_last;

void join_if_last() {
    memoryBarrierBuffer();
    barrier();
    if (thread_index() == 0) is_last = arrives_last(work.head * QUERIES + work.first_query, work.used_splits);
    memoryBarrierBuffer();
    barrier();
    if (!is_last) return;
    const uint VECTOR_COUNT = HEAD_BLOCK * RESULT_VECTORS, AT_ONCE = THREADS / JOIN_LANES;
    EACH(turn, (VECTOR_COUNT + AT_ONCE - 1) / AT_ONCE) {
        uint item = turn * AT_ONCE + thread_index() / JOIN_LANES, within = min(item, VECTOR_COUNT - 1);
        join(work.head + within / RESULT_VECTORS, work.first_query, within % RESULT_VECTORS, work.used_splits, item < VECTOR_COUNT);
    }
}
#endif

void main() {
    if (is_spare()) return;
    find_work();
    if (is_empty_split()) return;
    EACH(head, HEAD_BLOCK) {
        top[head] = -INFINITY;
        total[head] = 0.0;
        acc[head] = vec4[](vec4(0.0), vec4(0.0));
    }
    attend(work.first_key, work.end_key);
    finish_slices();
#if JOINS
    if (work.used_splits > 1) join_if_last();
#endif
}
