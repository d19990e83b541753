// lib/fragments.glsl for tests on lavapipe, which has neither those matrices nor subgroups of 32.
//
// Threads exchange values through scratch, between two barriers. Subgroups do not all make as many exchanges, so at a
// real barrier each goes on making empty ones until all are there. That relies on lavapipe, to which barriers are all alike.

struct Slot {
    uvec4 a, b;
    uint is_at_barrier;
};
layout(buffer_reference, std430, buffer_reference_align = 16) coherent buffer Exchange { Slot at[]; };
#define SLOT(thread) POINTER(Exchange, exchange_address).at[workgroup() * THREADS + (thread)]

#define gl_SubgroupID (thread_index() / 32)
#define gl_SubgroupInvocationID (thread_index() % 32)

void meet() { memoryBarrierBuffer(); barrier(); }
void offer(uvec4 a, uvec4 b, bool is_at_barrier) { SLOT(thread_index()) = Slot(a, b, uint(is_at_barrier)); meet(); }
Slot offered(uint lane) { return SLOT(32 * gl_SubgroupID + lane); }

void wait_for_all() {
    for (bool are_all_here = false; !are_all_here; meet()) {
        offer(uvec4(0), uvec4(0), true);
        are_all_here = true;
        EACH(subgroup, THREADS / 32) are_all_here = SLOT(32 * subgroup).is_at_barrier != 0 && are_all_here;
    }
}

uint shuffled(uint value, uint lane) { offer(uvec4(value), uvec4(0), false); value = offered(lane).a.x; meet(); return value; }
float shuffled(float value, uint lane) { return uintBitsToFloat(shuffled(floatBitsToUint(value), lane)); }
vec2 shuffled(vec2 value, uint lane) { return vec2(shuffled(value.x, lane), shuffled(value.y, lane)); }
bool any_in_subgroup(bool value) {
    offer(uvec4(value), uvec4(0), false);
    EACH(lane, 32) value = offered(lane).a.x != 0 || value;
    meet();
    return value;
}
#define subgroupAny any_in_subgroup
#define subgroupShuffle shuffled
#define subgroupShuffleXor(value, mask) shuffled(value, gl_SubgroupInvocationID ^ (mask))
#define subgroupBarrier() shuffled(0u, 0)
#define barrier wait_for_all

#define Operand(use) uvec4
#define Accumulator float[8]
#define ZERO_ACCUMULATOR float[](0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
#define left_matrix uvec4
#define right_matrix uvec4
#define as_pair(bits) (MATRIX_IS_BF16 != 0 ? unpack_bf16(bits) : unpack_f16(bits))
uint as_word(vec2 pair) { return pack_operands(pair.x, pair.y); }

Accumulator multiply_add(uvec4 left, uvec4 right, Accumulator acc) {
    offer(left, right, false);
    [[dont_unroll]] for (uint lane = 0; lane < 4; lane++) EACH(e, 8) {
        uint row = e / 4 * 2, column = e / 2 % 2 * 2;
        uvec4 rows = offered(4 * quad() + lane).a, columns = offered(4 * (2 * quad_lane() + e % 2) + lane).b;
        EACH(pair, 2) acc[e] += dot(as_pair(rows[row + pair]), as_pair(columns[column + pair]));
    }
    meet();
    return acc;
}
#define coopMatMulAdd multiply_add

// Of a right matrix, from 16-byte words.
#define gl_CooperativeMatrixLayoutRowMajor true
#define gl_CooperativeMatrixLayoutColumnMajor false
#define coopMatLoad(matrix, words, start, stride, is_row_major) matrix = uvec4(0); EACH(e, 8) { \
    uvec2 at = uvec2(quad() + e / 4 * 8, 2 * quad_lane() + e / 2 % 2 * 8 + e % 2); \
    if (is_row_major) at = at.yx; \
    matrix[e / 2] |= bitfieldExtract(words[(start) + at.x * (stride) + at.y / 8][at.y % 8 / 2], int(at.y % 2 * 16), 16) << e % 2 * 16; \
}

// Unrolled, a kernel would have hundreds of barriers, and take minutes to compile.
#undef EACH
#define EACH(i, count) [[dont_unroll]] for (uint i = 0; i < (count); i++)
