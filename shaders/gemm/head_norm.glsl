// An RmsNorm of each head, between a matvec of one row and its rope. A head's columns are spread over workgroups, so each leaves its
// pairs in scratch, and the one that completes the head finishes it.
// Expects: HAS_HEAD_NORM_WEIGHT, HEAD_NORM_EPS, HEAD_PAIRS, MAX_COMPLETED

#include "lib/counters.glsl"

layout(buffer_reference, std430, buffer_reference_align = 8) coherent buffer Pairs { vec2 at[]; };

shared float head_squares[HEAD_PAIRS];
shared uint completed[MAX_COMPLETED], completed_count;

void start_epilogue() {
    if (thread_index() == 0) completed_count = 0;
    barrier();
}

void leave_pair(uvec3 at, vec2 pair) {
    uint head = at.z / HEAD_PAIRS;
    POINTER(Pairs, pairs_address).at[at.z] = pair;
    memoryBarrierBuffer();
    if (arrives_last(head, HEAD_PAIRS)) {
        completed[atomicAdd(completed_count, 1)] = head;
        memoryBarrierBuffer();
    }
}

// What does not depend on the pairs is loaded first, so that the waits overlap.
void finish_head(uint head) {
    const uint TURNS = (HEAD_PAIRS + THREADS - 1) / THREADS;
    uint first = head * HEAD_PAIRS;
    vec2 pairs[TURNS];
    EACH(turn, TURNS) {
        uint i = turn * THREADS + thread_index();
        if (i >= HEAD_PAIRS) continue;
        vec2 pair = POINTER(Pairs, pairs_address).at[first + i];
        head_squares[i] = dot(pair, pair);
#if HAS_HEAD_NORM_WEIGHT
        float weights[2][1];
        EACH(member, 2) load_head_norm_weight(uvec3(0, 0, column_of(i, member)), weights[member]);
        pair *= vec2(weights[0][0], weights[1][0]);
#endif
        pairs[turn] = rotated(uvec3(0, 0, first + i), pair);
    }
    barrier();
    EACH(turn, TURNS) {
        uint i = turn * THREADS + thread_index();
        if (i >= HEAD_PAIRS) continue;
        vec4 sums = vec4(0.0);
        EACH(other, HEAD_PAIRS) sums[other % 4] += head_squares[other];
        float mean = (sums.x + sums.y + sums.z + sums.w) / float(2 * HEAD_PAIRS);
        finish_pair(uvec3(0, 0, first + i), pairs[turn] * inversesqrt(mean + HEAD_NORM_EPS));
    }
    barrier();
}

void end_epilogue() {
    barrier();
    for (uint i = 0; i < completed_count; i++) finish_head(completed[i]);
}
