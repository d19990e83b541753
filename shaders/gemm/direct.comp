// The GEMM for CPU drivers, to which shared memory and barriers are only a cost. Each thread sums INNER_COLUMNS columns
// for all of the tile's rows, eight values of k at a time.
//
// A load costs as much as many shuffles, so the LANES threads of a subgroup each load a share of the rows.
// Expects: HAS_BYTES, INNER_COLUMNS, LANES, RESULT, SIDE_IS_K_MAJOR, SIDE_ROWS, SIDE_TILE

const uint SHARE = a_TILE / LANES;

// Where chunk number `chunk` of an operand starts within a step, and where its element `i` is: (row, k).
uvec2 place_of(uint is_k_major, uint chunk, uint i) { return is_k_major != 0 ? uvec2(chunk, i) : uvec2((chunk & ~7u) + i, chunk % 8); }

// Rows past the end repeat the last, and what lies past K becomes zeros.
#define READ(side, first_row, k, chunk, values) { \
    uint last_row = side##_IS_K_MAJOR != 0 ? side##_ROWS - 1 : (side##_ROWS - 1) & ~7u; \
    uvec2 place = uvec2(first_row, k) + place_of(side##_IS_K_MAJOR, chunk, 0); \
    uvec3 at = uvec3(tile.batch, min(place.x, last_row), place.y); \
    side##_values(side##_fetch_within(at), side##_in_whole(at), values); \
    EACH(i, 8) values[i] = i < side##_valid(at) ? values[i] : RESULT(0); \
}

void main() {
    if (is_spare()) return;
    find_tile();
    if (is_idle_tile()) return;
    uint first_column = tile.b_first + thread_index() * INNER_COLUMNS;

    RESULT acc[a_TILE][INNER_COLUMNS];
    EACH(row, a_TILE) EACH(column, INNER_COLUMNS) acc[row][column] = RESULT(0);
    [[dont_unroll]] for (uint k = tile.first_k; k < tile.end_k; k += 8) {
        RESULT share[SHARE][8], right[INNER_COLUMNS][8];
        EACH(turn, SHARE) READ(a, tile.a_first, k, gl_SubgroupInvocationID * SHARE + turn, share[turn])
        EACH(chunk, INNER_COLUMNS) {
            RESULT values[8];
            READ(b, first_column, k, chunk, values)
            EACH(i, 8) {
                uvec2 place = place_of(b_IS_K_MAJOR, chunk, i);
                right[place.x][place.y] = values[i];
            }
        }
        EACH(chunk, a_TILE) EACH(i, 8) {
            uvec2 place = place_of(a_IS_K_MAJOR, chunk, i);
            RESULT left = subgroupShuffle(share[chunk % SHARE][i], chunk / SHARE);
#if HAS_BYTES
            EACH(column, INNER_COLUMNS) acc[place.x][column] += dot_bytes(left, right[column][place.y]);
#else
            EACH(column, INNER_COLUMNS) acc[place.x][column] += left * right[column][place.y];
#endif
        }
    }

    EACH(row, a_TILE) EACH(vector, INNER_COLUMNS / 4) {
        uvec3 at = uvec3(tile.out_batch, tile.a_first + row, first_column + 4 * vector);
        RESULT four[4];
        EACH(i, 4) four[i] = acc[row][4 * vector + i];
        if (at.y < a_ROWS && at.z < b_ROWS) finish(at, four);
    }
}
