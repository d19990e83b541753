// For NV_cooperative_matrix2 kernels: tensor layouts, and finishing a matrix of results.
//
// The includer defines RESULT_ROWS and RESULT_COLUMNS, and RESULT_END as the size of all results.
// Expects: HAS_ORIGIN, ORIGIN, OUT_IS_F32, OUT_IS_MATRIX, OUT_LD, WATCHES_OVERFLOW

#define Matrix(rows, columns, use) coopmat<MATRIX_TYPE, gl_ScopeWorkgroup, rows, columns, gl_MatrixUse##use>
#define Accumulator(rows, columns) coopmat<float, gl_ScopeWorkgroup, rows, columns, gl_MatrixUseAccumulator>
#define Results Accumulator(RESULT_ROWS, RESULT_COLUMNS)

layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Elements { MATRIX_TYPE at[]; };

// Outside its bounds a clamped layout loads zeros and stores nothing. An unclamped one is faster.
#define Clamped tensorLayoutNV<2, gl_CooperativeMatrixClampModeConstantNV>
#define CLAMPED createTensorLayoutNV(2, gl_CooperativeMatrixClampModeConstantNV)
#define Unclamped tensorLayoutNV<2>
#define UNCLAMPED createTensorLayoutNV(2)
#define TRANSPOSED createTensorViewNV(2, false, 1, 0)

// `leading_dimension` is a multiple of 8 already. Masking it tells the compiler, which then uses 16-byte loads.
#define LINES(start, count, length, leading_dimension) setTensorLayoutStrideNV(setTensorLayoutDimensionNV(start, count, length), (leading_dimension) & ~7u, 1)

float finish_element(const in uint row, const in uint column, const in float result, const in uvec3 corner) {
    uvec3 at = corner + uvec3(0, row, column);
#if OUT_IS_MATRIX
    float values[1];
    evaluate(uvec3(at.x, min(at.yz, RESULT_END - 1)), float[](result), values);
#if WATCHES_OVERFLOW
    watch(all(lessThan(at.yz, RESULT_END)) ? values[0] : 0.0);
#endif
    // Rounded here, so that the matrix's conversion has nothing left to round.
    return MATRIX_IS_BF16 != 0 && OUT_IS_F32 == 0 ? uintBitsToFloat(bf16_rounded(values[0]) & 0xffff0000) : values[0];
#else
    if (all(lessThan(at.yz, RESULT_END))) finish(at, float[](result));
    return result;
#endif
}

#if OUT_IS_F32
#define OUT_TYPE float
#define OUT_BYTES 4
#else
#define OUT_TYPE MATRIX_TYPE
#define OUT_BYTES 2
#endif

// Devices sum in f16 but not in bf16, so a matrix of bf16 can only exist as an operand.
#if MATRIX_IS_BF16 && !OUT_IS_F32
#define Stored Matrix(RESULT_ROWS, RESULT_COLUMNS, A)
#else
#define Stored coopmat<OUT_TYPE, gl_ScopeWorkgroup, RESULT_ROWS, RESULT_COLUMNS, gl_MatrixUseAccumulator>
#endif

layout(buffer_reference, std430, buffer_reference_align = 16) restrict writeonly buffer Output { OUT_TYPE at[]; };

// `corner` is the batch, row and column of the matrix's first element.
void finish_matrix(Results results, uvec3 corner) {
    coopMatPerElementNV(results, results, finish_element, corner);
#if OUT_IS_MATRIX
    uvec3 start = uvec3(corner.x, 0, 0);
#if HAS_ORIGIN
    start += ORIGIN;
#endif
    Output lines = POINTER(Output, advance(store_address, OUT_BYTES * store_offset(start)));
    Stored stored = Stored(results);
#define STORE(bounds) coopMatStoreTensorNV(stored, lines.at, 0, sliceTensorLayoutNV( \
        LINES(bounds, RESULT_END.x, RESULT_END.y, OUT_LD), corner.y, RESULT_ROWS, corner.z & ~7u, RESULT_COLUMNS))
    if (all(lessThanEqual(corner.yz + uvec2(RESULT_ROWS, RESULT_COLUMNS), RESULT_END))) STORE(UNCLAMPED);
    else STORE(CLAMPED);
#endif
}
