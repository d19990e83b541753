// Softmax, LayerNorm, GroupNorm and RmsNorm: statistics of a row, then the row rescaled by them.
// LANES threads share a row, and keep it in registers if it is short enough.

#include "lib/lanes.glsl"

uint row;
uint first_column(uint chunk) { return (chunk * LANES + lane()) * OUT_WIDTH; }

#ifdef KEPT_CHUNKS
float kept[KEPT_CHUNKS][OUT_WIDTH];
#define EACH_CHUNK(body) EACH(chunk, KEPT_CHUNKS) if (first_column(chunk) < LENGTH) { \
    float values[OUT_WIDTH] = kept[chunk]; \
    body \
}
#else
#define EACH_CHUNK(body) for (uint chunk = 0; first_column(chunk) < LENGTH; chunk++) { \
    float values[OUT_WIDTH]; \
    load_x(uvec3(0, row, first_column(chunk)), values); \
    body \
}
#endif

// The width divides the length, so a chunk is never ragged.
#define EACH_VALUE(statement) EACH_CHUNK(EACH(i, OUT_WIDTH) { float x = values[i]; statement; })

void main() {
    if (is_spare()) return;
    uint item = workgroup() * (THREADS / LANES) + thread_index() / LANES;
    row = min(item, ROWS - 1);
#ifdef KEPT_CHUNKS
    EACH(chunk, KEPT_CHUNKS) if (first_column(chunk) < LENGTH) load_x(uvec3(0, row, first_column(chunk)), kept[chunk]);
#endif

    float total = 0.0;
#if defined(SOFTMAX)
    float top = -INFINITY;
    EACH_VALUE(top = max(top, x))
    top = lanes_larger(top);
    EACH_VALUE(total += softmax_weight(x, top))
    float scale = softmax_scale(lanes_add(total));
#define NORMALISED(x) softmax_weight(x, top) * scale
#else
    float mean = 0.0;
#if defined(CENTRED)
    // The mean comes first, since the mean of squares less the squared mean cancels badly.
    EACH_VALUE(mean += x)
    mean = divide(lanes_add(mean), float(LENGTH));
#endif
    EACH_VALUE(total += (x - mean) * (x - mean))
    float scale = inversesqrt(lanes_add(total) / float(LENGTH) + EPS);
#define NORMALISED(x) (x - mean) * scale
#endif

    if (item >= ROWS) return;
    EACH_CHUNK(
        EACH(i, OUT_WIDTH) values[i] = NORMALISED(values[i]);
        finish(uvec3(0, row, first_column(chunk)), values);
    )
}
