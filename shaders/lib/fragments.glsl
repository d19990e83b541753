// Multiplying 16 × 16 matrices whose elements the threads put in place and take out themselves.
//
// This relies on the target's `quad_matrices`. 32 threads form eight quads, and thread c of quad g
// holds four pairs of neighbours: from (g, 2c), (g, 2c + 8), (g + 8, 2c) and (g + 8, 2c + 8).
// For both operands the second coordinate is k.

#ifndef FRAGMENTS_GLSL
#define FRAGMENTS_GLSL

uint quad() { return thread_index() % 32 / 4; }
uint quad_lane() { return thread_index() % 4; }

// A chunk from each of a thread's two rows fills its share of two matrices. This is its share of one, `part`.
uvec4 share_of(uvec4 upper, uvec4 lower, uint part) { return part == 0 ? uvec4(upper.xy, lower.xy) : uvec4(upper.zw, lower.zw); }

#if EMULATES_FRAGMENTS
#include "lib/emulated_fragments.glsl"
#else
#define Operand(use) coopmat<MATRIX_TYPE, gl_ScopeSubgroup, 16, 16, gl_MatrixUse##use>
#define Accumulator coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define ZERO_ACCUMULATOR Accumulator(0.0)

#if MATRIX_IS_BF16
spirv_instruction(id = 124) bf16vec2 as_pair(uint bits); // OpBitcast
#else
#define as_pair unpackFloat2x16
#define as_word packFloat2x16
#endif

#define FILLER(name, use) Operand(use) name(uvec4 pairs) { \
    Operand(use) matrix; \
    EACH(i, 8) matrix[i] = as_pair(pairs[i / 2])[i % 2]; \
    return matrix; \
}
FILLER(left_matrix, A)
FILLER(right_matrix, B)
#endif

#endif
