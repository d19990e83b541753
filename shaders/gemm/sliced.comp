// The GEMM for a small or thin product, on cooperative matrices whose layout is known. Every subgroup makes the whole
// tile, for its own slices of the depth, and they add up their sums at the end.
//
// So no subgroup waits for another's loads, and between them they read long stretches of each row.

#include "gemm/products.glsl"

// Of a square of results, each thread has eight vectors of four.
const uint SQUARE_WORDS = 8 * 32;

void finish_square(uint down, uint across) {
    EACH(i, 4) EACH(j, 2) {
        vec4 four;
        EACH(e, 4) four[e] = sum_in_square(down, across, i, 4 * j + e);
        staged[gl_SubgroupID * SQUARE_WORDS + (2 * i + j) * 32 + gl_SubgroupInvocationID] = floatBitsToUint(four);
    }
    barrier();
    EACH(turn, (SQUARE_WORDS + THREADS - 1) / THREADS) {
        uint word = turn * THREADS + thread_index();
        uvec2 inside = uvec2(32 * down + row_in_square(word / 64), 32 * across + 8 * quad_lane() + word / 32 % 2 * 4);
        uvec3 at = uvec3(tile.out_batch, uvec2(tile.a_first, tile.b_first) + inside);
        if (word >= SQUARE_WORDS || at.y >= a_ROWS || at.z >= b_ROWS) continue;
        vec4 sum = vec4(0.0);
        EACH(subgroup, SUBGROUPS) sum += uintBitsToFloat(staged[subgroup * SQUARE_WORDS + word]);
        finish(at, float[](sum.x, sum.y, sum.z, sum.w));
    }
}

void main() {
    if (is_spare()) return;
    find_tile();
    if (is_idle_tile()) return;
    EACH(i, DOWN) EACH(j, ACROSS) sums[i][j] = Sums(0.0);
    uint first = tile.first_k / TILE_DEPTH + gl_SubgroupID, last = (tile.end_k - 1) / TILE_DEPTH;
    EACH(slab, SLABS) {
        b_prefetch(slab, min(first, last) * TILE_DEPTH);
        a_prefetch(slab, min(first, last) * TILE_DEPTH);
    }
    [[dont_unroll]] for (uint slice = first; slice <= last; slice += SUBGROUPS) EACH(slab, SLABS) {
        a_take(slab, slice * TILE_DEPTH);
        b_take(slab, slice * TILE_DEPTH);
        multiply(0, slab);
        // The last slice is loaded again. A branch would keep the compiler from mixing loads in among the products.
        uint next = slice + SUBGROUPS <= last ? slice + SUBGROUPS : slice;
        b_prefetch(slab, next * TILE_DEPTH);
        a_prefetch(slab, next * TILE_DEPTH);
    }
    EACH_SQUARE(down, across) {
        if (down + across > 0) barrier();
        finish_square(down, across);
    }
}
