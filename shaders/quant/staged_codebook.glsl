// A codebook in shared memory, where scattered reads are faster than through the cache.
// Expects: POINT, POINT_COUNT, SPILLED_POINTS

shared POINT staged_points[POINT_COUNT];

// A barrier must follow.
void stage_codebook() {
    for (uint i = thread_index(); i < POINT_COUNT; i += THREADS) staged_points[i] = SPILLED_POINTS[i];
}
