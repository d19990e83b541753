// The GEMM for a small or thin matmul, on cooperative matrices whose layout is known. Every subgroup makes the whole
// tile, for its own slices of K (sliced-K), and they add up their accumulators at the end.
//
// Chunks go from memory straight into matrices, and each fills a thread's share of a row in two of them. That is not
// how matrices number k, but a sum does not mind if both operands agree. Nothing is loaded ahead, since more
// subgroups hide each other's waits better than fewer with more registers do.
//
// Bytes are widened to f16 in the registers. A subgroup sums so few of them that its f32 accumulators stay exact.
// Expects: IS_INTEGER, RESULT, SIDE_HAS_CODES, SIDE_ROWS, SIDE_TILE, TILE_K

#include "gemm/tile.glsl"
#include "lib/fragments.glsl"

const uint SUBGROUPS = THREADS / 32, K_BLOCKS = TILE_K / 32, DOWN = a_TILE / 16, ACROSS = b_TILE / 16;
// A thread takes this many chunks in a row. Two of codes share their loads and their scale.
const uint RUN = b_HAS_CODES != 0 ? 2 : 1;
Accumulator acc[DOWN][ACROSS];

uint k_of(uint slice, uint k_block) { return slice * TILE_K | k_block / RUN * RUN * 32 | quad_lane() * RUN * 8 | k_block % RUN * 8; }

// A thread has two rows of each matrix. Those of b are dealt out so that it ends with four neighbouring columns.
// Rows past the end repeat the last.
uvec3 a_chunk(uint i, uint k) { return uvec3(tile.batch, min(tile.a_first + 8 * i + quad(), a_ROWS - 1), k); }
uvec3 b_chunk(uint j, uint k) {
    uint row = j / 2 * 16 + quad() / 2 * 4 + j % 2 * 2 + quad() % 2;
    return uvec3(tile.batch, min(tile.b_first + row, b_ROWS - 1), k);
}

#if IS_INTEGER
const uint PARTS = 4;
// The even bytes of a word, as a pair. Each becomes the low bits of 1024, and then loses that and its own offset of 128.
#define even_bytes(word) as_word(as_pair((word) & 0x00ff00ffu ^ 0x64806480u) - as_pair(0x64806480u))
uvec4 part_of(uvec4 upper, uvec4 lower, uint part) {
    return uvec4(even_bytes(upper[part]), even_bytes(upper[part] >> 8), even_bytes(lower[part]), even_bytes(lower[part] >> 8));
}
#else
const uint PARTS = 2;
#define part_of share_of
#endif

void multiply(uint slice) {
    Chunk fetched[K_BLOCKS][2 * ACROSS];
    EACH(k_block, K_BLOCKS) EACH(j, 2 * ACROSS) fetched[k_block][j] = b_fetch_within(b_chunk(j, k_of(slice, k_block)));
    EACH(k_block, K_BLOCKS) {
        uint k = k_of(slice, k_block);
        uvec4 a[2 * DOWN], b[2 * ACROSS];
        EACH(i, 2 * DOWN) a[i] = a_trimmed(a_pairs(a_fetch_within(a_chunk(i, k)), a_chunk(i, k)), a_chunk(i, k));
        EACH(j, 2 * ACROSS) b[j] = b_trimmed(b_pairs(fetched[k_block][j], b_chunk(j, k)), b_chunk(j, k));
        EACH(i, DOWN) EACH(j, ACROSS) EACH(part, PARTS) {
            uvec4 left = part_of(a[2 * i], a[2 * i + 1], part), right = part_of(b[2 * j], b[2 * j + 1], part);
            acc[i][j] = coopMatMulAdd(left_matrix(left), right_matrix(right), acc[i][j]);
        }
    }
}

void finish_results() {
    // A subgroup's accumulators, in vectors of four.
    const uint WORDS = a_TILE * b_TILE / 4;
    EACH(i, 2 * DOWN) EACH(j, ACROSS) {
        uvec4 four;
        EACH(e, 4) four[e] = bits_of(RESULT(acc[i / 2][j][i % 2 * 4 + e]));
        staged[gl_SubgroupID * WORDS + (i * ACROSS + j) * 32 + gl_SubgroupInvocationID] = four;
    }
    barrier();
    EACH(turn, (WORDS + THREADS - 1) / THREADS) {
        uint word = turn * THREADS + thread_index(), i = word / 32 / ACROSS, j = word / 32 % ACROSS;
        uvec3 at = uvec3(tile.out_batch, tile.a_first + 8 * i + quad(), tile.b_first + 16 * j + 4 * quad_lane());
        if (word >= WORDS || at.y >= a_ROWS || at.z >= b_ROWS) continue;
        RESULT sums[4] = RESULT[](0, 0, 0, 0);
        EACH(subgroup, SUBGROUPS) {
            uvec4 four = staged[subgroup * WORDS + word];
            EACH(e, 4) {
                RESULT term;
                from_bits(four[e], term);
                sums[e] += term;
            }
        }
        finish(at, sums);
    }
}

void main() {
    if (is_spare()) return;
    find_tile();
    if (is_idle_tile()) return;
    EACH(i, DOWN) EACH(j, ACROSS) acc[i][j] = ZERO_ACCUMULATOR;
    uint first = tile.first_k / TILE_K + gl_SubgroupID, last = (tile.end_k - 1) / TILE_K;
    [[dont_unroll]] for (uint slice = first; slice <= last; slice += SUBGROUPS) multiply(slice);
    finish_results();
}
