// What every kernel starts with: extensions, parameters, and its place in the dispatch.
//
// The definitions that come before this file are written by src/kernel/.
// Expects: EMULATES_FRAGMENTS, EXACT_F16, HAS_INTEGER_DOTS, HAS_ITEMS, HAS_MATRICES, HAS_SPILL, HAS_WORKGROUP_MATRICES, ITEMS, KEEPS_INF_AND_NAN
// Expects: MATRIX_BYTES, MATRIX_IS_BF16, NATIVE_BYTES, NATIVE_INT64, PUSHED, SHARED_FLOAT_MODES, SPILLED, SUBGROUP_SIZE, THREADS

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_spirv_intrinsics : require

#if NATIVE_BYTES
#extension GL_EXT_shader_8bit_storage : require
#endif
#if NATIVE_INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#define AddressBits uint64_t
#else
#extension GL_EXT_buffer_reference_uvec2 : require
#define AddressBits uvec2
#endif
#if SUBGROUP_SIZE > 1
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#if EXACT_F16 || (HAS_MATRICES && !EMULATES_FRAGMENTS)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#if HAS_MATRICES && !EMULATES_FRAGMENTS
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_cooperative_matrix : require
#if MATRIX_BYTES
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define MATRIX_TYPE int8_t
#elif MATRIX_IS_BF16
#extension GL_EXT_bfloat16 : require
#define MATRIX_TYPE bfloat16_t
#else
#define MATRIX_TYPE float16_t
#endif
#endif
#if HAS_INTEGER_DOTS
#extension GL_EXT_integer_dot_product : require
#define dot_bytes(a, b) dotPacked4x8EXT(int(a), int(b))
#else
// Floats multiply faster than integers do, and hold these sums exactly.
#define four_bytes(word) vec4(ivec4(word) << ivec4(24, 16, 8, 0) >> 24)
#define dot_bytes(a, b) int(dot(four_bytes(a), four_bytes(b)))
#endif
#if HAS_WORKGROUP_MATRICES
#extension GL_NV_cooperative_matrix2 : require
#endif

#if KEEPS_INF_AND_NAN
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32); // SignedZeroInfNanPreserve
#endif
#if EXACT_F16
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4464], 4459, 16); // DenormPreserve
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 16); // RoundingModeRTE
#if SHARED_FLOAT_MODES
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4464], 4459, 32);
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 32);
#endif
#endif

layout(local_size_x = THREADS) in;

#if HAS_SPILL
layout(buffer_reference, std430, buffer_reference_align = 8) restrict readonly buffer Spill { SPILLED };
#endif

layout(push_constant) uniform Push {
    uint first_workgroup;
    uint end_workgroup;
#if HAS_SPILL
    Spill spill;
#endif
    PUSHED
} push;

// A loop of a known length, unrolled so that the arrays it indexes stay in registers.
#define EACH(i, count) [[unroll]] for (uint i = 0; i < (count); i++)

// Work is numbered along one axis, and folded onto two to stay within the device's limits.
uint workgroup() { return push.first_workgroup + gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

// The fold leaves a few workgroups over, which must do nothing.
bool is_spare() { return workgroup() >= push.end_workgroup; }

// Threads with neighbouring numbers share a subgroup, however the device forms them.
uint thread_index() {
#if SUBGROUP_SIZE > 1
    return gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID;
#else
    return gl_LocalInvocationID.x;
#endif
}

#if HAS_ITEMS
// For kernels that give each thread one item: this thread's, and whether there is one.
bool next_item(out uint item) {
    item = workgroup() * THREADS + thread_index();
    return !is_spare() && item < ITEMS;
}
#endif

struct Divisor {
    uint value;
    uint reciprocal;
};

// Takes the innermost coordinate off a row-major index, which is below 2^31.
uint take(inout uint index, Divisor size) {
    uint high, low;
    umulExtended(index, size.reciprocal, high, low);
    uint outer = (high + index) >> (findMSB(size.value - 1) + 1);
    uint inner = index - outer * size.value;
    index = outer;
    return inner;
}

uint quotient(uint n, Divisor divisor) {
    take(n, divisor);
    return n;
}

#include "lib/memory.glsl"
#include "lib/math.glsl"
#include "lib/discrete.glsl"
#include "lib/integers.glsl"
#include "lib/special.glsl"
