// Attention on KHR_cooperative_matrix. Each subgroup has MATRIX_M queries, and LANES threads for each.
//
// A matrix does not say which thread holds which element, so whatever concerns rows (the softmax,
// rescaling, the epilogue) passes through the subgroup's own patch of shared memory.

#include "attention/scores.glsl"
#include "lib/lanes.glsl"

#define Left coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define Right coopmat<MATRIX_TYPE, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor

// Lines of 16-byte words, each with one of padding: a block of keys or values, then the patches.
const uint BLOCK_LINE = max(DEPTH, VALUE_DEPTH) / 8 + 1, PATCH_LINE = KEY_BLOCK / 4 + 1;
const uint PATCHES = KEY_BLOCK * BLOCK_LINE, OWN_SCORES = KEY_BLOCK / LANES;
shared uvec4 staged[PATCHES + QUERY_BLOCK * PATCH_LINE];

// Copies KEY_BLOCK rows of an operand to shared memory, with zeros for those from `end` on.
#define STAGE(operand, depth, first, end) \
    barrier(); \
    EACH(i, (KEY_BLOCK * depth / 8 + THREADS - 1) / THREADS) { \
        uint chunk = i * THREADS + thread_index(), row = chunk / (depth / 8), word = chunk % (depth / 8); \
        uvec4 bits = uvec4(0); \
        if (row < KEY_BLOCK && first + row < end) bits = uvec4_at(operand##_address + 2 * operand##_offset(uvec3(work.head, first + row, 8 * word))); \
        if (row < KEY_BLOCK) staged[row * BLOCK_LINE + word] = bits; \
    } \
    barrier();

uint patch_start() { return PATCHES + gl_SubgroupID * MATRIX_M * PATCH_LINE; }
uint own_line() { return PATCHES + thread_index() / LANES * PATCH_LINE; }

// A matrix whose every row holds its threads' `value`.
Sums by_row(float value) {
    subgroupBarrier();
    if (lane() == 0) EACH(word, MATRIX_N / 4) staged[own_line() + word] = uvec4(floatBitsToUint(value));
    subgroupBarrier();
    Sums matrix;
    coopMatLoad(matrix, staged, patch_start(), PATCH_LINE, ROW_MAJOR);
    subgroupBarrier();
    return matrix;
}

void main() {
    if (is_spare()) return;
    uint rest = workgroup();
    find_work(rest);
    uint query = work.first_query + thread_index() / LANES;

    Left queries[DEPTH / MATRIX_K];
    STAGE(q, DEPTH, work.first_query, min(QUERIES, work.first_query + QUERY_BLOCK))
    EACH(d, DEPTH / MATRIX_K) coopMatLoad(queries[d], staged, gl_SubgroupID * MATRIX_M * BLOCK_LINE + d * MATRIX_K / 8, BLOCK_LINE, ROW_MAJOR);

    float top = -INFINITY, total = 0.0;
    Sums sums[VALUE_DEPTH / MATRIX_N];
    EACH(j, VALUE_DEPTH / MATRIX_N) sums[j] = Sums(0.0);
    for (uint first = work.first_key; first < work.end_key; first += KEY_BLOCK) {
        STAGE(k, DEPTH, first, work.end_key)
        EACH(j, KEY_BLOCK / MATRIX_N) {
            Sums products = Sums(0.0);
            EACH(d, DEPTH / MATRIX_K) {
                Right keys;
                coopMatLoad(keys, staged, j * MATRIX_N * BLOCK_LINE + d * MATRIX_K / 8, BLOCK_LINE, gl_CooperativeMatrixLayoutColumnMajor);
                products = coopMatMulAdd(queries[d], keys, products);
            }
            coopMatStore(products, staged, patch_start() + j * MATRIX_N / 4, PATCH_LINE, ROW_MAJOR);
        }
        subgroupBarrier();

        float scores[OWN_SCORES], new_top = top;
        bool is_plain = is_unmasked(first);
        EACH(word, OWN_SCORES / 4) {
            vec4 four = uintBitsToFloat(staged[own_line() + lane() * OWN_SCORES / 4 + word]);
            EACH(i, 4) scores[4 * word + i] = four[i];
        }
        if (is_plain) EACH(i, OWN_SCORES) scores[i] *= SCALE;
        else EACH(i, OWN_SCORES) scores[i] = score(scores[i], query, first + lane() * OWN_SCORES + i);
        EACH(i, OWN_SCORES) new_top = max(new_top, scores[i]);
        new_top = lanes_larger(new_top);
        float factor = softmax_weight(top, new_top);
        top = new_top;
        total *= factor;
        Sums factors = by_row(factor);
        EACH(j, VALUE_DEPTH / MATRIX_N) sums[j] *= factors;
        EACH(word, OWN_SCORES / 8) {
            uvec4 bits;
            EACH(i, 4) {
                vec2 two = vec2(softmax_weight(scores[8 * word + 2 * i], top), softmax_weight(scores[8 * word + 2 * i + 1], top));
                total += two.x + two.y;
                bits[i] = pack_operands(two.x, two.y);
            }
            staged[own_line() + lane() * OWN_SCORES / 8 + word] = bits;
        }

        STAGE(v, VALUE_DEPTH, first, work.end_key)
        EACH(step, KEY_BLOCK / MATRIX_K) {
            Left weights;
            coopMatLoad(weights, staged, patch_start() + step * MATRIX_K / 8, PATCH_LINE, ROW_MAJOR);
            EACH(j, VALUE_DEPTH / MATRIX_N) {
                Right values;
                coopMatLoad(values, staged, step * MATRIX_K * BLOCK_LINE + j * MATRIX_N / 8, BLOCK_LINE, ROW_MAJOR);
                sums[j] = coopMatMulAdd(weights, values, sums[j]);
            }
        }
    }

    float scale = softmax_scale(lanes_add(total));
    EACH(j, VALUE_DEPTH / MATRIX_N) {
        subgroupBarrier();
        coopMatStore(sums[j], staged, patch_start(), PATCH_LINE, ROW_MAJOR);
        subgroupBarrier();
        for (uint word = lane(); word < MATRIX_N / 4 && query < QUERIES; word += LANES) {
            vec4 sum = uintBitsToFloat(staged[own_line() + word]) * scale;
            uint column = j * MATRIX_N + 4 * word;
            if (column < RESULT_DEPTH) finish(uvec3(work.head, query, column), float[](sum.x, sum.y, sum.z, sum.w));
        }
    }
}
