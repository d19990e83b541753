// What the kernels of the delta rule share. The rows of a head's state do not meet, so LANES threads keep one in registers
// through all the tokens. Heads count through the whole batch.
// Expects: HAS_STATE, HEADS, IS_TILED, KEY_HEADS, KEY_SIZE, KEY_VECTORS, LANES, STORES_STATE

#include "lib/lanes.glsl"

// This thread's part of a row, a key or a query.
#define Line vec4[KEY_VECTORS]

uint key_head_of(uint head) { return IS_TILED != 0 ? head / HEADS * KEY_HEADS + head % KEY_HEADS : head / (HEADS / KEY_HEADS); }
uint column_of(uint vector) { return 4 * (vector * LANES + lane()); }

// Sets `result` to four elements of a line of KEY_SIZE from `column` on, with zeros past its end.
#define LOAD_FOUR(load, x, y, column, result) { \
    float four[4]; \
    load(uvec3(x, y, min(column, (KEY_SIZE - 1) & ~3u)), four); \
    EACH(i, 4) result[i] = column + i < KEY_SIZE ? four[i] : 0.0; \
}

float share_kept(float decay) { return is_minus_infinity(decay) ? 0.0 : exp(decay); }

// This thread's part of a dot product.
float partial_dot(Line a, Line b) {
    float sum = 0.0;
    EACH(j, KEY_VECTORS) EACH(i, 4) sum += a[j][i] * b[j][i];
    return sum;
}

Line first_state(uint head, uint row) {
    Line state;
    EACH(j, KEY_VECTORS) state[j] = vec4(0.0);
#if HAS_STATE
    EACH(j, KEY_VECTORS) LOAD_FOUR(load_state, head, row, column_of(j), state[j])
#endif
    return state;
}

void keep_state(uint head, uint row, Line state) {
#if STORES_STATE
    EACH(j, KEY_VECTORS) if (column_of(j) < KEY_SIZE) {
        store_state(uvec3(head, row, column_of(j)), float[](state[j].x, state[j].y, state[j].z, state[j].w));
    }
#endif
}
