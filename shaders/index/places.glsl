// Reading a gather's or a scatter's indices.
// Expects: ALLOWS_NEGATIVE, COORDINATES, SIZES, STATUS

// The place that some COORDINATES give, counted through their axes. It fails the run, and is false, if one is out of range.
bool find_place(uvec3 at, out uint place) {
    bool is_inside = true;
    place = 0;
    EACH(axis, COORDINATES) {
        int index[1];
        load_index(at + uvec3(0, 0, axis), index);
        uint coordinate = uint(index[0]) + (ALLOWS_NEGATIVE != 0 && index[0] < 0 ? SIZES[axis] : 0);
        is_inside = is_inside && coordinate < SIZES[axis];
        place = place * SIZES[axis] + coordinate;
    }
    if (!is_inside) report(STATUS);
    return is_inside;
}
