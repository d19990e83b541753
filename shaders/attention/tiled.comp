// Attention in f32 arithmetic, as two register-tiled matmuls. LANES threads share ROWS queries: each scores every
// LANES-th vector of four keys of a block, and then sums every LANES-th vector of the values.
//
// Operands pass through shared memory in tiles: TILE_K elements of the queries and keys, or the values of TILE_K keys.
// Expects: HEAD_SIZE, KEY_BLOCK, LANES, QUERIES, QUERY_BLOCK, RESULT_SIZE, ROWS, SCALE, TILE_K, VALUE_BLOCK, VALUE_SIZE

#include "attention/scores.glsl"
#include "lib/lanes.glsl"

const uint KEY_LINE = KEY_BLOCK / 4, KEY_VECTORS = KEY_LINE / LANES;
const uint VALUE_LINE = VALUE_BLOCK / 4, VALUE_VECTORS = VALUE_LINE / LANES;

// The lines of queries and of weights each have a vector of padding. Keys are transposed: a line has one element of each.
const uint QUERY_LINE = TILE_K / 4 + 1, QUERIES_START = TILE_K * KEY_LINE;
shared vec4 staged[max(QUERIES_START + QUERY_BLOCK * QUERY_LINE, TILE_K * VALUE_LINE)];
shared vec4 weights[QUERY_BLOCK][KEY_LINE + 1];

vec4 acc[ROWS][VALUE_VECTORS];
// `total` is only this thread's part.
float top[ROWS], total[ROWS];

// Neighbouring threads have neighbouring queries, which spreads them over the memory's banks.
uint own_row(uint row) {
    return row * (THREADS / LANES) + thread_index() / (LANES * LANE_STRIDE) * LANE_STRIDE + thread_index() % LANE_STRIDE;
}
uint own_vector(uint j) { return j * LANES + lane(); }

// `count` lines of `length` elements from `corner` on, which are fetched while the last tile is multiplied, and then stashed.
// Chunks past `end` repeat the last.
#define EACH_CHUNK(count, length, corner, end, action) EACH(i, (count * length / 8 + THREADS - 1) / THREADS) { \
    uint chunk = i * THREADS + thread_index(); \
    uvec2 place = uvec2(chunk / (length / 8), chunk % (length / 8) * 8), wanted = corner + place; \
    uvec3 at = uvec3(work.head, min(wanted, uvec2(end.x - 1, (end.y - 1) & ~7u))); \
    if (count * length / 8 % THREADS == 0 || place.x < count) action \
}
#define EACH_QUERY_CHUNK(first_k, action) EACH_CHUNK(QUERY_BLOCK, TILE_K, uvec2(work.first_query, first_k), uvec2(QUERIES, HEAD_SIZE), action)
#define EACH_KEY_CHUNK(first, first_k, action) EACH_CHUNK(KEY_BLOCK, TILE_K, uvec2(first, first_k), uvec2(work.end_key, HEAD_SIZE), action)
#define EACH_VALUE_CHUNK(first, action) EACH_CHUNK(TILE_K, VALUE_BLOCK, uvec2(first, work.first_value), uvec2(work.end_key, VALUE_SIZE), action)

Chunk q_fetched[(QUERY_BLOCK * TILE_K / 8 + THREADS - 1) / THREADS], k_fetched[(KEY_BLOCK * TILE_K / 8 + THREADS - 1) / THREADS];
Chunk v_fetched[(TILE_K * VALUE_BLOCK / 8 + THREADS - 1) / THREADS];

void fetch_keys(uint first, uint first_k) {
    EACH_QUERY_CHUNK(first_k, q_fetched[i] = q_fetch(at);)
    EACH_KEY_CHUNK(first, first_k, k_fetched[i] = k_fetch(at);)
}

void fetch_values(uint first) { EACH_VALUE_CHUNK(first, v_fetched[i] = v_fetch(at);) }

void stash_chunk(uint start, float values[8]) {
    staged[start] = uintBitsToFloat(as_chunk(values).a);
    staged[start + 1] = uintBitsToFloat(as_chunk(values).b);
}

float within_head(float value, uint element) { return HEAD_SIZE % TILE_K == 0 || element < HEAD_SIZE ? value : 0.0; }

void stash_keys(uint first, uint first_k) {
    float values[8];
    EACH_QUERY_CHUNK(first_k, {
        q_values(q_fetched[i], at, values);
        EACH(e, 8) values[e] = within_head(values[e], wanted.y + e);
        stash_chunk(QUERIES_START + place.x * QUERY_LINE + place.y / 4, values);
    })
    EACH_KEY_CHUNK(first, first_k, {
        k_values(k_fetched[i], at, values);
        EACH(e, 8) staged[(place.y + e) * KEY_LINE + place.x / 4][place.x % 4] = within_head(values[e], wanted.y + e);
    })
}

