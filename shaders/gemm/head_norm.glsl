// An RmsNorm of each head, between a matvec of one row and its rope. A head's columns are spread over workgroups, so each leaves its
// pairs in scratch, and the one that completes the head finishes it.
// Expects: HAS_HEAD_NORM_WEIGHT, HEAD_NORM_EPS, HEAD_PAIRS, MAX_COMPLETED

#include "lib/counters.glsl"

layout(buffer_reference, std430, buffer_reference_align = 8) coherent buffer Pairs { vec2 at[]; };

shared vec2 head_pairs[HEAD_PAIRS];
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

void finish_head(uint head) {
    uint first = head * HEAD_PAIRS;
    for (uint i = thread_index(); i < HEAD_PAIRS; i += THREADS) head_pairs[i] = POINTER(Pairs, pairs_address).at[first + i];
    barrier();
    for (uint i = thread_index(); i < HEAD_PAIRS; i += THREADS) {
        vec2 pair = head_pairs[i], squares = vec2(0.0);
        for (uint other = 0; other < HEAD_PAIRS; other++) squares += head_pairs[other] * head_pairs[other];
#if HAS_HEAD_NORM_WEIGHT
        float weights[2][1];
        EACH(member, 2) load_head_norm_weight(uvec3(0, 0, column_of(i, member)), weights[member]);
        pair *= vec2(weights[0][0], weights[1][0]);
#endif
        uvec3 at = uvec3(0, 0, first + i);
        finish_pair(at, rotated(at, pair) * inversesqrt((squares.x + squares.y) / float(2 * HEAD_PAIRS) + HEAD_NORM_EPS));
    }
    barrier();
}

void end_epilogue() {
    barrier();
    for (uint i = 0; i < completed_count; i++) finish_head(completed[i]);
}
