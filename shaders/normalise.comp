// Softmax, LayerNorm, GroupNorm and RmsNorm: statistics of a row, then the row rescaled by them.
// LANES threads share a row, and keep it in registers if it is short enough.
//
// A long row has at most LANES SPLITS. One launch measures each, and the next joins their statistics.
// Expects: EPS, IS_CENTRED, IS_LOGARITHM, IS_SOFTMAX, IS_SPLIT, KEEPS_ROW, KEPT_CHUNKS, LANES, LENGTH, ONLY_MEASURES, SPLITS, SPLIT_LENGTH, WIDTH

#include "lib/lanes.glsl"

uint row, start, end;
uint first_column(uint chunk) { return start + (chunk * LANES + lane()) * WIDTH; }

#if KEEPS_ROW
float kept[KEPT_CHUNKS][WIDTH];
#define EACH_CHUNK(body) EACH(chunk, KEPT_CHUNKS) if (first_column(chunk) < end) { \
    float values[WIDTH] = kept[chunk]; \
    body \
}
#else
// Several loads go out before any is waited for.
#define EACH_CHUNK(body) for (uint first = 0; first_column(first) < end; first += 4) { \
    float loaded[4][WIDTH]; \
    EACH(u, 4) if (first_column(first + u) < end) load_x(uvec3(0, row, first_column(first + u)), loaded[u]); \
    EACH(u, 4) if (first_column(first + u) < end) { \
        uint chunk = first + u; \
        float values[WIDTH] = loaded[u]; \
        body \
    } \
}
#endif

// The width divides the length, so a chunk is never ragged.
#define EACH_VALUE(statement) EACH_CHUNK(EACH(i, WIDTH) { float x = values[i]; statement; })

// The largest value and the sum of weights, or else the mean and the sum of squares about it.
// For a logarithm the sum leaves out the 1 of the largest value, beside which small weights would be lost.
struct Statistics {
    float centre, total;
};

Statistics measure() {
    float centre = 0.0, total = 0.0;
#if IS_SOFTMAX
    centre = -INFINITY;
    EACH_VALUE(centre = max(centre, x))
    centre = lanes_larger(centre);
#if IS_LOGARITHM
    float ties = 0.0;
    EACH_VALUE(float is_top = float(x == centre); ties += is_top; total += to_f32(softmax_weight(x, centre) - is_top))
    return Statistics(centre, to_f32(lanes_add(ties) - 1.0) + lanes_add(total));
#else
    EACH_VALUE(total += softmax_weight(x, centre))
#endif
#else
#if IS_CENTRED
    // The mean comes first, since the mean of squares less the squared mean cancels badly.
    EACH_VALUE(centre += x)
    centre = divide(lanes_add(centre), float(end - start));
#endif
    EACH_VALUE(total += (x - centre) * (x - centre))
#endif
    return Statistics(centre, lanes_add(total));
}

#if IS_SPLIT && !ONLY_MEASURES
Statistics join_splits() {
    uint split = min(lane(), SPLITS.value - 1);
    float partial[2];
    load_statistics(uvec3(row, split, 0), partial);
#if IS_LOGARITHM
    float centre = lanes_larger(partial[0]), weight = softmax_weight(partial[0], centre), is_top = float(partial[0] == centre);
    float total = partial[1] * weight + to_f32(weight - is_top), ties = lanes_add(lane() == split ? is_top : 0.0);
    if (lane() == 0) total += to_f32(ties - 1.0);
#elif IS_SOFTMAX
    float centre = lanes_larger(partial[0]), total = partial[1] * softmax_weight(partial[0], centre);
#else
    float count = float(min(SPLIT_LENGTH, LENGTH - split * SPLIT_LENGTH));
    float centre = divide(lanes_add(lane() == split ? count * partial[0] : 0.0), float(LENGTH));
    float total = partial[1] + count * (partial[0] - centre) * (partial[0] - centre);
#endif
    return Statistics(centre, lanes_add(lane() == split ? total : 0.0));
}
#endif

void main() {
    if (is_spare()) return;
    uint item = workgroup() * (THREADS / LANES) + thread_index() / LANES;
    row = min(item, ITEMS - 1);
#if IS_SPLIT
    uint split = take(row, SPLITS);
    start = split * SPLIT_LENGTH;
    end = min(start + SPLIT_LENGTH, LENGTH);
#else
    start = 0;
    end = LENGTH;
#endif
#if KEEPS_ROW
    EACH(chunk, KEPT_CHUNKS) if (first_column(chunk) < end) load_x(uvec3(0, row, first_column(chunk)), kept[chunk]);
#endif

#if ONLY_MEASURES
    Statistics partial = measure();
    if (lane() == 0 && item < ITEMS) finish(uvec3(row, split, 0), float[](partial.centre, partial.total));
#else
#if IS_SPLIT
    Statistics whole = join_splits();
#else
    Statistics whole = measure();
#endif
#if IS_LOGARITHM
    float shift = log_one_plus(whole.total);
#define NORMALISED(x) to_f32(x - whole.centre) - shift
#elif IS_SOFTMAX
    float scale = softmax_scale(whole.total);
#define NORMALISED(x) softmax_weight(x, whole.centre) * scale
#else
    float scale = inversesqrt(whole.total / float(LENGTH) + EPS);
#define NORMALISED(x) (x - whole.centre) * scale
#endif
    if (item >= ITEMS) return;
    EACH_CHUNK(
        EACH(i, WIDTH) values[i] = NORMALISED(values[i]);
        finish(uvec3(0, row, first_column(chunk)), values);
    )
#endif
}
