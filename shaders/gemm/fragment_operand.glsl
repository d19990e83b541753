// One operand of gemm/fragments.comp, in subtiles of 32 rows by a K block of 32. Half a subtile is as high as a fragment.
//
// Of a fragment's rows, each thread takes a chunk from each of two, and its chunks in successive K blocks
// are neighbours. That is not how matrices number k, but a sum does not mind if both operands agree.
// Expects: IS_ONE_STEP, SIDE_HAS_CODES, SIDE_IS_K_MAJOR, SIDE_IS_REPACKED, SIDE_IS_STAGED, SIDE_ROWS, SIDE_TILE, TILE_K

#include "gemm/tile.glsl"
#include "lib/fragments.glsl"

#ifndef FRAGMENT_OPERAND_GLSL
#define FRAGMENT_OPERAND_GLSL
const uint K_BLOCKS = TILE_K / 32, SUBGROUPS = THREADS / 32;

// A thread's share of the two fragments that lie side by side in a K block.
struct FragmentPair {
    uvec4 matrices[2];
};
#endif

// A thread's chunks in so many K blocks come from one fetch. Any fetch of a repacked tensor brings at least 16 values.
// That halves the loads to share out, so it does not suit a staged side that would leave half of the subgroups with none.
#if SIDE_IS_REPACKED && SIDE_IS_K_MAJOR && TILE_K > 32 && 4 * SIDE_TILE > THREADS
#define SIDE_TOGETHER 2
#else
#define SIDE_TOGETHER 1
#endif
const uint SIDE_FETCHES = K_BLOCKS / SIDE_TOGETHER;

// A subgroup loads a subtile at a time, or half of one if there are not enough subtiles for all to have as many.
// Chunks that run across the rows hold a thread's rows of a whole subtile, but only one k.
const bool SIDE_HAS_EVEN_SUBTILES = SIDE_IS_STAGED == 0 || SIDE_TILE * SIDE_FETCHES % THREADS == 0;
const uint SIDE_HEIGHT = SIDE_HAS_EVEN_SUBTILES || SIDE_IS_K_MAJOR == 0 ? 2 : 1;
const uint SIDE_CHUNKS = SIDE_IS_K_MAJOR != 0 ? 2 * SIDE_HEIGHT : 8;

// A subtile's rows are dealt out so that each thread ends with the accumulators of eight neighbouring columns. Only a's tile may
// end in half a subtile, and its rows are then in order.
const bool SIDE_IS_DEALT = SIDE_TILE % 32 == 0;
uint SIDE_first_row(uint fragment) { return tile.SIDE_first + (SIDE_IS_DEALT ? fragment / 2 * 32 + fragment % 2 * 4 : 16 * fragment); }
// This thread's row number `i`, counted from such a first row.
uint SIDE_row(uint i) { return SIDE_IS_DEALT ? quad() / 2 * 8 + 2 * i + quad() % 2 : quad() + 8 * i; }

// Where chunk `i` starts, in the load whose first row is `row`. Rows past the end repeat the last.
uvec3 SIDE_chunk(uint row, uint k_block, uint i, uint k) {
    k |= (quad_lane() * K_BLOCKS + k_block) * 8;
    if (SIDE_IS_K_MAJOR != 0) return uvec3(tile.batch, min(row + SIDE_row(i), SIDE_ROWS - 1), k);
    return uvec3(tile.batch, min(row + quad() / 2 * 8, (SIDE_ROWS - 1) & ~7u), k + i);
}

void SIDE_fetch_fragments(uint row, uint k_block, uint k, out Chunk fetched[SIDE_CHUNKS]) {
    EACH(i, SIDE_CHUNKS) fetched[i] = SIDE_fetch_within(SIDE_chunk(row, k_block, i, k));
}

void SIDE_fragments(uint row, uint k_block, uint k, Chunk fetched[SIDE_CHUNKS], out FragmentPair fragments[SIDE_HEIGHT]) {
    uvec4 chunks[SIDE_CHUNKS], rows[2 * SIDE_HEIGHT];
    EACH(i, SIDE_CHUNKS) {
        uvec3 at = SIDE_chunk(row, k_block, i, k);
        chunks[i] = SIDE_trimmed(SIDE_pairs(fetched[i], at), at);
    }
#if SIDE_IS_K_MAJOR
    rows = chunks;
#else
    uint shift = quad() % 2 * 16;
    EACH(i, 4) EACH(j, 4) rows[i][j] = chunks[2 * j][i] >> shift & 0xffff | chunks[2 * j + 1][i] >> shift << 16;
#endif
    EACH(i, SIDE_HEIGHT) EACH(part, 2) fragments[i].matrices[part] = share_of(rows[2 * i], rows[2 * i + 1], part);
}

