// The keys of a sort, and where they come from and go. A key is an element's rank above its place.
// Expects: ELEMENTS, GROUPS, HAS_GROUPS, IS_DESCENDING, IS_SECOND_SORT, LENGTH, LOADS_KEYS, LOADS_MEMBERS, MEMBERS, ROW_LENGTH, SCALAR, SORTED_LENGTH
// Expects: STORES_KEYS, STORES_PLACES

#include "lib/int64.glsl"

// Keys are compared as unsigned.
const Int64 LAST_KEY = Int64(uvec2(0xffffffffu));

// `source` is where the element lies that this sort has at `place`, and `word_of` is the part of its rank that counts.
#if IS_SECOND_SORT
uint source(uint row, uint place) { return word_at(advance(by_low_words_address, 8 * (row * ROW_LENGTH + place))); }
int word_of(Int64 rank) { return int(rank.words.y); }
#else
uint source(uint row, uint place) { return place; }
int word_of(Int64 rank) { return int(rank.words.x ^ 0x80000000u); }
int word_of(int rank) { return rank; }
#endif

Int64 element_key(uint row, uint place) {
    SCALAR x[1];
    load_x(uvec3(0, row, source(row, place)), x);
    return Int64(uvec2(place, uint(word_of(rank(x[0]))) ^ (IS_DESCENDING != 0 ? 0x7fffffffu : 0x80000000u)));
}

#if HAS_GROUPS
// A row's ELEMENTS are dealt out to its GROUPS in turn, so the last members of a group may be missing.
Int64 member_key(uint row, uint group, uint member) {
    uint place = member * GROUPS.value + group;
    Int64 key = element_key(row, min(place, ELEMENTS - 1));
    return place < ELEMENTS ? key : LAST_KEY;
}
#endif

Int64 load_key(uint row, uint place) {
#if LOADS_KEYS
    return Int64(uvec2_at(advance(keys_address, 8 * (row * LENGTH + place))));
#elif LOADS_MEMBERS
    uint leader = word_at(advance(leaders_address, 8 * ((row * LENGTH + place) / MEMBERS)));
    return member_key(row, take(leader, GROUPS), place % MEMBERS);
#else
    return element_key(row, place);
#endif
}

// Keys go to `sorted` if there is one. Otherwise the value goes to the sink, and its place to any `store_place`.
void store_key(uint row, uint place, Int64 key) {
#if STORES_KEYS
    POINTER(Uvec2Out, advance(sorted_address, 8 * (row * SORTED_LENGTH + place))).value = key.words;
#else
    SCALAR x[1];
    uint index = source(row, key.words.x);
    load_x(uvec3(0, row, index), x);
    finish(uvec3(0, row, place), x);
#if STORES_PLACES
    store_place(uvec3(0, row, place), int[](int(index)));
#endif
#endif
}
