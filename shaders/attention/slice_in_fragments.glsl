// A slice of attention/decoding.comp on cooperative matrices whose layout is known. It is a subgroup, and takes 16 keys of each
// block, from memory straight into matrices. Each quad has one head, so a matrix's lower half is empty.
// Expects: HEAD_BLOCK, HEAD_SIZE, KEY_BLOCK, VALUE_SIZE

#include "lib/fragments.glsl"

// A thread has one chunk of every 32 elements of a key, and of every 64 of a value.
const uint KEY_CHUNKS = HEAD_SIZE / 32, VALUE_CHUNKS = VALUE_SIZE / 64;
#define CHUNK(operand, head, token, element) uvec4_at(advance(operand##_address, 2 * operand##_offset(uvec3(head, token, element))))

float top, total;
// Matrix i has pair i of each chunk.
Accumulator acc[VALUE_CHUNKS][4];

uint own_head() { return min(quad(), HEAD_BLOCK - 1); }
// A thread has the scores and the values of four keys.
uint own_key(uint first, uint i) { return first + i / 2 * 8 + 2 * quad_lane() + i % 2; }

// Turns the products into weights, and rescales what it has so far.
Operand(A) weigh(uint first, Accumulator products) {
    vec4 scores;
    EACH(i, 4) scores[i] = score(products[i], work.head + own_head(), work.first_query, own_key(first, i));
    float new_top = top;
    EACH(i, 4) new_top = max(new_top, scores[i]);
    EACH(i, 2) new_top = max(new_top, subgroupShuffleXor(new_top, 1 + i));
    float factor = softmax_weight(top, new_top);
    top = new_top;
    EACH(j, VALUE_CHUNKS) EACH(pair, 4) EACH(e, 4) acc[j][pair][e] *= factor;
    vec4 weights;
    EACH(i, 4) weights[i] = softmax_weight(scores[i], top);
    total = total * factor + (weights.x + weights.y + weights.z + weights.w);
    return left_matrix(uvec4(pack_operands(weights.x, weights.y), pack_operands(weights.z, weights.w), 0, 0));
}

// From a pair of elements of each of four keys, to pairs of keys.
Operand(B) transposed(uvec4 pairs) {
    return right_matrix(uvec4(pairs.xz & 0xffff | pairs.yw << 16, pairs.xz >> 16 | pairs.yw & 0xffff0000));
}

// Keys past the end repeat the last, and are masked.
void attend_to_block(uint first, uint end, uvec4 q[KEY_CHUNKS]) {
    uvec4 k[KEY_CHUNKS][2], v[VALUE_CHUNKS][4];
    EACH(i, 2) EACH(j, KEY_CHUNKS) k[j][i] = CHUNK(k, work.head, min(first + 8 * i + quad(), end - 1), 32 * j + 8 * quad_lane());
    EACH(i, 4) EACH(j, VALUE_CHUNKS) v[j][i] = CHUNK(v, work.head, min(own_key(first, i), end - 1), 64 * j + 8 * quad());

    Accumulator products = ZERO_ACCUMULATOR;
    EACH(j, KEY_CHUNKS) EACH(part, 2) {
        products = coopMatMulAdd(left_matrix(share_of(q[j], uvec4(0), part)), right_matrix(share_of(k[j][0], k[j][1], part)), products);
    }
    Operand(A) weights = weigh(first, products);
    EACH(j, VALUE_CHUNKS) EACH(pair, 4) {
        uvec4 pairs;
        EACH(i, 4) pairs[i] = own_key(first, i) < end ? v[j][i][pair] : 0;
        acc[j][pair] = coopMatMulAdd(weights, transposed(pairs), acc[j][pair]);
    }
}

void attend(uint first, uint end) {
    uvec4 q[KEY_CHUNKS];
    EACH(j, KEY_CHUNKS) q[j] = CHUNK(q, work.head + own_head(), work.first_query, 32 * j + 8 * quad_lane());
    top = -INFINITY;
    total = 0.0;
    EACH(j, VALUE_CHUNKS) EACH(pair, 4) acc[j][pair] = ZERO_ACCUMULATOR;
    [[dont_unroll]] for (; first < end; first += KEY_BLOCK) attend_to_block(first + 16 * slice(), end, q);

    EACH(i, 2) total += subgroupShuffleXor(total, 1 + i);
    if (quad() >= HEAD_BLOCK) return;
    if (quad_lane() == 0) slice_statistics[quad()][slice()] = vec2(top, total);
    // A thread has ended with two neighbouring chunks.
    EACH(j, VALUE_CHUNKS) EACH(vector, 4) {
        vec4 four;
        EACH(e, 4) four[e] = acc[j][vector % 2 * 2 + e / 2][e % 2 * 2 + vector / 2];
        slice_acc[quad()][slice()][16 * j + 4 * quad_lane() + vector] = four;
    }
}
