// Attention in f32 arithmetic, as two register-tiled products. LANES threads share ROWS queries: each scores every
// LANES-th key of a block, and then sums every LANES-th vector of the values.
//
// Operands pass through shared memory in slabs: SLAB elements of the queries and keys, or the values of SLAB keys.

#include "attention/scores.glsl"
#include "lib/lanes.glsl"

const uint OWN_KEYS = KEY_BLOCK / LANES, OWN_VECTORS = VALUE_BLOCK / (4 * LANES);

// Lines of vectors, each with one of padding.
const uint SLAB_LINE = SLAB / 4 + 1, VALUE_LINE = VALUE_BLOCK / 4, KEYS_START = QUERY_BLOCK * SLAB_LINE;
shared vec4 staged[max((QUERY_BLOCK + KEY_BLOCK) * SLAB_LINE, SLAB * VALUE_LINE)];
shared vec4 weights[QUERY_BLOCK][KEY_BLOCK / 4 + 1];

vec4 sums[ROWS][OWN_VECTORS];
// `total` is only this thread's part.
float top[ROWS], total[ROWS];

// Neighbouring threads have neighbouring queries, which spreads them over the memory's banks.
uint own_row(uint row) { return row * (THREADS / LANES) + thread_index() / LANES; }

// `count` lines of `length` elements from `corner` on, which are fetched while the last slab is multiplied, and then stashed.
// Whatever lies past `end` becomes zeros.
#define EACH_CHUNK(count, length, corner, end, action) EACH(i, (count * length / 8 + THREADS - 1) / THREADS) { \
    uint chunk = i * THREADS + thread_index(); \
    uvec2 place = uvec2(chunk / (length / 8), chunk % (length / 8) * 8), wanted = corner + place; \
    uvec3 at = uvec3(work.head, min(wanted, uvec2(end.x - 1, (end.y - 1) & ~7u))); \
    if (count * length / 8 % THREADS == 0 || place.x < count) action \
}
#define FETCH(operand, count, length, corner, end) EACH_CHUNK(count, length, corner, end, operand##_fetched[i] = operand##_fetch(at);)
#define STASH(operand, count, length, corner, end, start, line) EACH_CHUNK(count, length, corner, end, { \
    float values[8]; \
    operand##_values(operand##_fetched[i], at, values); \
    if (wanted.x >= end.x || wanted.y + 8 > end.y) EACH(e, 8) values[e] = wanted.x < end.x && wanted.y + e < end.y ? values[e] : 0.0; \
    staged[start + place.x * line + place.y / 4] = uintBitsToFloat(as_chunk(values).a); \
    staged[start + place.x * line + place.y / 4 + 1] = uintBitsToFloat(as_chunk(values).b); \
})
Chunk q_fetched[(QUERY_BLOCK * SLAB / 8 + THREADS - 1) / THREADS], k_fetched[(KEY_BLOCK * SLAB / 8 + THREADS - 1) / THREADS];
Chunk v_fetched[(SLAB * VALUE_BLOCK / 8 + THREADS - 1) / THREADS];

void fetch_keys(uint first, uint slab) {
    FETCH(q, QUERY_BLOCK, SLAB, uvec2(work.first_query, slab), uvec2(QUERIES, DEPTH))
    FETCH(k, KEY_BLOCK, SLAB, uvec2(first, slab), uvec2(work.end_key, DEPTH))
}

void fetch_values(uint first) { FETCH(v, SLAB, VALUE_BLOCK, uvec2(first, work.first_value), uvec2(work.end_key, VALUE_DEPTH)) }

