// The GEMM of an x in Q8_0 and quantised weights, by integer dot products. Each thread sums INNER_ROWS × INNER_COLUMNS
// results in registers. The products of GROUP_K codes are summed exactly, and then scaled.
// Expects: GROUP_K, INNER_COLUMNS, INNER_ROWS, SIDE_ROWS, SIDE_TILE, TILE_K

const uint DOWN = a_TILE / INNER_ROWS, GROUP_WORDS = GROUP_K / 16;
float acc[INNER_ROWS][INNER_COLUMNS];

// Eight threads across, then down: 32 neighbours read 4 lines of x and 8 of the weights between them.
uint own_row(uint i) { return i * DOWN + thread_index() / 8 % DOWN; }
uint first_column() { return thread_index() / (8 * DOWN) * 8 * INNER_COLUMNS; }
uint own_line(uint j) { return first_column() + 8 * j + thread_index() % 8; }

// A sum that starts from the bits of this float is the bits of their sum, and so needs no converting.
const float START = 12582912.0;

void accumulate(uint group) {
    Codes format = b_CODES(ZERO_CHUNK, 0);
    uvec4 weights[INNER_COLUMNS][GROUP_WORDS];
    vec2 grids[INNER_COLUMNS];
    EACH(j, INNER_COLUMNS) {
        EACH(word, GROUP_WORDS) weights[j][word] = b_staged_codes(own_line(j), group * GROUP_WORDS + word);
        grids[j] = uintBitsToFloat(b_staged_pair(own_line(j), group));
    }
    EACH(i, INNER_ROWS) {
        uvec4 x[GROUP_WORDS];
        EACH(word, GROUP_WORDS) x[word] = a_staged_codes(own_row(i), group * GROUP_WORDS + word);
        uvec2 pair = a_staged_pair(own_row(i), group);
        float scale = uintBitsToFloat(pair.x), total = scale * float(int(pair.y));
        int first = floatBitsToInt(START) - signed_zero(format) * int(pair.y);
        EACH(j, INNER_COLUMNS) {
            int sum = first;
            EACH(word, GROUP_WORDS) EACH(part, 4) sum += dot_bytes(x[word][part], weights[j][word][part]);
            precise float whole = intBitsToFloat(sum) - START;
            acc[i][j] += scale * grids[j].x * whole;
            if (format.zero == 0) acc[i][j] += grids[j].y * total;
        }
    }
}

void main() {
    if (is_spare()) return;
    find_tile();
    if (is_idle_tile()) return;
    EACH(i, INNER_ROWS) EACH(j, INNER_COLUMNS) acc[i][j] = 0.0;

    a_prefetch(tile.first_k);
    b_prefetch(tile.first_k);
    [[dont_unroll]] for (uint k = tile.first_k; k < tile.end_k; k += TILE_K) {
        a_stash(k);
        b_stash(k);
        barrier();
        if (k + TILE_K < tile.end_k) {
            a_prefetch(k + TILE_K);
            b_prefetch(k + TILE_K);
        }
        [[dont_unroll]] for (uint group = 0; group < TILE_K / GROUP_K; group++) accumulate(group);
        barrier();
    }

    EACH(i, INNER_ROWS) EACH(j, INNER_COLUMNS / 4) {
        uvec3 at = uvec3(tile.out_batch, tile.a_first + own_row(i), tile.b_first + first_column() + 32 * j + thread_index() % 8 * 4);
        if (at.y < a_ROWS && at.z < b_ROWS) finish(at, float[](acc[i][4 * j], acc[i][4 * j + 1], acc[i][4 * j + 2], acc[i][4 * j + 3]));
    }
}
