// A window that slides over an image. Pairs are (y, x), and a position counts the output pixels of a whole batch.

const uint TAPS = KERNEL.x * KERNEL.y;
#define IN_SIZE ivec2(IN_HEIGHT, IN_WIDTH)

// The image of a position, and its pixel there.
uint find_pixel(uint position, out ivec2 pixel) {
    pixel.y = int(take(position, OUT_COLUMNS));
    pixel.x = int(take(position, OUT_ROWS));
    return position;
}

ivec2 tap_offset(uint tap) { return ivec2(tap / KERNEL.y, tap % KERNEL.y) * DILATION; }

// The input pixel under `tap` of the window at the output's `pixel`. It may lie in the padding.
ivec2 under_tap(ivec2 pixel, uint tap) { return pixel * STRIDE - PAD + tap_offset(tap); }

bool is_inside(ivec2 pixel) { return all(lessThan(uvec2(pixel), uvec2(IN_SIZE))); }

// The number of an input pixel within a whole batch.
uint pixel_index(uint image, ivec2 pixel) { return (image * IN_HEIGHT + uint(pixel.x)) * IN_WIDTH + uint(pixel.y); }
