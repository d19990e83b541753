// Non-maximum suppression, with a workgroup for each row. It takes the candidates by falling score, one for each
// thread. Each is tried against the boxes kept so far, then against those before it in its turn.
// Expects: CANDIDATES, HAS_CLASSES, HAS_MIN_SCORE, MAX_KEPT, MAX_OVERLAP, MIN_SCORE, SLOTS, STORES_COUNT

struct Box {
    vec4 corners;
    int label;
};

// This workgroup reads what it has written itself.
layout(buffer_reference, std430, buffer_reference_align = 16) coherent buffer Kept { Box boxes[]; };

shared Box turn[THREADS];
// For each candidate of the turn, a bit for each earlier one that would suppress it.
shared uvec4 rivals[THREADS];
shared uint is_alive[THREADS];
shared uvec4 survivors;

bool suppresses(Box a, Box b) {
    precise vec2 sides = max(min(a.corners.zw, b.corners.zw) - max(a.corners.xy, b.corners.xy), 0.0);
    precise vec4 sizes = vec4(a.corners.zw, b.corners.zw) - vec4(a.corners.xy, b.corners.xy);
    precise float shared_area = sides.x * sides.y, whole = sizes.x * sizes.y + sizes.z * sizes.w - shared_area;
    return a.label == b.label && (shared_area > 0.0 || MAX_OVERLAP < 0.0) && is_less(MAX_OVERLAP, divide(shared_area, whole));
}

// The candidate of this rank; false if there is none, or its score is too low.
bool load_candidate(uint row, uint rank, out uint index, out Box box) {
    index = word_at(advance(keys_address, 8 * (row * CANDIDATES + min(rank, CANDIDATES - 1))));
    float corners[4];
    int label[1] = int[](0);
    load_box(uvec3(row, index, 0), corners);
#if HAS_CLASSES
    load_class(uvec3(0, row, index), label);
#endif
    box = Box(vec4(corners[0], corners[1], corners[2], corners[3]), label[0]);
#if HAS_MIN_SCORE
    float score[1];
    load_score(uvec3(0, row, index), score);
    if (is_at_most(score[0], MIN_SCORE)) return false;
#endif
    return rank < CANDIDATES;
}

// One thread goes through the turn in order, and keeps each candidate that no survivor suppresses.
void settle_turn() {
    uvec4 bits = uvec4(0);
    for (uint first = 0; first < THREADS; first += 8) EACH(i, 8) {
        if (is_alive[first + i] != 0 && (rivals[first + i] & bits) == uvec4(0)) bits[first / 32] |= 1u << (first + i) % 32;
    }
    survivors = bits;
}

uint count_bits(uvec4 bits) { ivec4 counts = bitCount(bits); return counts.x + counts.y + counts.z + counts.w; }

void main() {
    if (is_spare()) return;
    uint row = workgroup(), thread = thread_index(), count = 0, index;
    Kept kept = POINTER(Kept, advance(kept_address, 32 * row * MAX_KEPT));
    Box box;
    // The first of a turn has its best score, so where that is too low, so are all the rest.
    for (uint first = 0; count < MAX_KEPT && load_candidate(row, first, index, box); first += THREADS) {
        bool lives = load_candidate(row, first + thread, index, box);
        for (uint other = 0; other < count && lives; other += 8) {
            EACH(i, 8) lives = !suppresses(kept.boxes[min(other + i, count - 1)], box) && lives;
        }
        turn[thread] = box;
        is_alive[thread] = uint(lives);
        barrier();
        uvec4 bits = uvec4(0), earlier;
        for (uint other = 0; other < thread && lives; other += 4) EACH(i, 4) {
            if (other + i < thread && suppresses(turn[other + i], box)) bits[other / 32] |= 1u << (other + i) % 32;
        }
        rivals[thread] = bits;
        barrier();
        if (thread == 0) settle_turn();
        barrier();
        EACH(word, 4) earlier[word] = word < thread / 32 ? ~0u : word == thread / 32 ? (1u << thread % 32) - 1 : 0;
        uint slot = count + count_bits(survivors & earlier);
        if ((survivors[thread / 32] >> thread % 32 & 1) != 0 && slot < MAX_KEPT) {
            // Below SPIR-V 1.4, glslang gives the store of a whole struct an alignment of 0.
            kept.boxes[slot].corners = box.corners;
            kept.boxes[slot].label = box.label;
            finish(uvec3(0, row, slot), int[](int(index)));
        }
        count = min(count + count_bits(survivors), MAX_KEPT);
        memoryBarrierBuffer();
        barrier();
    }
    for (uint slot = count + thread; slot < SLOTS; slot += THREADS) finish(uvec3(0, row, slot), int[](-1));
#if STORES_COUNT
    if (thread == 0) store_count(uvec3(0, 0, row), int[](int(count)));
#endif
}
