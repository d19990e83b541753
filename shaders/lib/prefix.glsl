// Running sums across LANES threads, of the type SCALAR. Every thread of the workgroup must take part.
// Expects: LANES, SCALAR

#include "lib/lanes.glsl"

// The sum over the earlier lanes. `total` becomes the sum over them all. Nothing is subtracted, so an infinity stays in its place.
SCALAR sum_before(inout SCALAR total) {
    SCALAR before = NUMBER(SCALAR, 0);
    [[unroll]] for (uint distance = 1; distance < LANES; distance *= 2) {
        SCALAR other = partner(total, distance);
        if ((lane() & distance) != 0) before = add(before, other);
        total = add(total, other);
    }
    return before;
}
