// Attention on KHR_cooperative_matrix. Each subgroup has MATRIX_M queries, and LANES threads for each.
//
// A matrix does not say which thread holds which element, so whatever concerns rows (the softmax,
// rescaling, the epilogue) passes through the subgroup's own patch of shared memory.
// Expects: HEAD_SIZE, HOLDS_QUERIES, KEY_BLOCK, LANES, MATRIX_K, MATRIX_M, MATRIX_N, QUERIES, QUERY_BLOCK, RESULT_SIZE, SCALE, VALUE_BLOCK

#include "attention/scores.glsl"
#include "attention/staging.glsl"

#define Left coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define Right coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Accumulator coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

// Rescaling is slow here, so `top` may lag this far behind the largest score. Weights then stay below 256.
const float LAG = 5.5;

// Unless a thread has the registers to hold them, the queries stay in the patch, beside their scores.
const uint PATCH_LINE = KEY_BLOCK / 4 + 1 + (HOLDS_QUERIES != 0 ? 0 : HEAD_SIZE / 8), OWN_SCORES = KEY_BLOCK / LANES;
shared uvec4 patches[QUERY_BLOCK * PATCH_LINE];

Left queries[HEAD_SIZE / MATRIX_K];
Accumulator acc[VALUE_BLOCK / MATRIX_N];
// `total` is only this thread's part.
float top, total;

// A query's lanes lie MATRIX_M threads apart, so that neighbours read different banks.
uint own_row() { return gl_SubgroupID * MATRIX_M + gl_SubgroupInvocationID % MATRIX_M; }
uint own_part() { return gl_SubgroupInvocationID / MATRIX_M; }
uint own_line() { return own_row() * PATCH_LINE; }
uint patch_start() { return gl_SubgroupID * MATRIX_M * PATCH_LINE; }
uint query_word(uint d) { return HOLDS_QUERIES != 0 ? 0 : KEY_BLOCK / 4 + d * MATRIX_K / 8; }
#define ACROSS_PARTS(value, combine) \
    [[unroll]] for (uint distance = MATRIX_M; distance < SUBGROUP_SIZE; distance *= 2) value = combine(value, subgroupShuffleXor(value, distance));

// They come through the subgroup's own patch. Taking turns at the keys' memory makes AMD's compiler hold them twice.
void load_queries() {
    const uint WORDS = MATRIX_K / 8;
    uint query = min(work.first_query + own_row(), QUERIES - 1);
    EACH(d, HEAD_SIZE / MATRIX_K) {
        EACH(turn, (WORDS + LANES - 1) / LANES) {
            uint word = turn * LANES + own_part();
            uvec3 at = uvec3(work.head, query, d * MATRIX_K + 8 * word);
            if (LANES <= WORDS || word < WORDS) patches[own_line() + query_word(d) + word] = uvec4_at(advance(q_address, 2 * q_offset(at)));
        }
        subgroupBarrier();
        if (HOLDS_QUERIES != 0) coopMatLoad(queries[d], patches, patch_start(), PATCH_LINE, ROW_MAJOR);
        subgroupBarrier();
    }
}

// Raises `top` if any row has got too far ahead of it. The barriers stay outside the branches, since lavapipe
// needs every subgroup of a workgroup to pass the same ones.
void catch_up(float largest) {
    bool is_behind = subgroupAny(largest > top + LAG);
    subgroupBarrier();
    if (is_behind) {
        ACROSS_PARTS(largest, max)
        float factor = softmax_weight(top, max(top, largest));
        top = max(top, largest);
        total *= factor;
        if (own_part() == 0) EACH(word, MATRIX_N / 4) patches[own_line() + word] = uvec4(floatBitsToUint(factor));
    }
    subgroupBarrier();
    if (is_behind) {
        Accumulator factors;
        coopMatLoad(factors, patches, patch_start(), PATCH_LINE, ROW_MAJOR);
        EACH(j, VALUE_BLOCK / MATRIX_N) acc[j] *= factors;
    }
    subgroupBarrier();
}

