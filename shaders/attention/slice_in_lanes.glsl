// A slice of attention/decoding.comp in f32 arithmetic. Each of its threads has eight elements, and it takes every SLICES-th key.
// Expects: HEAD_BLOCK, HEAD_SIZE, KEY_BLOCK, LANES, SLICES, VALUE_SIZE

#include "lib/lanes.glsl"

const uint UNROLL = KEY_BLOCK / SLICES;
float top[HEAD_BLOCK], total[HEAD_BLOCK];
vec4 acc[HEAD_BLOCK][2];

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
    EACH(head, HEAD_BLOCK) {
        top[head] = -INFINITY;
        total[head] = 0.0;
        acc[head] = vec4[](vec4(0.0), vec4(0.0));
    }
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
    EACH(head, HEAD_BLOCK) {
        if (lane() == 0) slice_statistics[head][slice()] = vec2(top[head], total[head]);
        EACH(j, 2) slice_acc[head][slice()][2 * lane() + j] = acc[head][j];
    }
}
