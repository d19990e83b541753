// The first key of each of a row's GROUPS. A thread takes one group, whose MEMBERS lie GROUPS apart.
// Expects: GROUPS, MEMBERS

#include "sort/keys.glsl"

void main() {
    uint row;
    if (!next_item(row)) return;
    uint group = take(row, GROUPS);
    Int64 first = LAST_KEY;
    EACH(member, MEMBERS) {
        Int64 key = member_key(row, group, member);
        if (is_below(key, first)) first = key;
    }
    store_key(row, group, first);
}
