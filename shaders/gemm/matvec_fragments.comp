// A few 16-bit vectors times a quantised matrix, on cooperative matrices whose layout is known.
//
// The matrix units serve as each thread's own dot product. A thread puts its codes into the left matrix as they are,
// and the right one is zero but for the part of the vectors that goes with them, in the columns whose sums that
// thread holds. So no code is ever converted, and scales are applied to the sums.
//
// A workgroup has 16 columns, two for each quad, and its subgroups take turns along the depth. In a round a thread takes
// CHUNKS in a row, of which SPAN share a scale. Results are finished from MEMBERS columns, as gemm/projection.glsl says.

#include "lib/fragments.glsl"

const uint SUBGROUPS = THREADS / 32, CHUNKS = 8, GROUPS = CHUNKS / SPAN, ROUND_DEPTH = 4 * CHUNKS * 8;
// A byte read as an f16 is subnormal, and this many times too small.
const float CODE_UNIT = 16777216.0;

// A line of chunks for each vector and each lane of a quad, and then a line of zeros. Each has one word of padding.
const uint LINE = CHUNKS + 1, ZEROS = ROWS * 4 * LINE;
shared uvec4 staged[SUBGROUPS][ZEROS + LINE];
// The sums of the 16 columns, and then of the vector's squares.
shared float all_sums[SUBGROUPS][ROWS][17];

float sums[ROWS][2], squares[ROWS];

uint place_of(uint column) { return (16 * workgroup() + column) / MEMBERS; }
uint depth_at(uint round, uint chunk) { return round * ROUND_DEPTH | quad_lane() * CHUNKS * 8 | chunk * 8; }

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

// Each thread loads one chunk of each vector, for the whole subgroup.
void load_vectors(uint round, out float x[ROWS][8]) {
    uint k = round * ROUND_DEPTH | gl_SubgroupInvocationID * 8;
    EACH(row, ROWS) load_vector(uvec3(0, min(row, LAST_ROW), k), x[row]);
#if HAS_NORM_WEIGHT
    float gain[8];
    load_norm_weight(uvec3(0, 0, k), gain);
#endif
#if HAS_NORM
    // A norm's scale is the same for a whole row, so it can wait until the sums are done.
    EACH(row, ROWS) EACH(i, 8) squares[row] += x[row][i] * x[row][i];
#endif
#if HAS_NORM_WEIGHT
    EACH(row, ROWS) EACH(i, 8) x[row][i] *= gain[i];
#endif
}

void accumulate(uint round) {
    Chunk fetched[CHUNKS][2];
    EACH(own, 2) EACH(chunk, CHUNKS) {
        uint column = 2 * quad() + own;
        uint line = column_of(min(place_of(column), WIDTH - 1), own % MEMBERS);
        fetched[chunk][own] = matrix_fetch(uvec3(0, line, depth_at(round, chunk)));
    }
    float x[ROWS][8], units[ROWS], totals[ROWS][GROUPS];
    load_vectors(round, x);
    subgroupBarrier();
    EACH(row, ROWS) stage(row, x[row], units[row], totals[row]);
    subgroupBarrier();

    EACH(group, GROUPS) {
        Sums products = Sums(0.0);
        Codes codes[2];
        EACH(i, SPAN) {
            uint chunk = group * SPAN + i;
            uvec4 near = staged_chunk(0, chunk), far = staged_chunk(2, chunk);
            EACH(own, 2) codes[own] = matrix_CODES(fetched[chunk][own], depth_at(round, chunk));
            EACH(word, 2) {
                uvec4 left = uvec2(codes[0].bytes[word], codes[1].bytes[word]).xxyy >> uvec4(0, 8, 0, 8) & 0x00ff00ff;
                products = coopMatMulAdd(left_matrix(left), right_matrix(share_of(near, far, word)), products);
            }
        }
        EACH(row, ROWS) EACH(own, 2) {
            float product = CODE_UNIT * products[4 * own + row];
            sums[row][own] += units[row] * (codes[own].scale * product + codes[own].minimum * totals[row][group]);
        }
    }
}

void finish_sums() {
    EACH(row, ROWS) {
        EACH(own, 2) EACH(i, 2) sums[row][own] += subgroupShuffleXor(sums[row][own], 1 << i);
        if (quad_lane() == 0) EACH(own, 2) all_sums[gl_SubgroupID][row][2 * quad() + own] = sums[row][own];
#if HAS_NORM
        EACH(i, 5) squares[row] += subgroupShuffleXor(squares[row], 1 << i);
        if (gl_SubgroupInvocationID == 0) all_sums[gl_SubgroupID][row][16] = squares[row];
#endif
    }
    barrier();
    uint row = thread_index() * MEMBERS / 16, column = thread_index() * MEMBERS % 16;
    if (row > LAST_ROW || place_of(column) >= WIDTH) return;
    float results[MEMBERS];
    EACH(member, MEMBERS) {
        results[member] = 0.0;
        EACH(subgroup, SUBGROUPS) results[member] += all_sums[subgroup][row][column + member];
    }
#if HAS_NORM
    float whole = 0.0;
    EACH(subgroup, SUBGROUPS) whole += all_sums[subgroup][row][16];
    EACH(member, MEMBERS) results[member] *= inversesqrt(whole / float(DEPTH) + EPS);
#endif
    finish_columns(uvec3(0, row, place_of(column)), results);
}

void main() {
    if (is_spare()) return;
    EACH(row, ROWS) {
        sums[row] = float[](0.0, 0.0);
        squares[row] = 0.0;
    }
    if (gl_SubgroupInvocationID < LINE) staged[gl_SubgroupID][ZEROS + gl_SubgroupInvocationID] = uvec4(0);
    [[dont_unroll]] for (uint round = gl_SubgroupID; round < DEPTH / ROUND_DEPTH; round += SUBGROUPS) accumulate(round);
    finish_sums();
}