// Replaces the products in the patch by weights.
void weigh(uint first, bool is_plain) {
    float scores[OWN_SCORES], largest = -INFINITY;
    EACH(word, OWN_SCORES / 4) {
        vec4 four = uintBitsToFloat(patches[own_line() + own_part() * OWN_SCORES / 4 + word]);
        EACH(i, 4) scores[4 * word + i] = four[i];
    }
    if (!is_plain) EACH(i, OWN_SCORES) scores[i] = score(scores[i], work.head, work.first_query + own_row(), first + own_part() * OWN_SCORES + i);
    EACH(i, OWN_SCORES) largest = max(largest, scores[i]);
    catch_up(is_plain ? largest * SCALE : largest);
    EACH(word, OWN_SCORES / 8) {
        float weights[8];
        EACH(i, 8) weights[i] = weight_of(scores[8 * word + i], top, is_plain);
        EACH(i, 8) total += weights[i];
        uvec4 pairs;
        EACH(i, 4) pairs[i] = pack_operands(weights[2 * i], weights[2 * i + 1]);
        patches[own_line() + own_part() * OWN_SCORES / 8 + word] = pairs;
    }
}

void attend(uint first, bool is_plain) {
    barrier();
    fetch_values(first);
    Accumulator products[KEY_BLOCK / MATRIX_N];
    EACH(j, KEY_BLOCK / MATRIX_N) products[j] = Accumulator(0.0);
    EACH(d, HEAD_SIZE / MATRIX_K) EACH(j, KEY_BLOCK / MATRIX_N) {
        if (HOLDS_QUERIES == 0 && j == 0) coopMatLoad(queries[d], patches, patch_start() + query_word(d), PATCH_LINE, ROW_MAJOR);
        Right keys;
        coopMatLoad(keys, k_staged, j * MATRIX_N * k_LINE + d * MATRIX_K / 8, k_LINE, gl_CooperativeMatrixLayoutColumnMajor);
        products[j] = coopMatMulAdd(queries[d], keys, products[j]);
    }
    EACH(j, KEY_BLOCK / MATRIX_N) coopMatStore(products[j], patches, patch_start() + j * MATRIX_N / 4, PATCH_LINE, ROW_MAJOR);
    stash_values(first, is_plain);
    barrier();
    fetch_keys(first + KEY_BLOCK);
    weigh(first, is_plain);
    subgroupBarrier();
    EACH(step, KEY_BLOCK / MATRIX_K) {
        Left weights;
        coopMatLoad(weights, patches, patch_start() + step * MATRIX_K / 8, PATCH_LINE, ROW_MAJOR);
        EACH(j, VALUE_BLOCK / MATRIX_N) {
            Right values;
            coopMatLoad(values, v_staged, step * MATRIX_K * v_LINE + j * MATRIX_N / 8, v_LINE, ROW_MAJOR);
            acc[j] = coopMatMulAdd(weights, values, acc[j]);
        }
    }
    stash_keys();
}

void main() {
    if (is_spare()) return;
    find_work();
    if (is_empty_split()) return;
    load_queries();
    top = -INFINITY;
    total = 0.0;
    EACH(j, VALUE_BLOCK / MATRIX_N) acc[j] = Accumulator(0.0);
    uint first = work.first_key, query = work.first_query + own_row();
    if (work.end_key > 0) fetch_keys(first);
    stash_keys();
    EACH_BLOCK(first, attend(first, true);, attend(first, false);)

    ACROSS_PARTS(total, add)
    float scale = close_softmax(work.head, top, total);
    if (own_part() == 0) keep_statistics(work.result_head, query, top, total);
    EACH(j, VALUE_BLOCK / MATRIX_N) {
        subgroupBarrier();
        coopMatStore(acc[j], patches, patch_start(), PATCH_LINE, ROW_MAJOR);
        subgroupBarrier();
        for (uint word = own_part(); word < MATRIX_N / 4 && query < QUERIES; word += LANES) {
            vec4 sum = uintBitsToFloat(patches[own_line() + word]) * scale;
            uint column = work.first_value + j * MATRIX_N + 4 * word;
            if (column < RESULT_SIZE) finish(uvec3(work.result_head, query, column), float[](sum.x, sum.y, sum.z, sum.w));
        }
    }
}
