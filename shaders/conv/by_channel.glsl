// The frame of a kernel that makes each channel from one of its input, which `load_x` gives over (nothing, pixel, channel).
// A thread makes WIDTH channels of one pixel, or else OUT_WIDTH pixels in a row of one channel.
// Expects: CHANNELS_LAST, INNER, OUT_WIDTH, RANK, RESULT, WIDTH

#include "conv/geometry.glsl"

// The includer defines this. `at` is (nothing, position, first channel).
void make(uint image, Pixel pixel, uvec3 at, out RESULT result[WIDTH]);

void main() {
    uint item;
    if (!next_item(item)) return;
    uint inner = take(item, INNER) * OUT_WIDTH;
    uvec3 at = CHANNELS_LAST != 0 ? uvec3(0, item, inner) : uvec3(0, inner, item);
    Pixel pixel;
    uint image = find_pixel(at.y, pixel);
    RESULT results[OUT_WIDTH], made[WIDTH];
    EACH(step, OUT_WIDTH / WIDTH) {
        make(image, pixel, at + uvec3(0, step, 0), made);
        EACH(i, WIDTH) results[step + i] = made[i];
        pixel[RANK - 1]++;
    }
    finish(CHANNELS_LAST != 0 ? at : at.xzy, results);
}
