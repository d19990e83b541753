// Attention for one query of each of HEAD_BLOCK heads that share their keys, as in decoding. Its time goes into waiting
// for memory, so keys and values are loaded together, and no thread waits for another until the end.
//
// LANES threads form a slice, which takes its share of each block of keys and has a softmax of its own.
// Many keys are also split among workgroups. The last of those to finish JOINS their partials, or else attention/join.comp.
// Expects: HEAD_BLOCK, JOINS, JOIN_LANES, LANES, QUERIES, RESULT_SIZE, VALUE_BLOCK

#include "attention/scores.glsl"

const uint SLICES = THREADS / LANES, VECTORS = VALUE_BLOCK / 4;
uint slice() { return thread_index() / LANES; }

// What `attend` leaves: the largest score with the sum of the weights, and the weighted values.
shared vec2 slice_statistics[HEAD_BLOCK][SLICES];
shared vec4 slice_acc[HEAD_BLOCK][SLICES][VECTORS];

#if HAS_MATRICES
#include "attention/slice_in_fragments.glsl"
#else
#include "attention/slice_in_lanes.glsl"
#endif

// Joins the slices. If this kernel JOINS several splits, the result is one of the partials.
void finish_slices() {
    barrier();
    for (uint item = thread_index(); item < HEAD_BLOCK * VECTORS; item += THREADS) {
        uint head = item / VECTORS, vector = item % VECTORS;
        float largest = -INFINITY, row_total = 0.0;
        vec4 sum = vec4(0.0);
        EACH(other, SLICES) largest = max(largest, slice_statistics[head][other].x);
        EACH(other, SLICES) {
            float weight = softmax_weight(slice_statistics[head][other].x, largest);
            row_total += weight * slice_statistics[head][other].y;
            sum += weight * slice_acc[head][other][vector];
        }
        sum *= close_softmax(work.head + head, largest, row_total);
        uvec3 at = uvec3(work.result_head + head, work.first_query, 4 * vector);
        if (at.z >= RESULT_SIZE) continue;
#if JOINS
        if (work.used_splits > 1) {
            PARTIAL(at.x, at.y, vector) = sum;
            if (vector == 0) keep_statistics(at.x, at.y, largest, row_total);
            continue;
        }
#else
        if (vector == 0) keep_statistics(at.x, at.y, largest, row_total);
#endif
        finish(at, float[](sum.x, sum.y, sum.z, sum.w));
    }
}

#if JOINS
#include "lib/counters.glsl"

shared bool is_last;

void join_if_last() {
    memoryBarrierBuffer();
    barrier();
    if (thread_index() == 0) is_last = arrives_last(work.head * QUERIES + work.first_query, work.used_splits);
    memoryBarrierBuffer();
    barrier();
    if (!is_last) return;
    const uint VECTOR_COUNT = HEAD_BLOCK * RESULT_VECTORS, AT_ONCE = THREADS / JOIN_LANES;
    EACH(turn, (VECTOR_COUNT + AT_ONCE - 1) / AT_ONCE) {
        uint item = turn * AT_ONCE + thread_index() / JOIN_LANES, within = min(item, VECTOR_COUNT - 1);
        join(work.head + within / RESULT_VECTORS, work.first_query, within % RESULT_VECTORS, work.used_splits, item < VECTOR_COUNT);
    }
}
#endif

void main() {
    if (is_spare()) return;
    find_work();
    if (is_empty_split()) return;
    attend(work.first_key, work.end_key);
    finish_slices();
#if JOINS
    if (work.used_splits > 1) join_if_last();
#endif
}
