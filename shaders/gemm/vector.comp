// A few vectors times a matrix. LANES threads share ROWS × COLUMNS results, and take turns along the depth.
//
// A chunk of the matrix is eight values of k in one column (STEP is 8), or one k in eight columns (STEP is 1).

#include "lib/lanes.glsl"

const uint CHUNKS = STEP == 8 ? COLUMNS : 1;
float sums[ROWS][COLUMNS], squares[ROWS];
uvec3 corner;

uvec3 chunk_at(uint chunk, uint k) { return uvec3(corner.x, min(corner.z + chunk, WIDTH - 1), k); }

void load_vectors(uint k, out float x[ROWS][STEP]) {
    EACH(row, ROWS) load_vector(uvec3(corner.x, min(corner.y + row, LAST_ROW), k), x[row]);
}

void accumulate(Held held[CHUNKS], float x[ROWS][STEP], uint k) {
    uint valid = HAS_CHUNK_TAIL != 0 ? DEPTH - k : STEP;
    EACH(row, ROWS) EACH(i, STEP) x[row][i] = i < valid ? x[row][i] : 0.0;
#if HAS_NORM
    // A norm's scale is the same for a whole row, so it can wait until the sums are done.
    EACH(row, ROWS) EACH(i, STEP) squares[row] += x[row][i] * x[row][i];
#if HAS_NORM_WEIGHT
    float gain[STEP];
    load_norm_weight(uvec3(0, 0, k), gain);
    EACH(row, ROWS) EACH(i, STEP) x[row][i] *= gain[i];
#endif
#endif
#if matrix_BLOCK > 1 && matrix_IS_ALIGNED && STEP == 8
    EACH(row, ROWS) {
        float total = 0.0;
        EACH(i, 8) total += x[row][i];
        EACH(chunk, CHUNKS) sums[row][chunk] += codes_dot(matrix_CODES(held[chunk], k), x[row], total);
    }
#else
    EACH(chunk, CHUNKS) {
        float w[8];
        matrix_values(held[chunk], chunk_at(chunk, k), w);
        EACH(row, ROWS) EACH(i, 8) {
#if STEP == 8
            sums[row][chunk] += x[row][i] * (i < valid ? w[i] : 0.0);
#else
            sums[row][i] += x[row][0] * w[i];
#endif
        }
    }
#endif
}

void main() {
    if (is_spare()) return;
    uint item = workgroup() * (THREADS / LANES) + thread() / LANES, rest = min(item, ITEMS - 1);
    corner.z = take(rest, COLUMN_GROUPS) * COLUMNS;
    corner.y = take(rest, ROW_GROUPS) * ROWS;
    uint out_batch = rest;
    corner.x = take(rest, BATCHES);
    // The rounds in which this lane has something to do. Its k differs from round to round only in the upper bits.
    const uint STRIDE = LANES * STEP;
    uint own = lane() * STEP, end = min((DEPTH + STRIDE - 1 - own) / STRIDE, (rest + 1) * ROUNDS);

    EACH(row, ROWS) {
        squares[row] = 0.0;
        EACH(column, COLUMNS) sums[row][column] = 0.0;
    }
    for (uint round = rest * ROUNDS; round < end; round += UNROLL) {
        // The loads of several rounds go out before any is waited for. One past the end repeats the last.
        Held held[UNROLL][CHUNKS];
        float x[UNROLL][ROWS][STEP];
        EACH(u, UNROLL) {
            uint k = (HAS_ROUND_TAIL != 0 ? min(round + u, end - 1) : round + u) * STRIDE | own;
            EACH(chunk, CHUNKS) held[u][chunk] = matrix_fetch(chunk_at(chunk, k));
            load_vectors(k, x[u]);
        }
        EACH(u, UNROLL) if (HAS_ROUND_TAIL == 0 || round + u < end) accumulate(held[u], x[u], (round + u) * STRIDE | own);
    }

    EACH(row, ROWS) {
        EACH(column, COLUMNS) sums[row][column] = lanes_add(sums[row][column]);
#if HAS_NORM
        float scale = inversesqrt(lanes_add(squares[row]) / float(DEPTH) + EPS);
        EACH(column, COLUMNS) sums[row][column] *= scale;
#endif
    }
    if (lane() != 0 || item >= ITEMS) return;
    EACH(row, ROWS) if (corner.y + row <= LAST_ROW) finish(uvec3(out_batch, corner.y + row, corner.z), sums[row]);
}
