// A subgroup's sums, for the GEMMs whose operands come in the squares of gemm/squares.glsl.

const uint DOWN = a_OWN_ROWS / 16, ACROSS = b_OWN_ROWS / 16;
Sums sums[DOWN][ACROSS];

#define EACH_SQUARE(down, across) EACH(down, DOWN / 2) EACH(across, ACROSS / 2)

// In each square of results, a thread has four vectors of eight. This is element `e` of vector `i`.
#define sum_in_square(down, across, i, e) sums[2 * down + i / 2][2 * across + (e) / 4][i % 2 * 4 + (e) % 4]

void multiply(uint stage, uint slab) {
    EACH(part, 2) {
        Operand(B) right[ACROSS];
        EACH(j, ACROSS) right[j] = right_matrix(b_matrix(stage, slab, j, part));
        EACH(i, DOWN) {
            Operand(A) left = left_matrix(a_matrix(stage, slab, i, part));
            EACH(j, ACROSS) sums[i][j] = coopMatMulAdd(left, right[j], sums[i][j]);
        }
    }
}
