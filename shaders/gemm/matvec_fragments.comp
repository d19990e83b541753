// A few 16-bit vectors times a quantised matrix, on cooperative matrices whose layout is known.
//
// The matrix units serve as each thread's own dot product. A thread puts its codes into the left matrix as they are,
// and the right one is zero but for the part of the vectors that goes with them, in the columns whose sums that
// thread holds. So no code is ever converted, and scales are applied to the sums.
//
// A workgroup has 16 columns, two for each quad, and its subgroups take turns along K. In a round a thread takes
// CHUNKS in a row, of which SPAN share a scale. Results are finished from MEMBERS columns, as gemm/epilogue.glsl says.
// Expects: HAS_NORM, K, LAST_ROW, MEMBERS, ROWS, SPAN, WIDTH

#include "lib/fragments.glsl"

const uint SUBGROUPS = THREADS / 32, CHUNKS = 8, GROUPS = CHUNKS / SPAN, ROUND_K = 4 * CHUNKS * 8;
// A byte read as an f16 is subnormal, and this many times too small.
const float CODE_UNIT = 16777216.0;

// A line of chunks for each vector and each lane of a quad, and then a line of zeros. Each has one word of padding.
const uint LINE = CHUNKS + 1, ZEROS = ROWS * 4 * LINE;
shared uvec4 staged[SUBGROUPS][ZEROS + LINE];
// The sums of the 16 columns, and then of the vector's squares.
shared float subgroup_acc[SUBGROUPS][ROWS][17];

float acc[ROWS][2];

uint place_of(uint column) { return (16 * workgroup() + column) / MEMBERS; }
uint k_at(uint round, uint chunk) { return round * ROUND_K | quad_lane() * CHUNKS * 8 | chunk * 8; }

// Leaves this thread's chunk of a vector in shared memory, divided by a power of two that brings its line within f16.
// It gives that `unit` and the groups' `totals` for the line that this thread multiplies by.
void stage(uint row, float x[8], out float unit, out float totals[GROUPS]) {
    float largest = 1e-30;
    EACH(i, 8) largest = max(largest, abs(x[i]));
    EACH(i, 3) largest = max(largest, subgroupShuffleXor(largest, 1 << i));
    // Biased, as in an f32. The largest value then lies between 2^14 and 2^15.
    uint exponent = (floatBitsToUint(largest) >> 23) - 14;
    EACH(i, 8) x[i] *= uintBitsToFloat(254 - exponent << 23);
    unit = uintBitsToFloat(subgroupShuffle(exponent, quad_lane() * CHUNKS) << 23);

    // A word's even bytes make one pair, and its odd bytes the other.
    uvec4 pairs;
    EACH(i, 4) pairs[i] = pack_f16(x[i / 2 * 4 + i % 2], x[i / 2 * 4 + i % 2 + 2]);
    staged[gl_SubgroupID][(4 * row + gl_SubgroupInvocationID / CHUNKS) * LINE + gl_SubgroupInvocationID % CHUNKS] = pairs;
    float total = 0.0;
    EACH(i, 4) total += unpack_f16(pairs[i]).x + unpack_f16(pairs[i]).y;
    [[unroll]] for (uint distance = 1; distance < SPAN; distance *= 2) total += subgroupShuffleXor(total, distance);
    EACH(group, GROUPS) totals[group] = subgroupShuffle(total, quad_lane() * CHUNKS + group * SPAN);
}

// This thread's share of a right matrix's column, for vector `first` or the next.
uvec4 staged_chunk(uint first, uint chunk) {
    if (first >= ROWS) return uvec4(0);
    uint row = first + quad() % 2;
    bool is_own = quad() / 2 == quad_lane() && row < ROWS;
    return staged[gl_SubgroupID][(is_own ? (4 * row + quad_lane()) * LINE : ZEROS) + chunk];
}

