// A weighted sum of the pixels around a point, where a pixel's weight is the product of one for each axis.
// The window's KERNEL says how many taps each axis has.
// Expects: RANK, TAPS, UNROLLED, WIDTH

// The includer defines this: the place and the weight of a tap along an axis. A place outside the image adds nothing.
void find_tap(uint axis, float source, int tap, out int place, out float weight);

// Adds to `sums`, and gives the total of the weights that it used.
float blend(uint image, float source[RANK], uint channel, inout float sums[WIDTH]) {
    float total = 0.0;
    UNROLLED for (uint tap = 0; tap < TAPS; tap++) {
        Pixel taps = tap_coordinates(tap), pixel;
        float weight = 1.0, values[WIDTH];
        EACH(axis, RANK) {
            float axis_weight;
            find_tap(axis, source[axis], taps[axis], pixel[axis], axis_weight);
            weight *= axis_weight;
        }
        if (!is_inside(pixel)) continue;
        load_x(uvec3(0, pixel_index(image, pixel), channel), values);
        EACH(i, WIDTH) sums[i] += weight * values[i];
        total += weight;
    }
    return total;
}
