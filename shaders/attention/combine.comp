// Joins attention over several shares of the keys. LANES threads, one for each share, make four values.

#include "lib/lanes.glsl"

void main() {
    if (is_spare()) return;
    uint item = workgroup() * (THREADS / LANES) + thread_index() / LANES, rest = min(item, ITEMS - 1);
    uvec3 at;
    at.z = take(rest, CHUNKS) * OUT_WIDTH;
    at.y = take(rest, QUERIES);
    at.x = rest;

    float statistics[2], result[OUT_WIDTH];
    load_statistics(uvec3(lane() * HEADS + at.x, at.y, 0), statistics);
    load_partial(uvec3(lane() * HEADS + at.x, at.yz), result);
    float weight = softmax_weight(statistics[0], lanes_larger(statistics[0])) * statistics[1];
    weight *= softmax_scale(lanes_add(weight));
    EACH(i, OUT_WIDTH) result[i] = lanes_add(weight * result[i]);
    if (lane() == 0 && item < ITEMS) finish(at, result);
}
