// A formula whose operands are dense along rows and whose output is dense along columns.
// A tile of it goes through shared memory, so that reads and writes are both contiguous.
// Expects: COLUMNS, COLUMN_TILES, IN_WIDTH, OUT_WIDTH, RESULT, ROWS, SIDE_LENGTH

// The spare column spreads each column over the memory's banks.
shared RESULT tile[SIDE_LENGTH][SIDE_LENGTH + 1];

void main() {
    if (is_spare()) return;
    uint index = workgroup();
    uvec2 corner;
    corner.y = take(index, COLUMN_TILES) * SIDE_LENGTH;
    corner.x = index * SIDE_LENGTH;

    const uint READS = SIDE_LENGTH * SIDE_LENGTH / (IN_WIDTH * THREADS);
    RESULT values[READS][IN_WIDTH];
    EACH(i, READS) {
        uint element = (i * THREADS + thread_index()) * IN_WIDTH;
        uvec2 at = corner + uvec2(element % SIDE_LENGTH, element / SIDE_LENGTH);
        if (at.x < ROWS && at.y < COLUMNS) load_x(uvec3(0, at), values[i]);
    }
    EACH(i, READS) {
        uint element = (i * THREADS + thread_index()) * IN_WIDTH;
        EACH(j, IN_WIDTH) tile[element / SIDE_LENGTH][element % SIDE_LENGTH + j] = values[i][j];
    }
    barrier();

    EACH(i, SIDE_LENGTH * SIDE_LENGTH / (OUT_WIDTH * THREADS)) {
        uint element = (i * THREADS + thread_index()) * OUT_WIDTH;
        uvec2 inside = uvec2(element / SIDE_LENGTH, element % SIDE_LENGTH), at = corner + inside;
        RESULT result[OUT_WIDTH];
        EACH(j, OUT_WIDTH) result[j] = tile[inside.y + j][inside.x];
        if (at.x < ROWS && at.y < COLUMNS) finish(uvec3(0, at), result);
    }
}
