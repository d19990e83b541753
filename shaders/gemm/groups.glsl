// Reading the table of gemm/route.comp, where a batch of the GEMM is a group of rows.
// Expects: GROUP_ROWS

int group_entry(uint group, uint place) { return int(word_at(advance(groups_address, 4 * (group * (GROUP_ROWS + 1) + place)))); }
bool is_idle(uint group) { return group_entry(group, 0) < 0; }
uvec3 expert_of_group(uvec3 at) { return uvec3(group_entry(at.x, GROUP_ROWS), at.yz); }
// An empty row repeats the first, and its results are dropped.
uvec3 row_of_group(uvec3 at) { return uvec3(0, max(group_entry(at.x, at.y), 0), at.z); }

bool place_row(inout uvec3 at) {
    int row = group_entry(at.x, at.y);
    at = uvec3(0, row, at.z);
    return row >= 0;
}
