// Attention on cooperative matrices whose layout is known, so that scores never leave the registers.
// Each subgroup has QUERY_FRAGMENTS times 16 queries, and each quad two of every 16.
// Expects: HEAD_SIZE, KEY_BLOCK, QUERIES, QUERY_FRAGMENTS, RESULT_SIZE, SCALE, VALUE_BLOCK, VALUE_SIZE

#include "attention/scores.glsl"
#include "attention/staging.glsl"
#include "lib/fragments.glsl"

const uint KEY_MATRICES = KEY_BLOCK / 16, VALUE_MATRICES = VALUE_BLOCK / 16;

Operand(A) queries[QUERY_FRAGMENTS][HEAD_SIZE / 16];
Accumulator acc[QUERY_FRAGMENTS][VALUE_MATRICES];
// For each of the quad's queries. `total` is only this thread's part.
vec2 top[QUERY_FRAGMENTS], total[QUERY_FRAGMENTS];

uint own_query(uint fragment, uint row) { return work.first_query + (gl_SubgroupID * QUERY_FRAGMENTS + fragment) * 16 + 8 * row + quad(); }

void load_queries() {
    EACH(fragment, QUERY_FRAGMENTS) EACH(d, HEAD_SIZE / 16) {
        uvec4 pairs;
        EACH(i, 4) {
            uvec3 at = uvec3(work.head, min(own_query(fragment, i / 2), QUERIES - 1), 16 * d + i % 2 * 8 + 2 * quad_lane());
            pairs[i] = word_at(advance(q_address, 2 * q_offset(at)));
        }
        queries[fragment][d] = left_matrix(pairs);
    }
}

// Makes the scores of a quad's queries no larger than their `top`, and rescales what they have so far.
void raise_tops(uint fragment, vec2 largest) {
    EACH(row, 2) {
        EACH(i, 2) largest[row] = max(largest[row], subgroupShuffleXor(largest[row], 1 + i));
        float new_top = max(top[fragment][row], largest[row]), factor = softmax_weight(top[fragment][row], new_top);
        top[fragment][row] = new_top;
        total[fragment][row] *= factor;
        EACH(j, VALUE_MATRICES) EACH(e, 4) acc[fragment][j][4 * row + e] *= factor;
    }
}

// Turns a fragment's products into weights.
void weigh(uint fragment, uint first, bool is_plain, inout Accumulator products[KEY_MATRICES]) {
    // A score may exceed its `top` by this much, so that few blocks need rescaling. Its weight is still far within f16's range.
    const float SLACK = 5.0;
    vec2 largest;
    EACH(row, 2) EACH(i, 4 * KEY_MATRICES) {
        float value = products[i / 4][4 * row + i % 4];
        if (!is_plain) value = score(value, work.head, own_query(fragment, row), first + i / 2 * 8 + 2 * quad_lane() + i % 2);
        products[i / 4][4 * row + i % 4] = value;
        largest[row] = i == 0 ? value : max(largest[row], value);
    }
    if (is_plain) largest *= SCALE;
    if (subgroupAny(any(greaterThan(largest, top[fragment] + SLACK)))) raise_tops(fragment, largest);
    EACH(row, 2) EACH(i, 4 * KEY_MATRICES) {
        float weight = weight_of(products[i / 4][4 * row + i % 4], top[fragment][row], is_plain);
        total[fragment][row] += weight;
        products[i / 4][4 * row + i % 4] = weight;
    }
}

void attend(uint first, bool is_plain) {
    barrier();
    fetch_values(first);
    Accumulator products[QUERY_FRAGMENTS][KEY_MATRICES];
    EACH(fragment, QUERY_FRAGMENTS) EACH(j, KEY_MATRICES) products[fragment][j] = ZERO_ACCUMULATOR;
    EACH(d, HEAD_SIZE / 16) EACH(j, KEY_MATRICES) {
        Operand(B) keys;
        coopMatLoad(keys, k_staged, 16 * j * k_LINE + 2 * d, k_LINE, gl_CooperativeMatrixLayoutColumnMajor);
        EACH(fragment, QUERY_FRAGMENTS) products[fragment][j] = coopMatMulAdd(queries[fragment][d], keys, products[fragment][j]);
    }
    stash_values(first, is_plain);
    barrier();
    fetch_keys(first + KEY_BLOCK);
    EACH(fragment, QUERY_FRAGMENTS) weigh(fragment, first, is_plain, products[fragment]);
    EACH(step, KEY_MATRICES) {
        Operand(A) weights[QUERY_FRAGMENTS];
        EACH(fragment, QUERY_FRAGMENTS) {
            uvec4 pairs;
            EACH(i, 4) pairs[i] = pack_operands(products[fragment][step][2 * i], products[fragment][step][2 * i + 1]);
            weights[fragment] = left_matrix(pairs);
        }
        EACH(j, VALUE_MATRICES) {
            Operand(B) values;
            coopMatLoad(values, v_staged, 16 * step * v_LINE + 2 * j, v_LINE, gl_CooperativeMatrixLayoutRowMajor);
            EACH(fragment, QUERY_FRAGMENTS) acc[fragment][j] = coopMatMulAdd(weights[fragment], values, acc[fragment][j]);
        }
    }
    stash_keys();
}

void finish_query(uint fragment, uint row) {
    float row_total = total[fragment][row];
    EACH(i, 2) row_total += subgroupShuffleXor(row_total, 1 + i);
    float scale = close_softmax(work.head, top[fragment][row], row_total);
    if (quad_lane() == 0) keep_statistics(work.result_head, own_query(fragment, row), top[fragment][row], row_total);
    // Neighbouring threads swap a pair, which leaves each with four results in a row.
    bool is_odd = quad_lane() % 2 != 0;
    EACH(j, VALUE_MATRICES) {
        vec4 results;
        EACH(e, 4) results[e] = acc[fragment][j][4 * row + e] * scale;
        vec2 other = subgroupShuffleXor(is_odd ? results.xy : results.zw, 1);
        vec4 four = is_odd ? vec4(other, results.zw) : vec4(results.xy, other);
        uvec3 at = uvec3(work.result_head, own_query(fragment, row), work.first_value + 16 * j + quad_lane() % 2 * 8 + quad_lane() / 2 * 4);
        if (at.y < QUERIES && (RESULT_SIZE == VALUE_SIZE || at.z < RESULT_SIZE)) finish(at, float[](four.x, four.y, four.z, four.w));
    }
}

void main() {
    if (is_spare()) return;
    find_work();
    if (is_empty_split()) return;
    load_queries();
    EACH(fragment, QUERY_FRAGMENTS) {
        top[fragment] = vec2(-INFINITY);
        total[fragment] = vec2(0.0);
        EACH(j, VALUE_MATRICES) acc[fragment][j] = ZERO_ACCUMULATOR;
    }
    uint first = work.first_key;
    if (work.end_key > 0) fetch_keys(first);
    stash_keys();
    EACH_BLOCK(first, attend(first, true);, attend(first, false);)
    EACH(fragment, QUERY_FRAGMENTS) EACH(row, 2) finish_query(fragment, row);
}
