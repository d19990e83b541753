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
        EACH(word, GROUP_WORDS) weights[j][word] = b_codes[group * GROUP_WORDS + word][own_line(j)];
        grids[j] = uintBitsToFloat(b_terms[group][own_line(j)]);
    }
    EACH(i, INNER_ROWS) {
        uvec4 x[GROUP_WORDS];
        EACH(word, GROUP_WORDS) x[word] = a_codes[group * GROUP_WORDS + word][own_row(i)];
        uvec2 terms = a_terms[group][own_row(i)];
        float scale = uintBitsToFloat(terms.x), total = scale * float(int(terms.y));
        int first = floatBitsToInt(START) - signed_zero(format) * int(terms.y);
        EACH(j, INNER_COLUMNS) {
            int sum = first;
            EACH(word, GROUP_WORDS) EACH(part, 4) sum += dot_bytes(x[word][part], weights[j][word][part ^ 1]);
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
    a_stash(tile.first_k);
    b_stash(tile.first_k);
    [[dont_unroll]] for (uint k = tile.first_k; k < tile.end_k; k += TILE_K) {
        barrier();
        // The last step fetches its own operands again, since with a branch the compiler waits for these loads at once.
        uint next = min(k + TILE_K, tile.end_k - 1) / TILE_K * TILE_K;
        a_prefetch(next);
        b_prefetch(next);
        EACH(group, TILE_K / GROUP_K) accumulate(group);
        barrier();
        a_stash(next);
        b_stash(next);
    }

    EACH(i, INNER_ROWS) EACH(j, INNER_COLUMNS / 4) {
        uvec3 at = uvec3(tile.out_batch, tile.a_first + own_row(i), tile.b_first + first_column() + 32 * j + thread_index() % 8 * 4);
        if (at.y < a_ROWS && at.z < b_ROWS) finish(at, float[](acc[i][4 * j], acc[i][4 * j + 1], acc[i][4 * j + 2], acc[i][4 * j + 3]));
    }
}
