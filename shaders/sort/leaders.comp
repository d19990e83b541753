// The first key of each of a row's GROUPS. A thread takes one group, whose MEMBERS lie GROUPS apart.
// Expects: GROUPS, MEMBERS

#include "sort/keys.glsl"

void main() {
    uint row;
    if (!next_item(row)) return;
    uint group = take(row, GROUPS);
    uint64_t first = LAST_KEY;
    EACH(member, MEMBERS) first = min(first, member_key(row, group, member));
    store_key(row, group, first);
}
