// A window that slides over an image of RANK sides. A position counts the output pixels of a whole batch.
// Expects: DILATION, HAS_PAD_VALUE, IN_SIZES, KERNEL, OUT_SIZES, PAD, RANK, STRIDE

// Outermost first: (x), (y, x) or (z, y, x).
#define Pixel int[RANK]

// The image of a position, and its pixel there.
uint find_pixel(uint position, out Pixel pixel) {
    EACH(i, RANK) pixel[RANK - 1 - i] = int(take(position, OUT_SIZES[RANK - 1 - i]));
    return position;
}

// Which of the window's taps along each axis `tap` is.
Pixel tap_coordinates(uint tap) {
    Pixel coordinates;
    EACH(i, RANK) {
        uint axis = RANK - 1 - i;
        coordinates[axis] = int(axis == 0 ? tap : tap % KERNEL[axis]);
        tap /= KERNEL[axis];
    }
    return coordinates;
}

// The input pixel under `tap` of the window at the output's `pixel`. It may lie in the padding.
Pixel under_tap(Pixel pixel, uint tap) {
    Pixel taps = tap_coordinates(tap);
    EACH(axis, RANK) pixel[axis] = pixel[axis] * STRIDE[axis] - PAD[axis] + taps[axis] * DILATION[axis];
    return pixel;
}

bool is_inside(Pixel pixel) {
#if RANK == 2
    // One comparison of vectors makes a convolution up to 3% faster.
    return all(lessThan(uvec2(pixel[0], pixel[1]), uvec2(IN_SIZES[0], IN_SIZES[1])));
#else
    // With no `&&`, which would branch.
    bvec3 inside = bvec3(true);
    EACH(axis, RANK) inside[axis] = uint(pixel[axis]) < uint(IN_SIZES[axis]);
    return all(inside);
#endif
}

// The bits of what lies outside the image.
uvec4 padding() {
#if HAS_PAD_VALUE
    return uvec4(0x01010101u * byte_at(pad_value_address));
#else
    return uvec4(0);
#endif
}

// The number of an input pixel within a whole batch.
uint pixel_index(uint image, Pixel pixel) {
    EACH(axis, RANK) image = image * IN_SIZES[axis] + pixel[axis];
    return image;
}

#if RANK == 2
// For the kernels that know their rank, and keep a pixel in a vector.
#define IN_SIZE ivec2(IN_SIZES[0], IN_SIZES[1])
bool is_inside(ivec2 pixel) { return is_inside(Pixel(pixel.x, pixel.y)); }
uint pixel_index(uint image, ivec2 pixel) { return pixel_index(image, Pixel(pixel.x, pixel.y)); }
#endif
