// The place of each of a scatter's updates, over (line, update). One that is out of range goes after all others.
// Expects: UPDATES

void main() {
    uint item, place;
    if (!next_item(item)) return;
    uint line = item, update = take(line, UPDATES);
    places_STORE(places_address, item, int[](find_place(uvec3(line, update, 0), place) ? int(place) : 0x7fffffff));
}
