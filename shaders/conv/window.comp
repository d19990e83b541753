// The pools, and depthwise convolution.
// Expects: COUNTS_PADDING, HAS_WEIGHTS, IDENTITY, IN_SIZES, IS_AVERAGE, PAD_AFTER, RANK, RESULT, STORES_PLACES, TAPS, UNROLLED, WIDTH

#include "conv/by_channel.glsl"

bool is_within_padding(Pixel pixel) {
    bool inside = true;
    EACH(axis, RANK) inside = inside && pixel[axis] < IN_SIZES[axis] + PAD_AFTER[axis];
    return inside;
}

void make(uint image, Pixel pixel, uvec3 at, out RESULT result[WIDTH]) {
    int places[WIDTH];
    float count = 0.0;
    EACH(i, WIDTH) {
        result[i] = IDENTITY;
        places[i] = -1;
    }
    UNROLLED for (uint tap = 0; tap < TAPS; tap++) {
        Pixel source = under_tap(pixel, tap);
#if IS_AVERAGE
        count += float(COUNTS_PADDING != 0 ? is_within_padding(source) : is_inside(source));
#endif
        RESULT values[WIDTH];
#if HAS_WEIGHTS
        // Padding is multiplied too, as in any other convolution, so an infinite weight gives NaN there.
        float weights[WIDTH];
        EACH(i, WIDTH) values[i] = 0.0;
        if (is_inside(source)) load_x(uvec3(0, pixel_index(image, source), at.z), values);
        load_weights(uvec3(0, tap, at.z), weights);
        EACH(i, WIDTH) result[i] += values[i] * weights[i];
#else
        if (!is_inside(source)) continue;
        load_x(uvec3(0, pixel_index(image, source), at.z), values);
#endif
#if IS_AVERAGE
        EACH(i, WIDTH) result[i] += values[i];
#elif !HAS_WEIGHTS
        EACH(i, WIDTH) {
            if (places[i] < 0 || rank(values[i]) > rank(result[i])) places[i] = int(pixel_index(0, source));
            result[i] = larger(result[i], values[i]);
        }
#endif
    }
#if IS_AVERAGE
    EACH(i, WIDTH) result[i] = divide(result[i], count);
#elif STORES_PLACES
    store_places(at, places);
#endif
}
