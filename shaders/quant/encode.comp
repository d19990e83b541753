// Cpy to a block type. Each thread encodes 32 values, so eight of them share a block of 256.
// A workgroup assembles its blocks in shared memory, then writes them out in whole words.
// Expects: BITS, BLOCK_BYTES, BYTES, HAS_MINIMUM, LANES

#include "lib/lanes.glsl"

const uint WORDS = THREADS / LANES * BLOCK_BYTES / 4;
shared uint assembled[WORDS];
float x[32];

// Merges up to four bytes into this thread's block, from its byte `at` on.
void put(uint at, uint bits) {
    uint byte = thread_index() / LANES * BLOCK_BYTES + at, shift = byte % 4 * 8, overflow = bits >> 1 >> (31 - shift);
    atomicOr(assembled[byte / 4], bits << shift);
    if (overflow != 0) atomicOr(assembled[byte / 4 + 1], overflow);
}

// Merges bits `low` to `low + width` of `count` codes into as many bytes, at bit `shift` of each.
void put_fields(uint at, int codes[32], uint first, uint count, uint low, uint width, uint shift) {
    EACH(i, 8) if (4 * i < count) {
        uint n = first + 4 * i, four = pack_bytes(codes[n], codes[n + 1], codes[n + 2], codes[n + 3]);
        put(at + 4 * i, (four >> low & 0x01010101u * ((1u << width) - 1)) << shift);
    }
}

// Stores a scale as an f16, and returns it as stored.
float put_scale(uint at, float scale) {
    put(at, pack_f16(scale, 0.0));
    return to_f16(scale);
}

float inverse(float scale) { return scale == 0.0 ? 0.0 : divide(1.0, scale); }
float nearest(float value, float low, float high) { return clamp(floor(value + 0.5), low, high); }

// The first of `count` values that lies farthest from zero, with its sign.
float extreme(uint first, uint count) {
    float best = 0.0;
    EACH(i, 32) if (i >= first && i < first + count && abs(x[i]) > abs(best)) best = x[i];
    return best;
}

vec2 range() {
    vec2 ends = vec2(x[0]);
    EACH(i, 32) ends = vec2(min(ends.x, x[i]), max(ends.y, x[i]));
    return ends;
}

const float TOP = float((1 << BITS) - 1), MIDDLE = float(1 << (BITS - 1));

#if LANES == 1 && BITS == 8
void encode() {
    float scale = divide(abs(extreme(0, 32)), 127.0), factor = inverse(scale);
    int codes[32];
    EACH(i, 32) {
        // Halves go away from zero, which `round` does not promise.
        precise float scaled = abs(x[i]) * factor, whole = floor(scaled);
        codes[i] = int(with_sign_of(scaled - whole >= 0.5 ? whole + 1.0 : whole, x[i]));
    }
    // The codes cannot hold a NaN, so the scale does.
    EACH(i, 32) if (is_nan(x[i])) scale = x[i];
    put_scale(0, scale);
    put_fields(2, codes, 0, 32, 0, 8, 0);
}

#elif LANES == 1
void encode() {
    vec2 ends = HAS_MINIMUM != 0 ? range() : vec2(0.0);
    float scale = HAS_MINIMUM != 0 ? divide(ends.y - ends.x, TOP) : extreme(0, 32) * (-1.0 / MIDDLE);
    float factor = inverse(scale);
    int codes[32];
    uint fifth_bits = 0;
    EACH(i, 32) {
        precise float scaled = (x[i] - ends.x) * factor + (HAS_MINIMUM != 0 ? 0.5 : MIDDLE + 0.5);
        codes[i] = int(min(scaled, TOP));
        fifth_bits |= uint(codes[i] >> 4) << i;
    }
    put_scale(0, scale);
    if (HAS_MINIMUM != 0) put_scale(2, ends.x);
    if (BITS == 5) put(BLOCK_BYTES - 20, fifth_bits);
    EACH(upper, 2) put_fields(BLOCK_BYTES - 16, codes, 16 * upper, 16, 0, 4, 4 * upper);
}

