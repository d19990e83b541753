// The keys of a sort, and where they come from and go. A key is an element's rank above its place.

const uint64_t LAST_KEY = 0xfffffffffffffffful;

uint64_t load_key(uint row, uint place) {
#ifdef keys_address
    return packUint2x32(uvec2_at(keys_address + 8 * (row * LENGTH + place)));
#else
    SCALAR x[1];
    load_x(uvec3(0, row, place), x);
    return packUint2x32(uvec2(place, uint(rank(x[0])) ^ (IS_DESCENDING != 0 ? 0x7fffffffu : 0x80000000u)));
#endif
}

// Keys go to `sorted` if there is one. Otherwise the value goes to the sink, and its place to any `store_place`.
void store_key(uint row, uint place, uint64_t key) {
#ifdef sorted_address
    Uvec2Out(sorted_address + 8 * (row * SORTED_LENGTH + place)).value = unpackUint2x32(key);
#else
    SCALAR x[1];
    load_x(uvec3(0, row, uint(key)), x);
    finish(uvec3(0, row, place), x);
#ifdef store_place_address
    store_place(uvec3(0, row, place), int[](int(uint(key))));
#endif
#endif
}
