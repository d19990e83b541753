// GridSample, with PyTorch's arithmetic for the coordinates, since that decides which pixel is the nearest.
// Expects: ALIGNS_CORNERS, CLAMPS, IN_SIZES, KERNEL, RANK, REFLECTS, WIDTH

#include "conv/by_channel.glsl"
#include "conv/blend.glsl"

// Where the padding takes a place from.
float padded(float place, float size) {
    if (REFLECTS != 0) {
        float low = ALIGNS_CORNERS != 0 ? 0.0 : -0.5, span = ALIGNS_CORNERS != 0 ? size - 1.0 : size;
        precise float along = remainder_to_zero(abs(place - low), max(2.0 * span, 1.0));
        precise float reflected = min(along, 2.0 * span - along) + low;
        place = reflected;
    }
    return CLAMPS != 0 ? clamp(place, 0.0, size - 1.0) : place;
}

void find_tap(uint axis, float source, int tap, out int place, out float weight) {
    float size = float(IN_SIZES[axis]);
    if (KERNEL[axis] == 4) {
        float unpadded = floor(source) + float(tap - 1);
        weight = cubic_weight(unpadded - source, -0.75);
        place = int(padded(unpadded, size));
    } else {
        source = padded(source, size);
        place = int(KERNEL[axis] == 1 ? roundEven(source) : floor(source)) + tap;
        weight = KERNEL[axis] == 1 ? 1.0 : 1.0 - abs(float(place) - source);
    }
}

void make(uint image, Pixel pixel, uvec3 at, out float result[WIDTH]) {
    const float FAR = 33554432.0;
    float point[RANK], source[RANK];
    load_grid(uvec3(0, at.y, 0), point);
    EACH(axis, RANK) {
        float size = float(IN_SIZES[axis]);
        precise float shifted = point[RANK - 1 - axis] + 1.0;
        precise float place = ALIGNS_CORNERS != 0 ? shifted * 0.5 * (size - 1.0) : (shifted * size - 1.0) * 0.5;
        source[axis] = is_nan(place) ? -FAR : clamp(place, -FAR, FAR);
    }
    EACH(i, WIDTH) result[i] = 0.0;
    blend(image, source, at.z, result);
}