#elif HAS_MINIMUM
// The scale and the negated minimum that fit this thread's values best. Each try picks codes on a
// grid of slightly different pitch and phase, then fits a line through them by least squares.
vec2 fit() {
    vec2 ends = range();
    ends.x = min(ends.x, 0.0);
    vec2 best = vec2((ends.y - ends.x) / TOP, ends.x);
    float total = 0.0, least = INFINITY;
    EACH(i, 32) total += x[i];
    for (uint attempt = 0; attempt < 16; attempt++) {
        float steps = TOP - 0.5 + 0.12 * float(attempt), factor = steps * inverse(ends.y - ends.x);
        float phase = 0.3 * (float(attempt % 3) - 1.0);
        float shift = 0.5 * (TOP - steps) + phase - ends.x * factor, sum = 0.0, squares = 0.0, products = 0.0;
        EACH(i, 32) {
            float code = nearest(x[i] * factor + shift, 0.0, TOP);
            sum += code;
            squares += code * code;
            products += code * x[i];
        }
        float spread = 32.0 * squares - sum * sum;
        vec2 line = vec2(32.0 * products - sum * total, squares * total - sum * products) * inverse(spread);
        if (line.y > 0.0) line = vec2(products * inverse(squares), 0.0);
        // The squared error, less the sum of x², which is the same for every try.
        float error = -(line.x * products + line.y * total);
        if (spread > 0.0 && error < least) {
            least = error;
            best = line;
        }
    }
    return vec2(best.x, -best.y);
}

void encode() {
    vec2 wanted = fit();
    vec2 unit = vec2(put_scale(0, lanes_larger(wanted.x) / 63.0), put_scale(2, lanes_larger(wanted.y) / 63.0));
    uvec2 small = uvec2(nearest(wanted.x * inverse(unit.x), 0.0, 63.0), nearest(wanted.y * inverse(unit.y), 0.0, 63.0));
    uint group = lane();
    EACH(table, 2) put(4 + 4 * table + group % 4, group < 4 ? small[table] : small[table] >> 4 << 6);
    if (group >= 4) put(8 + group, small.x & 15 | (small.y & 15) << 4);

    vec2 stored = unit * vec2(small);
    float factor = inverse(stored.x);
    int codes[32];
    EACH(i, 32) codes[i] = int(nearest((x[i] + stored.y) * factor, 0.0, TOP));
    if (BITS == 5) put_fields(16, codes, 0, 32, 4, 1, group);
    put_fields(BLOCK_BYTES - 128 + group / 2 * 32, codes, 0, 32, 0, 4, group % 2 * 4);
}

#else
// The scale that fits 16 of this thread's values best, found as above but with no minimum.
float fit(uint first) {
    float per_extreme = inverse(extreme(first, 16)), best = 0.0, most = 0.0;
    for (uint attempt = 0; attempt < 16; attempt++) {
        float factor = -(MIDDLE - 1.1 + 0.1 * float(attempt)) * per_extreme, squares = 0.0, products = 0.0;
        EACH(i, 16) {
            float code = nearest(x[first + i] * factor, -MIDDLE, MIDDLE - 1.0);
            squares += code * code;
            products += code * x[first + i];
        }
        float scale = products * inverse(squares);
        if (scale * products > most) {
            most = scale * products;
            best = scale;
        }
    }
    return best;
}

void encode() {
    vec2 wanted = vec2(fit(0), fit(16));
    float high = lanes_larger(max(wanted.x, wanted.y)), low = lanes_smaller(min(wanted.x, wanted.y));
    float unit = put_scale(208, (high > -low ? high : low) / -128.0);
    int codes[32];
    EACH(part, 2) {
        float small = nearest(wanted[part] * inverse(unit), -128.0, 127.0), factor = inverse(unit * small);
        put(192 + 2 * lane() + part, uint(int(small)) & 255);
        EACH(i, 16) codes[16 * part + i] = int(nearest(x[16 * part + i] * factor + MIDDLE, 0.0, TOP));
    }
    put_fields(lane() / 4 * 64 + lane() % 2 * 32, codes, 0, 32, 0, 4, lane() % 4 / 2 * 4);
    put_fields(128 + lane() / 4 * 32, codes, 0, 32, 4, 2, lane() % 4 * 2);
}
#endif

void main() {
    if (is_spare()) return;
    uint item = min(workgroup() * THREADS + thread_index(), ITEMS - 1);
    EACH(chunk, 4) {
        float values[8];
        load_x(uvec3(0, 0, 32 * item + 8 * chunk), values);
        EACH(i, 8) x[8 * chunk + i] = values[i];
    }
    for (uint word = thread_index(); word < WORDS; word += THREADS) assembled[word] = 0;
    barrier();
    encode();
    barrier();

    uint first = 4 * workgroup() * WORDS;
    for (uint word = thread_index(); word < WORDS && first + 4 * word < BYTES; word += THREADS) {
        uint byte = first + 4 * word;
        if (byte + 4 <= BYTES) POINTER(WordOut, advance(out_address, byte)).value = assembled[word];
        else POINTER(HalfOut, advance(out_address, byte)).value = uint16_t(assembled[word]);
    }
}