void stash_values(uint first) {
    float values[8];
    EACH_VALUE_CHUNK(first, {
        v_values(v_fetched[i], at, values);
        EACH(e, 8) values[e] = wanted.x < work.end_key ? values[e] : 0.0;
        stash_chunk(place.x * VALUE_LINE + place.y / 4, values);
    })
}

// Adds to `results` the staged lines of `vectors` for each lane, times four `factors` for each `row` and `word`.
// One factor serves a run of multiply-adds, each of which then reads only two registers.
#define MULTIPLY(results, vectors, factors) EACH(word, TILE_K / 4) { \
    vec4 left[ROWS], right[vectors]; \
    EACH(row, ROWS) left[row] = factors; \
    EACH(e, 4) { \
        EACH(j, vectors) right[j] = staged[(4 * word + e) * vectors * LANES + own_vector(j)]; \
        EACH(row, ROWS) EACH(j, vectors) results[row][j] += left[row][e] * right[j]; \
    } \
}

void multiply_keys(uint first, out vec4 products[ROWS][KEY_VECTORS]) {
    EACH(row, ROWS) EACH(j, KEY_VECTORS) products[row][j] = vec4(0.0);
    [[dont_unroll]] for (uint first_k = 0; first_k < HEAD_SIZE; first_k += TILE_K) {
        barrier();
        stash_keys(first, first_k);
        barrier();
        // After the last tile comes the first of the next block.
        if (first_k + TILE_K < HEAD_SIZE) fetch_keys(first, first_k + TILE_K);
        else fetch_keys(first + KEY_BLOCK, 0);
        MULTIPLY(products, KEY_VECTORS, staged[QUERIES_START + own_row(row) * QUERY_LINE + word])
    }
}

// One branch for all of the rows lets the compiler interleave what follows.
void turn_into_scores(uint first, inout vec4 products[ROWS][KEY_VECTORS]) {
    if (is_unmasked(first)) {
        EACH(row, ROWS) EACH(j, KEY_VECTORS) products[row][j] *= SCALE;
        return;
    }
    EACH(row, ROWS) EACH(j, KEY_VECTORS) EACH(e, 4) {
        products[row][j][e] = score(products[row][j][e], work.head, work.first_query + own_row(row), first + 4 * own_vector(j) + e);
    }
}

// Turns the scores of one query into weights, and rescales what it has so far.
void weigh(uint row, vec4 scores[KEY_VECTORS]) {
    float new_top = top[row];
    EACH(j, KEY_VECTORS) EACH(e, 4) new_top = max(new_top, scores[j][e]);
    new_top = lanes_larger(new_top);
    float factor = softmax_weight(top[row], new_top);
    top[row] = new_top;
    total[row] *= factor;
    EACH(j, VALUE_VECTORS) acc[row][j] *= factor;
    EACH(j, KEY_VECTORS) {
        vec4 four;
        EACH(e, 4) four[e] = softmax_weight(scores[j][e], new_top);
        EACH(e, 4) total[row] += four[e];
        weights[own_row(row)][own_vector(j)] = four;
    }
}

void add_values(uint first) {
    [[dont_unroll]] for (uint first_k = 0; first_k < KEY_BLOCK; first_k += TILE_K) {
        barrier();
        stash_values(first + first_k);
        barrier();
        if (first_k + TILE_K < KEY_BLOCK) fetch_values(first + first_k + TILE_K);
        MULTIPLY(acc, VALUE_VECTORS, weights[own_row(row)][first_k / 4 + word])
    }
}

void main() {
    if (is_spare()) return;
    find_work();
    if (is_empty_split()) return;
    EACH(row, ROWS) {
        top[row] = -INFINITY;
        total[row] = 0.0;
        EACH(j, VALUE_VECTORS) acc[row][j] = vec4(0.0);
    }
    if (work.end_key > 0) fetch_keys(work.first_key, 0);
    [[dont_unroll]] for (uint first = work.first_key; first < work.end_key; first += KEY_BLOCK) {
        vec4 products[ROWS][KEY_VECTORS];
        multiply_keys(first, products);
        fetch_values(first);
        turn_into_scores(first, products);
        EACH(row, ROWS) weigh(row, products[row]);
        add_values(first);
    }
    EACH(row, ROWS) {
        float row_total = lanes_add(total[row]), scale = close_softmax(work.head, top[row], row_total);
        if (lane() == 0) keep_statistics(work.result_head, work.first_query + own_row(row), top[row], row_total);
        EACH(j, VALUE_VECTORS) {
            uvec3 at = uvec3(work.result_head, work.first_query + own_row(row), work.first_value + 4 * own_vector(j));
            vec4 sum = acc[row][j] * scale;
            if (at.y < QUERIES && at.z < RESULT_SIZE) finish(at, float[](sum.x, sum.y, sum.z, sum.w));
        }
    }
}
