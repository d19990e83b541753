// A few vectors times a matrix. LANES threads share ROWS × COLUMNS results, and take turns along K.
//
// A chunk of the matrix is eight values of k in one column (STEP is 8), or one k in eight columns (STEP is 1).
// In a round, a lane takes SPAN chunks in a row. If that is several, they are codes that share a scale.
// Each result is finished from MEMBERS columns, as gemm/epilogue.glsl says, and there are WIDTH in a row.
// Expects: BATCHES, COLUMNS, COLUMN_GROUPS, HAS_CHUNK_TAIL, HAS_NORM, HAS_ROUND_TAIL, K, LANES, LAST_ROW, MEMBERS, ROUNDS, ROWS, ROW_GROUPS
// Expects: SCALES_SUMS, SPAN, STEP, UNROLL, WIDTH

#include "lib/lanes.glsl"

const uint CHUNKS = STEP == 8 ? COLUMNS : 1, TURN = SPAN * STEP, PLACES = COLUMNS / MEMBERS;
float acc[ROWS][COLUMNS];
uvec3 corner;

// Where this lane's chunk number `part` of a round starts. It differs from round to round only in the upper bits.
uint k_at(uint round, uint part) { return round * LANES * TURN | lane() * TURN | part * STEP; }
uvec3 chunk_at(uint chunk, uint k) { return uvec3(corner.x, column_of(min(corner.z + chunk % PLACES, WIDTH - 1), chunk / PLACES), k); }
uint valid_from(uint k) { return HAS_CHUNK_TAIL != 0 ? K - k : STEP; }

void fetch_matrix(uint round, out Chunk fetched[SPAN][CHUNKS]) {
    EACH(part, SPAN) EACH(chunk, CHUNKS) fetched[part][chunk] = matrix_fetch(chunk_at(chunk, k_at(round, part)));
}

void load_vectors(uint round, out float x[SPAN][ROWS][STEP]) {
    EACH(part, SPAN) EACH(row, ROWS) load_vector(uvec3(corner.x, min(corner.y + row, LAST_ROW), k_at(round, part)), x[part][row]);
}

void accumulate(uint round, Chunk fetched[SPAN][CHUNKS], float x[SPAN][ROWS][STEP]) {
    uint k = k_at(round, 0);
    EACH(part, SPAN) {
        EACH(row, ROWS) EACH(i, STEP) x[part][row][i] = i < valid_from(k_at(round, part)) ? x[part][row][i] : 0.0;
        apply_prologue(k_at(round, part), x[part]);
    }
#if SCALES_SUMS
    // The scale and the minimum are applied once, and not to every value. The two terms can cancel, which
    // loses less than 16-bit vectors allow for, but more than f32 ones do.
    EACH(row, ROWS) EACH(chunk, CHUNKS) {
        float total = 0.0, even = 0.0, odd = 0.0;
        EACH(part, SPAN) {
            Codes codes = matrix_CODES(fetched[part][chunk], k_at(round, part));
            EACH(i, 8) if (i % 2 == 0 || !codes.odd_are_signed) total += x[part][row][i];
            EACH(i, 4) even += x[part][row][2 * i] * even_code(codes, i);
            EACH(i, 4) odd += x[part][row][2 * i + 1] * odd_code(codes, i);
        }
        Codes first = matrix_CODES(fetched[0][chunk], k);
        acc[row][chunk] += first.scale * (EVEN_UNIT * even + odd) + first.minimum * total;
    }
#else
    EACH(part, SPAN) EACH(chunk, CHUNKS) {
        float w[8];
        matrix_values(fetched[part][chunk], chunk_at(chunk, k_at(round, part)), w);
        EACH(row, ROWS) EACH(i, 8) {
#if STEP == 8
            acc[row][chunk] += x[part][row][i] * (i < valid_from(k) ? w[i] : 0.0);
#else
            acc[row][i] += x[0][row][0] * w[i];
#endif
        }
    }
#endif
}

// Adds up the lanes' accumulators, and deals the results out among the lanes to finish.
void finish_results(uint out_batch, bool is_wanted) {
    const uint SUMS = ROWS * COLUMNS, RESULTS = ROWS * PLACES, DEALT = min(RESULTS, min(LANES, SUBGROUP_SIZE));
    float totals[SUMS];
    EACH(member, MEMBERS) EACH(row, ROWS) EACH(place, PLACES) totals[member * RESULTS + row * PLACES + place] = acc[row][member * PLACES + place];
    DEAL_SUMS(totals, SUMS, DEALT)
#if HAS_NORM
    EACH(row, ROWS) squares[row] = lanes_add(squares[row]);
#endif
    EACH(turn, (RESULTS + LANES - 1) / LANES) {
        uint result = turn * LANES + lane();
        float results[MEMBERS];
        EACH(member, MEMBERS) {
            results[member] = 0.0;
            EACH(i, RESULTS / DEALT) if (i == result / DEALT) results[member] = totals[member * RESULTS / DEALT + i];
#if HAS_NORM
            EACH(row, ROWS) if (row == result / PLACES) results[member] *= norm_scale(squares[row]);
#endif
        }
        uvec3 at = uvec3(out_batch, corner.yz + uvec2(result / PLACES, result % PLACES));
        if (is_wanted && result < RESULTS && at.y <= LAST_ROW && at.z < WIDTH) finish_columns(at, results);
    }
}

void main() {
    if (is_spare()) return;
    start_epilogue();
    uint item = workgroup() * (THREADS / LANES) + thread_index() / LANES, rest = min(item, ITEMS - 1);
    corner.z = take(rest, COLUMN_GROUPS) * PLACES;
    corner.y = take(rest, ROW_GROUPS) * ROWS;
    uint out_batch = rest;
    corner.x = take(rest, BATCHES);
    // The rounds in which this lane has something to do.
    uint first = rest * ROUNDS, end = min((K + (LANES - lane()) * TURN - 1) / (LANES * TURN), first + ROUNDS);

    EACH(row, ROWS) {
        squares[row] = 0.0;
        EACH(column, COLUMNS) acc[row][column] = 0.0;
    }
#define ROUND(r) (HAS_ROUND_TAIL != 0 ? min(r, end - 1) : r)
    [[dont_unroll]] for (uint round = first; round < end; round += UNROLL) {
        // The loads of several rounds go out before any is waited for. One past the end repeats the last.
        Chunk fetched[UNROLL][SPAN][CHUNKS];
        float x[UNROLL][SPAN][ROWS][STEP];
        EACH(u, UNROLL) {
            fetch_matrix(ROUND(round + u), fetched[u]);
            load_vectors(ROUND(round + u), x[u]);
        }
        EACH(u, UNROLL) if (HAS_ROUND_TAIL == 0 || round + u < end) accumulate(round + u, fetched[u], x[u]);
    }
    finish_results(out_batch, item < ITEMS);
    end_epilogue();
}
