// Rope, over (the leading axes, token, element).
//
// Each pair's frequency is a 64-bit fraction of a turn. Multiplying it by the position overflows
// by whole turns only, so the angle is as exact at position 100,000 as at position 1.

void main() {
    uint item;
    if (!next_item(item)) return;
    uvec3 at;
    at.z = take(item, CHUNKS) * OUT_WIDTH;
    at.y = take(item, TOKENS);
    at.x = item;

    int position[1];
    float own[OUT_WIDTH], other[OUT_WIDTH], result[OUT_WIDTH];
    load_position(uvec3(0, 0, at.y), position);
    load_x(at, own);
#if !INTERLEAVED
    load_x(uvec3(at.xy, at.z < PAIRS ? at.z + PAIRS : at.z - PAIRS), other);
#elif OUT_WIDTH == 1
    load_x(uvec3(at.xy, at.z ^ 1), other);
#else
    EACH(i, OUT_WIDTH) other[i] = own[i ^ 1];
#endif

    EACH(i, OUT_WIDTH) {
        uint element = at.z + i;
        bool is_second = INTERLEAVED != 0 ? element % 2 == 1 : element >= PAIRS;
        uint pair = INTERLEAVED != 0 ? element / 2 : is_second ? element - PAIRS : element;
        uint64_t frequency = packUint2x32(uvec2_at(frequencies_address + 8 * pair));
        vec2 turn = rotation(uint(frequency * uint64_t(int64_t(position[0])) >> 32));
        result[i] = own[i] * turn.x + other[i] * (is_second ? turn.y : -turn.y);
    }
    finish(at, result);
}