void multiply_keys(uint first, out float products[ROWS][OWN_KEYS]) {
    EACH(row, ROWS) EACH(key, OWN_KEYS) products[row][key] = 0.0;
    [[dont_unroll]] for (uint slab = 0; slab < DEPTH; slab += SLAB) {
        barrier();
        STASH(q, QUERY_BLOCK, SLAB, uvec2(work.first_query, slab), uvec2(QUERIES, DEPTH), 0, SLAB_LINE)
        STASH(k, KEY_BLOCK, SLAB, uvec2(first, slab), uvec2(work.end_key, DEPTH), KEYS_START, SLAB_LINE)
        barrier();
        // After the last slab comes the first of the next block.
        if (slab + SLAB < DEPTH) fetch_keys(first, slab + SLAB);
        else fetch_keys(first + KEY_BLOCK, 0);
        EACH(word, SLAB / 4) {
            vec4 q[ROWS];
            EACH(row, ROWS) q[row] = staged[own_row(row) * SLAB_LINE + word];
            EACH(key, OWN_KEYS) {
                vec4 k = staged[KEYS_START + (key * LANES + lane()) * SLAB_LINE + word];
                EACH(row, ROWS) EACH(e, 4) products[row][key] += q[row][e] * k[e];
            }
        }
    }
}

// Turns the products of one query into weights, and rescales what it has so far.
void weigh(uint row, uint first, float scores[OWN_KEYS]) {
    if (is_unmasked(first)) EACH(key, OWN_KEYS) scores[key] *= SCALE;
    else EACH(key, OWN_KEYS) scores[key] = score(scores[key], work.first_query + own_row(row), first + key * LANES + lane());
    float new_top = top[row];
    EACH(key, OWN_KEYS) new_top = max(new_top, scores[key]);
    new_top = lanes_larger(new_top);
    float factor = softmax_weight(top[row], new_top);
    top[row] = new_top;
    total[row] *= factor;
    EACH(j, OWN_VECTORS) sums[row][j] *= factor;
    EACH(key, OWN_KEYS) {
        uint place = key * LANES + lane();
        float weight = softmax_weight(scores[key], new_top);
        total[row] += weight;
        weights[own_row(row)][place / 4][place % 4] = weight;
    }
}

void add_values(uint first) {
    [[dont_unroll]] for (uint slab = 0; slab < KEY_BLOCK; slab += SLAB) {
        barrier();
        STASH(v, SLAB, VALUE_BLOCK, uvec2(first + slab, work.first_value), uvec2(work.end_key, VALUE_DEPTH), 0, VALUE_LINE)
        barrier();
        if (slab + SLAB < KEY_BLOCK) fetch_values(first + slab + SLAB);
        EACH(word, SLAB / 4) {
            vec4 own[ROWS];
            EACH(row, ROWS) own[row] = weights[own_row(row)][slab / 4 + word];
            EACH(e, 4) EACH(j, OWN_VECTORS) {
                vec4 v = staged[(4 * word + e) * VALUE_LINE + j * LANES + lane()];
                EACH(row, ROWS) sums[row][j] += own[row][e] * v;
            }
        }
    }
}

void main() {
    if (is_spare()) return;
    find_work();
    EACH(row, ROWS) {
        top[row] = -INFINITY;
        total[row] = 0.0;
        EACH(j, OWN_VECTORS) sums[row][j] = vec4(0.0);
    }
    if (work.end_key > 0) fetch_keys(work.first_key, 0);
    [[dont_unroll]] for (uint first = work.first_key; first < work.end_key; first += KEY_BLOCK) {
        float products[ROWS][OWN_KEYS];
        multiply_keys(first, products);
        fetch_values(first);
        EACH(row, ROWS) weigh(row, first, products[row]);
        add_values(first);
    }
    EACH(row, ROWS) {
        float scale = softmax_scale(lanes_add(total[row]));
        EACH(j, OWN_VECTORS) {
            uvec3 at = uvec3(work.head, work.first_query + own_row(row), work.first_value + 4 * (j * LANES + lane()));
            vec4 sum = sums[row][j] * scale;
            if (at.y < QUERIES && at.z < RESULT_DEPTH) finish(at, float[](sum.x, sum.y, sum.z, sum.w));
        }
    }
}
