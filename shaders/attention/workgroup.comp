// Attention on NV_cooperative_matrix2, which can reduce and map a matrix where it lies.
// A query's statistics are matrices too, with the same value all along its row.
// Expects: HEAD_SIZE, KEY_BLOCK, QUERIES, QUERY_BLOCK, SCALE, SIDE_LD, VALUE_SIZE

#include "attention/scores.glsl"

#define RESULT_ROWS QUERY_BLOCK
#define RESULT_COLUMNS VALUE_SIZE
#define RESULT_END uvec2(QUERIES, VALUE_SIZE)
#include "lib/workgroup_matrix.glsl"

#define Scores Accumulator(QUERY_BLOCK, KEY_BLOCK)
#define ROWS(operand, bounds, end, first, count, head_size) \
    POINTER(Elements, advance(operand##_address, 2 * operand##_offset(uvec3(work.head, 0, 0)))).at, 0, \
    sliceTensorLayoutNV(LINES(bounds, end, head_size, operand##_LD), first, count, 0, head_size)

float maximum(const in float a, const in float b) { return max(a, b); }
float sum(const in float a, const in float b) { return a + b; }
float either(const in float a, const in float b) { return a; }

float score_element(const in uint row, const in uint column, const in float product, const in uint first_key) {
    return score(product, work.head, work.first_query + row, first_key + column);
}
float larger_element(const in uint row, const in uint column, const in float a, const in float b) { return max(a, b); }
float factor_element(const in uint row, const in uint column, const in float old_top, const in float top) { return softmax_weight(old_top, top); }
float weight_element(const in uint row, const in uint column, const in float x, const in float top) { return as_operand(softmax_weight(x, top)); }
float scale_element(const in uint row, const in uint column, const in float total, const in float top) {
    vec2 statistics = vec2(top, total);
    return close_softmax(work.head, statistics.x, statistics.y);
}
float plain_weight_element(const in uint row, const in uint column, const in float product, const in float top) {
    return as_operand(weight_of(product, top, true));
}

#define BLOCK(bounds, is_plain) { \
    Matrix(HEAD_SIZE, KEY_BLOCK, B) keys; \
    coopMatLoadTensorNV(keys, ROWS(k, bounds, work.end_key, first, KEY_BLOCK, HEAD_SIZE), TRANSPOSED); \
    Scores scores = coopMatMulAdd(queries, keys, Scores(0.0)), new_top, factors, added; \
    if (!is_plain) coopMatPerElementNV(scores, scores, score_element, first); \
    coopMatReduceNV(new_top, scores, gl_CooperativeMatrixReduceRowNV, maximum); \
    if (is_plain) new_top *= SCALE; \
    coopMatPerElementNV(new_top, new_top, larger_element, top); \
    if (is_plain) coopMatPerElementNV(scores, scores, plain_weight_element, new_top); \
    else coopMatPerElementNV(scores, scores, weight_element, new_top); \
    coopMatPerElementNV(factors, top, factor_element, new_top); \
    coopMatReduceNV(added, scores, gl_CooperativeMatrixReduceRowNV, sum); \
    top = new_top; \
    total = total * factors + added; \
    Matrix(KEY_BLOCK, VALUE_SIZE, B) values; \
    coopMatLoadTensorNV(values, ROWS(v, bounds, work.end_key, first, KEY_BLOCK, VALUE_SIZE)); \
    Results widened; \
    coopMatReduceNV(widened, factors, gl_CooperativeMatrixReduceRowNV, either); \
    acc = coopMatMulAdd(Matrix(QUERY_BLOCK, KEY_BLOCK, A)(scores), values, acc * widened); \
}

void main() {
    if (is_spare()) return;
    find_work();
    Matrix(QUERY_BLOCK, HEAD_SIZE, A) queries;
    coopMatLoadTensorNV(queries, ROWS(q, CLAMPED, QUERIES, work.first_query, QUERY_BLOCK, HEAD_SIZE));

    Scores top = Scores(-INFINITY), total = Scores(0.0);
    Results acc = Results(0.0);
    uint first = work.first_key;
    EACH_BLOCK(first, BLOCK(UNCLAMPED, true), BLOCK(CLAMPED, false))

    Results scales;
    coopMatPerElementNV(total, total, scale_element, top);
    coopMatReduceNV(scales, total, gl_CooperativeMatrixReduceRowNV, either);
    finish_matrix(acc * scales, uvec3(work.head, work.first_query, 0));
}