#if SIDE_IS_STAGED
// The subgroups share out the loads, and each multiplies by them all.
const uint SIDE_FRAGMENT_ROWS = SIDE_TILE / 16, SIDE_LOADS = SIDE_FRAGMENT_ROWS / SIDE_HEIGHT * SIDE_FETCHES;
const uint SIDE_TURNS = (SIDE_LOADS + SUBGROUPS - 1) / SUBGROUPS;
Chunk SIDE_fetched[SIDE_TURNS][SIDE_CHUNKS];

uint SIDE_own_first() { return tile.SIDE_first; }

// What this thread loads on its subgroup's turn, if anything.
bool SIDE_find_load(uint turn, out uint fragment, out uint k_block) {
    uint left = SIDE_LOADS - turn * SUBGROUPS, load = turn * SUBGROUPS + gl_SubgroupID;
    if (left < SUBGROUPS) {
        // In a loop, a subgroup with nothing left repeats another's load, since a branch there would cost a fifth.
        if (IS_ONE_STEP != 0 && gl_SubgroupID >= left) return false;
        load = turn * SUBGROUPS + gl_SubgroupID % left;
    }
    fragment = load / SIDE_FETCHES * SIDE_HEIGHT;
    k_block = load % SIDE_FETCHES * SIDE_TOGETHER;
    // Two quads load at once, and from different K blocks they miss each other's banks. That takes a spare register.
    const uint MAX_FRAGMENTS = 9;
    if (SIDE_IS_K_MAJOR != 0 && SIDE_HAS_CODES == 0 && SIDE_FRAGMENT_ROWS <= MAX_FRAGMENTS) k_block ^= quad() % 2 % K_BLOCKS;
    return true;
}

uint SIDE_word(uint stage, uint fragment, uint k_block, uint part) {
    return (((stage * K_BLOCKS + k_block) * SIDE_FRAGMENT_ROWS + fragment) * 2 + part) * 32 + gl_SubgroupInvocationID;
}

// The hardware keeps a left matrix's pairs in another order. Stored in that, they load straight into place.
uvec4 SIDE_reordered(uvec4 pairs) { return a_IS_STAGED != 0 ? pairs.xzyw : pairs; }

void SIDE_prefetch(uint k) {
    EACH(turn, SIDE_TURNS) {
        uint fragment, k_block;
        if (SIDE_find_load(turn, fragment, k_block)) SIDE_fetch_fragments(SIDE_first_row(fragment), k_block, k, SIDE_fetched[turn]);
    }
}

// With no repeats there need be no branch, and the compiler then mixes the stores in among the multiplies. That pays for a
// fetch of two K blocks, but costs the gathered rows of experts 6%.
const bool SIDE_CHECKS_REPEATS = SIDE_LOADS % SUBGROUPS != 0 || SIDE_TOGETHER == 1;

void SIDE_stash(uint k, uint stage) {
    EACH(turn, SIDE_TURNS) EACH(next, SIDE_TOGETHER) {
        uint fragment, k_block;
        if (!SIDE_find_load(turn, fragment, k_block)) continue;
        k_block += next;
        FragmentPair pairs[SIDE_HEIGHT];
        SIDE_fragments(SIDE_first_row(fragment), k_block, k, SIDE_fetched[turn], pairs);
        bool is_repeat = SIDE_CHECKS_REPEATS && turn * SUBGROUPS + gl_SubgroupID >= SIDE_LOADS;
        if (is_repeat) continue;
        EACH(i, SIDE_HEIGHT) EACH(part, 2) staged[SIDE_word(stage, fragment + i, k_block, part)] = SIDE_reordered(pairs[i].matrices[part]);
    }
}

uvec4 SIDE_matrix(uint stage, uint k_block, uint fragment, uint part) { return SIDE_reordered(staged[SIDE_word(stage, fragment, k_block, part)]); }
#else
// Each subgroup has a subtile's rows to itself.
const uint SIDE_FRAGMENT_ROWS = 2;
Chunk SIDE_fetched[SIDE_FETCHES][SIDE_CHUNKS];
FragmentPair SIDE_taken[2];

uint SIDE_own_first() { return tile.SIDE_first + gl_SubgroupID * 32; }

// A fetch is replaced once the last of its K blocks has been taken.
void SIDE_prefetch(uint k_block, uint k) {
    if ((k_block + 1) % SIDE_TOGETHER == 0) SIDE_fetch_fragments(SIDE_own_first(), k_block, k, SIDE_fetched[k_block / SIDE_TOGETHER]);
}
void SIDE_take(uint k_block, uint k) { SIDE_fragments(SIDE_own_first(), k_block, k, SIDE_fetched[k_block / SIDE_TOGETHER], SIDE_taken); }
uvec4 SIDE_matrix(uint stage, uint k_block, uint fragment, uint part) { return SIDE_taken[fragment].matrices[part]; }
#endif
