// Attention on cooperative matrices whose layout is known, so that scores never leave the registers.
// Each subgroup has STRIPS times 16 queries, and each quad two of every 16.

#include "attention/scores.glsl"
#include "attention/staging.glsl"
#include "lib/fragments.glsl"

const uint KEY_MATRICES = KEY_BLOCK / 16, VALUE_MATRICES = VALUE_BLOCK / 16;

Operand(A) queries[STRIPS][DEPTH / 16];
Sums sums[STRIPS][VALUE_MATRICES];
// For each of the quad's queries. `total` is only this thread's part.
float top[STRIPS][2], total[STRIPS][2];

uint own_query(uint strip, uint row) { return work.first_query + (gl_SubgroupID * STRIPS + strip) * 16 + 8 * row + quad(); }

void load_queries() {
    EACH(strip, STRIPS) EACH(d, DEPTH / 16) {
        uvec4 pairs;
        EACH(i, 4) {
            uvec3 at = uvec3(work.head, min(own_query(strip, i / 2), QUERIES - 1), 16 * d + i % 2 * 8 + 2 * quad_lane());
            pairs[i] = word_at(q_address + 2 * q_offset(at));
        }
        queries[strip][d] = left_matrix(pairs);
    }
}

// Turns the products of one of the quad's queries into weights, and rescales what it has so far.
void weigh(uint strip, uint row, uint first, bool is_plain, inout Sums products[KEY_MATRICES]) {
    float scores[4 * KEY_MATRICES], largest = -INFINITY;
    EACH(i, 4 * KEY_MATRICES) {
        scores[i] = products[i / 4][4 * row + i % 4];
        if (!is_plain) scores[i] = score(scores[i], work.head, own_query(strip, row), first + i / 2 * 8 + 2 * quad_lane() + i % 2);
        largest = i == 0 ? scores[i] : max(largest, scores[i]);
    }
    EACH(i, 2) largest = max(largest, subgroupShuffleXor(largest, 1 + i));
    float old_top = top[strip][row], new_top = max(old_top, is_plain ? largest * SCALE : largest);
    float factor = softmax_weight(old_top, new_top);
    top[strip][row] = new_top;
    total[strip][row] *= factor;
    EACH(j, VALUE_MATRICES) EACH(e, 4) sums[strip][j][4 * row + e] *= factor;
    EACH(i, 4 * KEY_MATRICES) {
        float weight = weight_of(scores[i], new_top, is_plain);
        total[strip][row] += weight;
        products[i / 4][4 * row + i % 4] = weight;
    }
}

void attend(uint first, bool is_plain) {
    barrier();
    fetch_values(first);
    Sums products[STRIPS][KEY_MATRICES];
    EACH(strip, STRIPS) EACH(j, KEY_MATRICES) products[strip][j] = Sums(0.0);
    EACH(d, DEPTH / 16) EACH(j, KEY_MATRICES) {
        Operand(B) keys;
        coopMatLoad(keys, k_staged, 16 * j * k_LINE + 2 * d, k_LINE, gl_CooperativeMatrixLayoutColumnMajor);
        EACH(strip, STRIPS) products[strip][j] = coopMatMulAdd(queries[strip][d], keys, products[strip][j]);
    }
    stash_values(first, is_plain);
    barrier();
    fetch_keys(first + KEY_BLOCK);
    EACH(strip, STRIPS) EACH(row, 2) weigh(strip, row, first, is_plain, products[strip]);
    EACH(step, KEY_MATRICES) {
        Operand(A) weights[STRIPS];
        EACH(strip, STRIPS) {
            uvec4 pairs;
            EACH(i, 4) pairs[i] = pack_operands(products[strip][step][2 * i], products[strip][step][2 * i + 1]);
            weights[strip] = left_matrix(pairs);
        }
        EACH(j, VALUE_MATRICES) {
            Operand(B) values;
            coopMatLoad(values, v_staged, 16 * step * v_LINE + 2 * j, v_LINE, gl_CooperativeMatrixLayoutRowMajor);
            EACH(strip, STRIPS) sums[strip][j] = coopMatMulAdd(weights[strip], values, sums[strip][j]);
        }
    }
    stash_keys();
}

void finish_query(uint strip, uint row) {
    float whole = total[strip][row];
    EACH(i, 2) whole += subgroupShuffleXor(whole, 1 + i);
    if (quad_lane() == 0) keep_statistics(own_query(strip, row), top[strip][row], whole);
    float scale = softmax_scale(whole);
    // Neighbouring threads swap a pair, which leaves each with four results in a row.
    bool is_odd = quad_lane() % 2 != 0;
    EACH(j, VALUE_MATRICES) {
        vec4 own;
        EACH(e, 4) own[e] = sums[strip][j][4 * row + e] * scale;
        vec2 other = subgroupShuffleXor(is_odd ? own.xy : own.zw, 1);
        vec4 four = is_odd ? vec4(other, own.zw) : vec4(own.xy, other);
        uvec3 at = uvec3(work.result_head, own_query(strip, row), work.first_value + 16 * j + quad_lane() % 2 * 8 + quad_lane() / 2 * 4);
        if (at.y < QUERIES && (RESULT_DEPTH == VALUE_DEPTH || at.z < RESULT_DEPTH)) finish(at, float[](four.x, four.y, four.z, four.w));
    }
}

void main() {
    if (is_spare()) return;
    find_work();
    if (is_empty_share()) return;
    load_queries();
    EACH(strip, STRIPS) {
        top[strip] = float[](-INFINITY, -INFINITY);
        total[strip] = float[](0.0, 0.0);
        EACH(j, VALUE_MATRICES) sums[strip][j] = Sums(0.0);
    }
    uint first = work.first_key;
    if (work.end_key > 0) fetch_keys(first);
    stash_keys();
    EACH_BLOCK(first, attend(first, true);, attend(first, false);)
    EACH(strip, STRIPS) EACH(row, 2) finish_query(strip, row);
}
