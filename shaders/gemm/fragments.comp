// The GEMM on cooperative matrices whose layout is known, so that threads can fill them.
//
// The tile's shorter side is staged in shared memory, and every subgroup multiplies all of it by
// 32 rows of the longer side. Those go from memory straight into matrices, and the accumulators straight out.
// That leaves room in shared memory for two steps, so each step needs only one barrier.
// Expects: IS_ONE_STEP, OUT, PRELOADS, SIDE_IS_STAGED, SIDE_ROWS, TILE_K

#if a_IS_STAGED
#define staged_operand(name) a_##name
#define direct_operand(name) b_##name
#else
#define staged_operand(name) b_##name
#define direct_operand(name) a_##name
#endif

const uint DOWN = a_FRAGMENT_ROWS, ACROSS = b_FRAGMENT_ROWS;
Accumulator acc[DOWN][ACROSS];

// In each subtile of results, a thread has four vectors of eight, or two if only the upper half is in the tile.
#define EACH_SUBTILE(down, across) EACH(down, (DOWN + 1) / 2) EACH(across, ACROSS / 2)
#define EACH_VECTOR(down, i) EACH(i, 4) if (2 * down + i / 2 < DOWN)

// Element `e` of vector `i`.
#define acc_in_subtile(down, across, i, e) acc[2 * down + i / 2][2 * across + (e) / 4][i % 2 * 4 + (e) % 4]

void multiply(uint stage, uint k_block) {
    EACH(part, 2) {
        Operand(B) right[ACROSS];
        EACH(j, ACROSS) right[j] = right_matrix(b_matrix(stage, k_block, j, part));
        EACH(i, DOWN) {
            Operand(A) left = left_matrix(a_matrix(stage, k_block, i, part));
            EACH(j, ACROSS) acc[i][j] = coopMatMulAdd(left, right[j], acc[i][j]);
        }
    }
}

// Where vector `i` of a subtile of results lies.
uvec3 vector_at(uint down, uint across, uint i) {
    uvec2 subtile = uvec2(a_own_first(), b_own_first()) + 32 * uvec2(down, across);
    return uvec3(tile.out_batch, subtile + uvec2(a_row(i), 8 * quad_lane()));
}

#if PRELOADS
Chunk preloaded[(DOWN + 1) / 2][ACROSS / 2][4];
#define PRELOADED(i) , preloaded[down][across][i]
#else
#define PRELOADED(i)
#endif

void finish_results() {
    EACH_SUBTILE(down, across) {
        // The epilogue's loads for the whole subtile go out before its first store.
        OUT values[4][8];
        EACH_VECTOR(down, i) {
            float result[8];
            EACH(e, 8) result[e] = acc_in_subtile(down, across, i, e);
            evaluate(clamp_to_results(vector_at(down, across, i), 8), result, values[i] PRELOADED(i));
        }
        EACH_VECTOR(down, i) {
            uvec3 at = vector_at(down, across, i);
            if (at.y < a_ROWS && at.z < b_ROWS) store(at, values[i]);
        }
    }
}

uint steps() { return IS_ONE_STEP != 0 ? 1 : (tile.end_k - tile.first_k - 1) / TILE_K + 1; }

// A step past the last repeats it. A branch would keep the compiler from mixing loads in among the multiplies.
uint k_of(uint step) { return (tile.first_k / TILE_K + min(step, steps() - 1)) * TILE_K; }

void main() {
    if (is_spare()) return;
    find_tile();
    if (is_idle_tile()) return;
    EACH(i, DOWN) EACH(j, ACROSS) acc[i][j] = ZERO_ACCUMULATOR;
#if PRELOADS
    EACH_SUBTILE(down, across) EACH_VECTOR(down, i) preloaded[down][across][i] = preload(clamp_to_results(vector_at(down, across, i), 8));
#endif
    staged_operand(prefetch)(k_of(0));
    EACH(k_block, K_BLOCKS) direct_operand(prefetch)(k_block, k_of(0));
    staged_operand(stash)(k_of(0), 0);
    staged_operand(prefetch)(k_of(1));

#if !IS_ONE_STEP
    [[dont_unroll]]
#endif
    for (uint step = 0; step < steps(); step++) {
        barrier();
        EACH(k_block, K_BLOCKS) {
            direct_operand(take)(k_block, k_of(step));
            multiply(step % 2, k_block);
            direct_operand(prefetch)(k_block, k_of(step + 1));
            if (k_block == 0 && IS_ONE_STEP == 0) {
                staged_operand(stash)(k_of(step + 1), 1 - step % 2);
                staged_operand(prefetch)(k_of(step + 2));
            }
        }
    }
    finish_results();
}
