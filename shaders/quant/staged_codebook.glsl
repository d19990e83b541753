// A codebook in shared memory, where scattered reads are faster than through the cache.
// Expects: POINT, POINTS, POINT_COUNT

shared POINT staged_points[POINT_COUNT];

// A barrier must follow.
void stage_codebook() {
    for (uint i = thread_index(); i < POINT_COUNT; i += THREADS) staged_points[i] = POINTS[i];
}
