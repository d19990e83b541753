// The gated delta rule. The rows of a head's state do not meet, so LANES threads keep one in registers through all the tokens.
// Expects: HAS_STATE, HEADS, IS_TILED, KEY_HEADS, KEY_SIZE, KEY_VECTORS, LANES, ROWS, SCALE, STORES_STATE, TOKENS, VALUE_SIZE

#include "lib/lanes.glsl"

// Both count through the whole batch.
uint head, key_head;
uint row;

uint column_of(uint vector) { return 4 * (vector * LANES + lane()); }

// Declares `four` as this thread's vector of a line of KEY_SIZE, with zeros past its end.
#define LOAD_FOUR(load, x, y, vector) \
    float four[4]; \
    load(uvec3(x, y, min(column_of(vector), (KEY_SIZE - 1) & ~3u)), four); \
    EACH(i, 4) four[i] = column_of(vector) + i < KEY_SIZE ? four[i] : 0.0;

struct Token {
    vec4 q[KEY_VECTORS], k[KEY_VECTORS];
    float v[1], decay[1], beta[1];
};

Token load_token(uint index) {
    Token token;
    EACH(j, KEY_VECTORS) { LOAD_FOUR(load_q, key_head, index, j) token.q[j] = vec4(four[0], four[1], four[2], four[3]); }
    EACH(j, KEY_VECTORS) { LOAD_FOUR(load_k, key_head, index, j) token.k[j] = vec4(four[0], four[1], four[2], four[3]); }
    load_v(uvec3(head, index, row), token.v);
    load_decay(uvec3(head, index, 0), token.decay);
    load_beta(uvec3(head, index, 0), token.beta);
    return token;
}

vec4 state[KEY_VECTORS];

float state_times(vec4 x[KEY_VECTORS]) {
    vec4 sum = vec4(0.0);
    EACH(j, KEY_VECTORS) sum += state[j] * x[j];
    return lanes_add(sum.x + sum.y + sum.z + sum.w);
}

void main() {
    if (is_spare()) return;
    uint item = (workgroup() * THREADS + thread_index()) / LANES;
    bool has_row = item < ROWS;
    head = min(item, ROWS - 1) / VALUE_SIZE;
    row = item % VALUE_SIZE;
    key_head = IS_TILED != 0 ? head / HEADS * KEY_HEADS + head % KEY_HEADS : head / (HEADS / KEY_HEADS);

    EACH(j, KEY_VECTORS) state[j] = vec4(0.0);
#if HAS_STATE
    EACH(j, KEY_VECTORS) { LOAD_FOUR(load_state, head, row, j) state[j] = vec4(four[0], four[1], four[2], four[3]); }
#endif
    Token next;
    if (TOKENS > 0) next = load_token(0);
    for (uint index = 0; index < TOKENS; index++) {
        Token token = next;
        next = load_token(min(index + 1, TOKENS - 1));
        float kept = is_minus_infinity(token.decay[0]) ? 0.0 : exp(token.decay[0]);
        float correction = token.beta[0] * (token.v[0] - kept * state_times(token.k));
        EACH(j, KEY_VECTORS) state[j] = kept * state[j] + correction * token.k[j];
        float result = SCALE * state_times(token.q);
        if (has_row && lane() == 0) finish(uvec3(head, index, row), float[](result));
    }
#if STORES_STATE
    EACH(j, KEY_VECTORS) if (has_row && column_of(j) < KEY_SIZE) {
        store_state(uvec3(head, row, column_of(j)), float[](state[j].x, state[j].y, state[j].z, state[j].w));
    }
#endif
}
