// Bringing one operand's part of a tile into shared memory, by way of registers: `prefetch` starts
// the loads for the next step, and `stash` stores them once the current step is done.
//
// For matrix units the elements are 16-bit, in lines that run the way the operand's chunks do.
// For plain arithmetic they are 32-bit, in one line for each k.
// Expects: HAS_K_TAIL, K, RESULT, SIDE_IS_K_MAJOR, SIDE_IS_STAGED, SIDE_ROWS, SIDE_START, SIDE_TILE, TILE_K

#include "gemm/tile.glsl"

#if SIDE_IS_STAGED

const uint SIDE_LINE = (SIDE_IS_K_MAJOR != 0 ? TILE_K : SIDE_TILE) / 8;
const uint SIDE_LINE_WORDS = (HAS_MATRICES != 0 ? SIDE_LINE : SIDE_TILE / 4) + 1;
const uint SIDE_CHUNKS = SIDE_TILE * TILE_K / 8;
const uint SIDE_TURNS = (SIDE_CHUNKS + THREADS - 1) / THREADS;
Chunk SIDE_fetched[SIDE_TURNS];

// The row and k, within the tile, of this thread's chunk number `turn`; false if it has none.
bool SIDE_place(uint turn, out uvec2 place) {
    uint chunk = turn * THREADS + thread_index(), line = chunk / SIDE_LINE;
    // Eight threads store at once. Two lines of four words miss each other's banks only if they lie four apart.
    if (HAS_MATRICES != 0 && SIDE_LINE == 4) line = line & ~7u | line % 2 * 4 | line % 8 / 2;
    place = uvec2(line, chunk % SIDE_LINE * 8);
    if (SIDE_IS_K_MAJOR == 0) place = place.yx;
    return SIDE_CHUNKS % THREADS == 0 || chunk < SIDE_CHUNKS;
}

// Rows past the end repeat the last, which costs no branch: their results are never stored.
uvec3 SIDE_chunk(uvec2 place, uint k) {
    uint last = SIDE_IS_K_MAJOR != 0 ? SIDE_ROWS - 1 : (SIDE_ROWS - 1) & ~7u;
    return uvec3(tile.batch, min(tile.SIDE_first + place.x, last), k + place.y);
}

void SIDE_prefetch(uint k) {
    EACH(turn, SIDE_TURNS) {
        uvec2 place;
        if (SIDE_place(turn, place)) SIDE_fetched[turn] = SIDE_fetch_within(SIDE_chunk(place, k));
    }
}

#if HAS_MATRICES
// The word at which a chunk or a matrix starts in shared memory, given its first row and k within the tile.
uint SIDE_word(uint row, uint k) {
    return SIDE_START + (SIDE_IS_K_MAJOR != 0 ? row * SIDE_LINE_WORDS + k / 8 : k * SIDE_LINE_WORDS + row / 8);
}

void SIDE_stash(uint k) {
    EACH(turn, SIDE_TURNS) {
        uvec2 place;
        if (!SIDE_place(turn, place)) continue;
        uvec4 pairs = SIDE_pairs(SIDE_fetched[turn], SIDE_chunk(place, k));
        if (HAS_K_TAIL != 0 && k + TILE_K > K) pairs = SIDE_trimmed(pairs, SIDE_chunk(place, k));
        staged[SIDE_word(place.x, place.y)] = pairs;
    }
}
#else
void SIDE_stash(uint k) {
    EACH(turn, SIDE_TURNS) {
        uvec2 place;
        if (!SIDE_place(turn, place)) continue;
        RESULT v[8];
        SIDE_values(SIDE_fetched[turn], SIDE_in_whole(SIDE_chunk(place, k)), v);
        EACH(i, 8) v[i] = i < SIDE_valid(SIDE_chunk(place, k)) ? v[i] : RESULT(0);
        uint first = SIDE_START + place.y * SIDE_LINE_WORDS + place.x / 4;
#if SIDE_IS_K_MAJOR
        EACH(i, 8) staged[first + i * SIDE_LINE_WORDS][place.x % 4] = bits_of(v[i]);
#else
        staged[first] = as_chunk(v).a;
        staged[first + 1] = as_chunk(v).b;
#endif
    }
}
#endif

#else
void SIDE_prefetch(uint k) {}
void SIDE_stash(uint k) {}
#endif

// Matrix A is rows × K and matrix B is K × rows, so the same lines are rows of one and columns of the other.
#define SIDE_LAYOUT(is_a) ((SIDE_IS_K_MAJOR != 0) == is_a ? gl_CooperativeMatrixLayoutRowMajor : gl_CooperativeMatrixLayoutColumnMajor)
