// Rope, over (the leading axes, token, element).
// Expects: CHUNKS, HAS_FULL_TABLES, INTERLEAVED, IS_PARTIAL, OUT_WIDTH, PAIRS, TOKENS

#include "lib/rope.glsl"

void main() {
    uint item;
    if (!next_item(item)) return;
    uvec3 at;
    at.z = take(item, CHUNKS) * OUT_WIDTH;
    at.y = take(item, TOKENS);
    at.x = item;

    int position = position_of(at);
    float x[OUT_WIDTH], other[OUT_WIDTH], result[OUT_WIDTH];
    load_x(at, x);
    if (IS_PARTIAL != 0 && at.z >= 2 * PAIRS) {
        finish(at, x);
        return;
    }
#if !INTERLEAVED
    load_x(uvec3(at.xy, at.z < PAIRS ? at.z + PAIRS : at.z - PAIRS), other);
#elif OUT_WIDTH == 1
    load_x(uvec3(at.xy, at.z ^ 1), other);
#else
    EACH(i, OUT_WIDTH) other[i] = x[i ^ 1];
#endif

    EACH(i, OUT_WIDTH) {
        uint element = at.z + i;
        bool is_second = INTERLEAVED != 0 ? element % 2 == 1 : element >= PAIRS;
        uint pair = INTERLEAVED != 0 ? element / 2 : is_second ? element - PAIRS : element;
        vec2 turn = rotation_of(at, position, HAS_FULL_TABLES != 0 ? element : pair);
        result[i] = x[i] * turn.x + other[i] * (is_second ? turn.y : -turn.y);
    }
    finish(at, result);
}
