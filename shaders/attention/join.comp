// Joins the results of workgroups that have each seen one share of the keys. A thread makes four elements of a value.

void main() {
    uint item;
    if (!next_item(item)) return;
    uvec3 at;
    at.z = take(item, VECTORS) * 4;
    at.y = take(item, QUERIES);
    at.x = item;

    // A share's largest score, and the sum of its weights.
    float statistics[KEY_SPLITS][2], largest = -INFINITY, whole = 0.0, sums[4] = float[](0.0, 0.0, 0.0, 0.0);
    EACH(split, KEY_SPLITS) {
        load_statistics(uvec3(split * HEADS + at.x, at.y, 0), statistics[split]);
        largest = max(largest, statistics[split][0]);
    }
    EACH(split, KEY_SPLITS) {
        float weight = softmax_weight(statistics[split][0], largest) * statistics[split][1], share[4] = float[](0.0, 0.0, 0.0, 0.0);
        // An empty share has written nothing.
        if (statistics[split][1] != 0.0) load_share(uvec3(split * HEADS + at.x, at.yz), share);
        whole += weight;
        EACH(i, 4) sums[i] += weight * share[i];
    }
    EACH(i, 4) sums[i] *= softmax_scale(whole);
    finish(at, sums);
}
