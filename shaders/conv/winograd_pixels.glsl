// How the pixels of a block of Winograd's tiles reach `staged`, transformed, TILE_K channels at a time.
// Expects: PAD, PIXEL_STRIDE, TILE_K, X_BYTES

// The block's pixels with their halo, in rows of whole vectors.
const uint HALO_ROWS = 18, HALO_COLUMNS = 34, HALO_LINE = 36, HALO_PLANE = HALO_ROWS * HALO_LINE;
shared float halo[TILE_K][HALO_PLANE];

// A thread brings two pixels, 16 bytes of channels at a time. Those may last for several steps.
const uint FETCHED_CHANNELS = 16 / X_BYTES, STEP_WORDS = TILE_K * X_BYTES / 4;
ivec2 corner;
uint pixel_offsets[2];
bool has_pixel[2];
uvec4 fetched_pixels[2];

// Where a subgroup's size is held, this index takes fewer instructions than `thread_index`.
uint halo_place(uint turn) { return turn * THREADS + gl_LocalInvocationID.x; }

// The padding is staged once.
void find_pixels() {
    EACH(turn, 2) {
        uvec2 within = uvec2(halo_place(turn) / HALO_LINE, halo_place(turn) % HALO_LINE);
        ivec2 pixel = corner - ivec2(PAD[0], PAD[1]) + ivec2(within);
        has_pixel[turn] = is_inside(pixel) && all(lessThan(within, uvec2(HALO_ROWS, HALO_COLUMNS)));
        pixel_offsets[turn] = has_pixel[turn] ? X_BYTES * PIXEL_STRIDE * pixel_index(image, pixel) : 0;
        if (halo_place(turn) < HALO_PLANE) EACH(c, TILE_K) halo[c][halo_place(turn)] = 0.0;
    }
}

void fetch_pixels(uint k) { EACH(turn, 2) fetched_pixels[turn] = uvec4_at(advance(x_address, X_BYTES * k + pixel_offsets[turn])); }

void stash_pixels() {
    EACH(turn, 2) {
        float values[8];
        x_DECODE(Chunk(fetched_pixels[turn], uvec4(0), uvec4(0)), 0, values);
        EACH(word, 4) fetched_pixels[turn][word] = fetched_pixels[turn][word + STEP_WORDS < 4 ? word + STEP_WORDS : word];
        if (has_pixel[turn]) EACH(c, TILE_K) halo[c][halo_place(turn)] = values[c];
    }
}

// A thread takes one channel of one tile.
void transform_pixels() {
    uint thread = gl_LocalInvocationID.x;
    if (thread / 32 >= TILE_K) return;
    uint channel = thread / 32 % TILE_K, first_vector = thread / 8 % 4 * HALO_LINE + thread % 8;
    float across[POINTS][POINTS];
    EACH(row, POINTS) {
        float d[POINTS];
        EACH(i, POINTS) d[i] = halo[channel][4 * (first_vector + row * HALO_LINE / 4) + i];
        across[row] = from_pixels(d[0], d[1], d[2], d[3], d[4], d[5]);
    }
    uint vector = thread / 4 % POINT_VECTORS;
    EACH(i, POINTS) {
        float down[POINTS] = from_pixels(across[0][i], across[1][i], across[2][i], across[3][i], across[4][i], across[5][i]);
        EACH(row, POINTS) staged[(POINTS * row + i) * POINT_VECTORS + vector][thread % 4] = down[row];
    }
}
