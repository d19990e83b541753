// Deals rows into groups of GROUP_ROWS that share an expert, with a workgroup for each expert.
//
// If n rows chose the experts before e, its groups start at n / GROUP_ROWS + e. That leaves it room enough, and needs
// nothing from the other workgroups. Each thread looks at a SHARE of the choices.
// Expects: CHOICES, GROUP_ROWS, SHARE

#include "lib/prefix.glsl"

void set_entry(uint group, uint place, int value) { groups_STORE(groups_address, group * (GROUP_ROWS + 1) + place, int[](value)); }

void main() {
    if (is_spare()) return;
    uint expert = workgroup(), first = thread_index() * SHARE, end = min(first + SHARE, CHOICES);
    int earlier = 0, count = 0;
    for (uint choice = first; choice < end; choice++) {
        earlier += int(expert_of(choice) < expert);
        count += int(expert_of(choice) == expert);
    }
    earlier = lanes_add(earlier);
    uint slot = sum_before(count);
    uint first_group = earlier / GROUP_ROWS + expert, groups = (earlier + count) / GROUP_ROWS + expert + 1 - first_group;

    for (uint choice = first; choice < end; choice++) if (expert_of(choice) == expert) {
        set_entry(first_group + slot / GROUP_ROWS, slot % GROUP_ROWS, int(choice));
        slot++;
    }
    for (slot = count + thread_index(); slot < groups * GROUP_ROWS; slot += THREADS) set_entry(first_group + slot / GROUP_ROWS, slot % GROUP_ROWS, -1);
    for (uint group = thread_index(); group < groups; group += THREADS) set_entry(first_group + group, GROUP_ROWS, int(expert));
}
