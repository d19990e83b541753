// The tile of results that a workgroup owns, for every tier of the GEMM.
// Expects: BATCHES, HAS_CODEBOOK, HAS_IDLE_BATCHES, K, SHARED_WORDS, SIDE_ROWS, SIDE_TILE, SPLIT_K, TILES

#ifndef TILE_GLSL
#define TILE_GLSL

#include "lib/bands.glsl"

#if SHARED_WORDS > 0
shared uvec4 staged[SHARED_WORDS];
#endif

struct Tile {
    uint batch;
    uint out_batch; // With split-K, each split writes batches of its own.
    uint a_first, b_first;
    uint first_k, end_k;
} tile;

// Every thread calls this first.
void find_tile() {
    uint rest = workgroup(), index = take(rest, TILES);
    tile.out_batch = rest;
    tile.batch = take(rest, BATCHES);
    tile.first_k = rest * SPLIT_K;
    tile.end_k = min(K, tile.first_k + SPLIT_K);

    uvec2 tiles = (uvec2(a_ROWS, b_ROWS) - 1) / uvec2(a_TILE, b_TILE) + 1;
    uvec2 place = place_in_bands(index, tiles);
    tile.a_first = place.x * a_TILE;
    tile.b_first = place.y * b_TILE;
#if HAS_CODEBOOK
    stage_codebook();
    barrier();
#endif
}

// A vector past the end repeats the last. With no branch between them, the vectors of a column load its bias once.
uvec3 clamp_to_results(uvec3 at, uint width) { return uvec3(at.x, min(at.yz, uvec2(a_ROWS - 1, (b_ROWS - 1) & ~(width - 1)))); }

#if HAS_IDLE_BATCHES
#define is_idle_tile() is_idle(tile.batch)
#else
#define is_idle_tile() false
#endif

#endif