// Each thread loads one chunk of each vector, for the all_squares subgroup.
void load_vectors(uint round, out float x[ROWS][8]) {
    uint k = round * ROUND_K | gl_SubgroupInvocationID * 8;
    EACH(row, ROWS) load_vector(uvec3(0, min(row, LAST_ROW), k), x[row]);
    apply_prologue(k, x);
}

void accumulate(uint round) {
    Chunk fetched[CHUNKS][2];
    EACH(side, 2) EACH(chunk, CHUNKS) {
        uint column = 2 * quad() + side;
        uint line = column_of(min(place_of(column), WIDTH - 1), side % MEMBERS);
        fetched[chunk][side] = matrix_fetch(uvec3(0, line, k_at(round, chunk)));
    }
    float x[ROWS][8], units[ROWS], totals[ROWS][GROUPS];
    load_vectors(round, x);
    subgroupBarrier();
    EACH(row, ROWS) stage(row, x[row], units[row], totals[row]);
    subgroupBarrier();

    EACH(group, GROUPS) {
        Accumulator products = ZERO_ACCUMULATOR;
        Codes codes[2];
        EACH(i, SPAN) {
            uint chunk = group * SPAN + i;
            uvec4 near = staged_chunk(0, chunk), far = staged_chunk(2, chunk);
            EACH(side, 2) {
                codes[side] = matrix_CODES(fetched[chunk][side], k_at(round, chunk));
                if (codes[side].odd_are_signed) codes[side].bytes ^= 0x80008000;
            }
            EACH(word, 2) {
                uvec4 left = uvec2(codes[0].bytes[word], codes[1].bytes[word]).xxyy >> uvec4(0, 8, 0, 8) & 0x00ff00ff;
                products = coopMatMulAdd(left_matrix(left), right_matrix(share_of(near, far, word)), products);
            }
        }
        EACH(row, ROWS) EACH(side, 2) {
            float product = CODE_UNIT * products[4 * side + row];
            acc[row][side] += units[row] * (codes[side].scale * product + codes[side].minimum * totals[row][group]);
        }
    }
}

void share_accumulators() {
    EACH(row, ROWS) {
        EACH(side, 2) EACH(i, 2) acc[row][side] += subgroupShuffleXor(acc[row][side], 1 << i);
        if (quad_lane() == 0) EACH(side, 2) subgroup_acc[gl_SubgroupID][row][2 * quad() + side] = acc[row][side];
#if HAS_NORM
        EACH(i, 5) squares[row] += subgroupShuffleXor(squares[row], 1 << i);
        if (gl_SubgroupInvocationID == 0) subgroup_acc[gl_SubgroupID][row][16] = squares[row];
#endif
    }
    barrier();
}

// Each of the first threads finishes one result.
void finish_result() {
    uint row = thread_index() * MEMBERS / 16, column = thread_index() * MEMBERS % 16;
    if (row > LAST_ROW || place_of(column) >= WIDTH) return;
    float results[MEMBERS];
    EACH(member, MEMBERS) {
        results[member] = 0.0;
        EACH(subgroup, SUBGROUPS) results[member] += subgroup_acc[subgroup][row][column + member];
    }
#if HAS_NORM
    float all_squares = 0.0;
    EACH(subgroup, SUBGROUPS) all_squares += subgroup_acc[subgroup][row][16];
    EACH(member, MEMBERS) results[member] *= norm_scale(all_squares);
#endif
    finish_columns(uvec3(0, row, place_of(column)), results);
}

void main() {
    if (is_spare()) return;
    start_epilogue();
    EACH(row, ROWS) {
        acc[row] = float[](0.0, 0.0);
        squares[row] = 0.0;
    }
    if (gl_SubgroupInvocationID < LINE) staged[gl_SubgroupID][ZEROS + gl_SubgroupInvocationID] = uvec4(0);
    [[dont_unroll]] for (uint round = gl_SubgroupID; round < K / ROUND_K; round += SUBGROUPS) accumulate(round);
    share_accumulators();
    finish_result();
    end_epilogue();
}
