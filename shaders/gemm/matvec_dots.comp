// A 16-bit vector times a repacked matrix, by integer dot products.
//
// A thread keeps 32 values of the vector in registers, as two planes of 8 bits, and multiplies them by its part of one
// column after another. PARTS × LANES threads make a team, which spans K and takes COLUMNS columns in each of ROUNDS.
// The parts' sums meet in shared memory at the end, and are finished from MEMBERS columns, as gemm/epilogue.glsl says.
//
// Its code is kept short: once a layer's kernels outgrow the instruction cache, each takes some microseconds longer.
// Expects: COLUMNS, HAS_CODEBOOK, HAS_COLUMN_TAIL, HAS_NORM, HAS_WHOLE_BYTES, K, LANES, MAX_SHARE, MEMBERS, PARTS, ROUNDS
// Expects: SHARES, SIDE_SOURCE, SPAN, WIDTH

#include "gemm/integer_vector.glsl"
#include "lib/lanes.glsl"

const uint TEAM = PARTS * LANES, TEAMS = THREADS / TEAM, PLACES = COLUMNS / MEMBERS;
// So many neighbouring chunks of the matrix come from the same loads.
const uint TOGETHER = HAS_WHOLE_BYTES != 0 ? 2 : 4, FETCHES = 4 / TOGETHER;

// Each part's sums, of the workgroup's columns.
shared float part_acc[PARTS][MAX_SHARE];
#if HAS_NORM
shared float lane_squares[THREADS / LANES];
#endif

uint batch, first_place;

uint team() { return thread_index() / TEAM; }
uint k_at(uint chunk) { return min(thread_index() % TEAM, K / 32 - 1) * 32 | 8 * chunk; }

// Columns past the end repeat others. `source` is where this thread's part of the first one starts.
void fetch_matrix(uvec3 source, uint round, out Chunk fetched[COLUMNS][FETCHES]) {
    uint first = first_place + (round * TEAMS + team()) * PLACES;
    if (HAS_COLUMN_TAIL == 0) first = min(first, WIDTH - PLACES);
    EACH(column, COLUMNS) {
        uint place = first + column / MEMBERS;
        uint line = column_of(HAS_COLUMN_TAIL != 0 ? min(place, WIDTH - 1) : place, column % MEMBERS);
        EACH(i, FETCHES) fetched[column][i] = matrix_fetch_at(uvec3(source.x, line, source.z & ~31u | 8 * i * TOGETHER));
    }
}

float product(Chunk fetched[FETCHES], Integers x) {
    float sum = 0.0;
    EACH(group, SCALES) {
        Codes first = matrix_CODES(fetched[group * SPAN / TOGETHER], k_at(group * SPAN));
        int low = -signed_zero(first) * x.totals[group], high = 0;
        EACH(i, SPAN) {
            uint chunk = group * SPAN + i;
            uvec2 bytes = signed_bytes(matrix_CODES(fetched[chunk / TOGETHER], k_at(chunk)));
            EACH(word, 2) low += dot_bytes(bytes[word], x.chunks[chunk][word]);
            EACH(word, 2) high += dot_bytes(bytes[word], x.chunks[chunk][word + 2]);
        }
        sum += first.scale * float(256 * high + low);
        if (first.zero == 0) sum += first.minimum * float(x.totals[group]);
    }
    return x.unit * sum;
}

void share_sums(uint round, float sums[COLUMNS]) {
    DEAL_SUMS(sums, COLUMNS, COLUMNS)
    if (lane() < COLUMNS) part_acc[thread_index() % TEAM / LANES][(round * TEAMS + team()) * COLUMNS + lane()] = sums[0];
}

// Each of the first threads finishes one result.
void finish_result() {
    uint place = thread_index();
    if (place >= ROUNDS * TEAMS * PLACES || first_place + place >= WIDTH) return;
    float results[MEMBERS];
    EACH(member, MEMBERS) {
        results[member] = 0.0;
        EACH(part, PARTS) results[member] += part_acc[part][place * MEMBERS + member];
    }
#if HAS_NORM
    float all_squares = 0.0;
    EACH(i, THREADS / LANES) all_squares += lane_squares[i];
    EACH(member, MEMBERS) results[member] *= norm_scale(all_squares);
#endif
    finish_columns(uvec3(batch, 0, first_place + place), results);
}

void main() {
    if (is_spare()) return;
    start_epilogue();
    batch = workgroup();
    first_place = take(batch, SHARES) * ROUNDS * TEAMS * PLACES;
    uvec3 source = matrix_SOURCE(uvec3(batch, 0, k_at(0)));

    Chunk next[COLUMNS][FETCHES];
    fetch_matrix(source, 0, next);
#if HAS_CODEBOOK
    stage_codebook();
#endif
    Integers x = load_integers(batch, thread_index() % TEAM);
#if HAS_NORM
    squares[0] = lanes_add(squares[0]);
    if (lane() == 0) lane_squares[thread_index() / LANES] = squares[0];
#endif

    [[dont_unroll]] for (uint round = 0; round < ROUNDS; round++) {
        Chunk fetched[COLUMNS][FETCHES] = next;
        // The last round fetches its own columns again, since a branch here would take more registers.
        fetch_matrix(source, min(round + 1, ROUNDS - 1), next);
        float sums[COLUMNS];
        EACH(column, COLUMNS) sums[column] = product(fetched[column], x);
        share_sums(round, sums);
    }
    barrier();
    finish_result();
    end_epilogue();
}
