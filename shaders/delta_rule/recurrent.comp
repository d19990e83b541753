// The gated delta rule, a token at a time.
// Expects: DECAYS_BY_ELEMENT, HAS_BETA, KEY_VECTORS, LANES, ROWS, SCALE, TOKENS, VALUE_SIZE

#include "delta_rule/rows.glsl"

uint head, row;

struct Token {
    Line q, k, decay;
    float v[1], beta[1];
};

Token load_token(uint index) {
    Token token;
    EACH(j, KEY_VECTORS) LOAD_FOUR(load_q, key_head_of(head), index, column_of(j), token.q[j])
    EACH(j, KEY_VECTORS) LOAD_FOUR(load_k, key_head_of(head), index, column_of(j), token.k[j])
    load_v(uvec3(head, index, row), token.v);
#if DECAYS_BY_ELEMENT
    EACH(j, KEY_VECTORS) LOAD_FOUR(load_decay, head, index, column_of(j), token.decay[j])
#else
    float decay[1];
    load_decay(uvec3(head, index, 0), decay);
    token.decay[0].x = decay[0];
#endif
#if HAS_BETA
    load_beta(uvec3(head, index, 0), token.beta);
#endif
    return token;
}

void main() {
    if (is_spare()) return;
    uint item = (workgroup() * THREADS + thread_index()) / LANES;
    bool has_row = item < ROWS;
    head = min(item, ROWS - 1) / VALUE_SIZE;
    row = item % VALUE_SIZE;

    Line state = first_state(head, row);
    Token next;
    if (TOKENS > 0) next = load_token(0);
    for (uint index = 0; index < TOKENS; index++) {
        Token token = next;
        next = load_token(min(index + 1, TOKENS - 1));
        EACH(j, KEY_VECTORS) EACH(i, 4) state[j][i] *= share_kept(DECAYS_BY_ELEMENT != 0 ? token.decay[j][i] : token.decay[0].x);
        float correction = token.v[0];
#if HAS_BETA
        correction = token.beta[0] * (correction - lanes_add(partial_dot(state, token.k)));
#endif
        EACH(j, KEY_VECTORS) state[j] += correction * token.k[j];
        float result = SCALE * lanes_add(partial_dot(state, token.q));
        if (has_row && lane() == 0) finish(uvec3(head, index, row), float[](result));
    }
    if (has_row) keep_state(head, row, state);
}
