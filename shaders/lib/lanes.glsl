// Combining the values of LANES neighbouring threads, so that each of them has the result.
//
// Shuffles do what a subgroup can reach and shared memory does the rest, always in the same order.
// Every thread of the workgroup must take part.
// Expects: HAS_INT64, INTERLEAVES_LANES, LANES

// Lanes that all stay within one subgroup may lie two apart.
#if INTERLEAVES_LANES && 2 * LANES <= SUBGROUP_SIZE
#define LANE_STRIDE 2
#else
#define LANE_STRIDE 1
#endif

uint lane() { return thread_index() / LANE_STRIDE % LANES; }

#if SUBGROUP_SIZE > 1
#define WITHIN_SUBGROUP(combine, nearest) \
    [[unroll]] for (uint distance = nearest; distance < min(LANES, SUBGROUP_SIZE); distance *= 2) { \
        value = combine(value, subgroupShuffleXor(value, distance * LANE_STRIDE)); \
    }
#else
#define WITHIN_SUBGROUP(combine, nearest)
#endif

#if LANES > SUBGROUP_SIZE
shared uint lane_values[THREADS];

// Each round combines up to eight values that lie `distance` apart.
#define ACROSS_SUBGROUPS(combine, to_bits, from_bits) \
    [[unroll]] for (uint distance = SUBGROUP_SIZE; distance < LANES; distance *= 8) { \
        uint count = min(LANES / distance, 8), first = thread_index() & ~((count - 1) * distance); \
        barrier(); \
        lane_values[thread_index()] = to_bits(value); \
        barrier(); \
        value = from_bits(lane_values[first]); \
        EACH(i, 7) if (i + 1 < count) value = combine(value, from_bits(lane_values[first + (i + 1) * distance])); \
    }
#else
#define ACROSS_SUBGROUPS(combine, to_bits, from_bits)
#endif

#define ACROSS_LANES(name, combine) \
    float name(float value) { WITHIN_SUBGROUP(combine, 1) ACROSS_SUBGROUPS(combine, floatBitsToUint, uintBitsToFloat) return value; } \
    int name(int value) { WITHIN_SUBGROUP(combine, 1) ACROSS_SUBGROUPS(combine, uint, int) return value; }
ACROSS_LANES(lanes_add, add)
ACROSS_LANES(lanes_multiply, multiply)
ACROSS_LANES(lanes_larger, larger)
ACROSS_LANES(lanes_smaller, smaller)

// The value of the lane whose number differs in the bit `distance`.
int partner(int value, uint distance) {
#if SUBGROUP_SIZE > 1
    if (distance < SUBGROUP_SIZE) return subgroupShuffleXor(value, distance);
#endif
#if LANES > SUBGROUP_SIZE
    barrier();
    lane_values[thread_index()] = uint(value);
    barrier();
    value = int(lane_values[thread_index() ^ distance]);
#endif
    return value;
}

float partner(float value, uint distance) { return intBitsToFloat(partner(floatBitsToInt(value), distance)); }

#if HAS_INT64
Int64 partner(Int64 value, uint distance) {
    EACH(i, 2) value.words[i] = partner(int(value.words[i]), distance);
    return value;
}

#define ACROSS_LANES_64(name, combine) Int64 name(Int64 value) { \
    [[unroll]] for (uint distance = 1; distance < LANES; distance *= 2) value = combine(value, partner(value, distance)); \
    return value; \
}
ACROSS_LANES_64(lanes_add, add)
ACROSS_LANES_64(lanes_multiply, multiply)
ACROSS_LANES_64(lanes_larger, larger)
ACROSS_LANES_64(lanes_smaller, smaller)
#endif

// The total over every lane whose number is the same as this one's, modulo `period`. That is within a subgroup.
float lanes_add_every(float value, uint period) {
    WITHIN_SUBGROUP(add, period)
    ACROSS_SUBGROUPS(add, floatBitsToUint, uintBitsToFloat)
    return value;
}

// Adds up the lanes' `count` `sums`, and deals the totals out: place i is left with that of sum i · dealt + lane() % dealt.
// In each round a lane hands half of its sums to another, and takes over that one's other half.
// `dealt` is either all the lanes, or no more than a subgroup has.
#define DEAL_SUMS(sums, count, dealt) \
    [[unroll]] for (uint distance = 1; distance < dealt; distance *= 2) EACH(i, count / 2) if (i < count / (2 * distance)) { \
        vec2 pair = vec2(sums[2 * i], sums[2 * i + 1]); \
        if ((lane() & distance) != 0) pair = pair.yx; \
        sums[i] = pair.x + partner(pair.y, distance); \
    } \
    EACH(i, count / dealt) sums[i] = lanes_add_every(sums[i], dealt);

// The `value` of lane `index`, among the `dealt` that this one is with.
float dealt_to(uint index, uint dealt, float value) {
#if SUBGROUP_SIZE > 1
    return subgroupShuffle(value, gl_SubgroupInvocationID & ~(dealt - 1) | index);
#else
    return value;
#endif
}
