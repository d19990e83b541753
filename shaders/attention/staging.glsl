// Keys and values on their way to matrix units. They take turns: while one is multiplied, the other comes through
// registers into shared memory.
// Expects: HEAD_SIZE, KEY_BLOCK, VALUE_BLOCK

// Lines of 16-byte words, each with one of padding.
const uint k_LINE = HEAD_SIZE / 8 + 1, v_LINE = VALUE_BLOCK / 8 + 1;
shared uvec4 k_staged[KEY_BLOCK * k_LINE], v_staged[KEY_BLOCK * v_LINE];
uvec4 fetched[(KEY_BLOCK * max(HEAD_SIZE, VALUE_BLOCK) / 8 + THREADS - 1) / THREADS];

#define EACH_WORD(head_size, action) EACH(i, (KEY_BLOCK * head_size / 8 + THREADS - 1) / THREADS) { \
    uint chunk = i * THREADS + thread_index(), row = chunk / (head_size / 8), word = chunk % (head_size / 8); \
    if (KEY_BLOCK * head_size / 8 % THREADS == 0 || row < KEY_BLOCK) action; \
}
// Rows past the end repeat the last.
#define FETCH(operand, head_size, first, end, column) EACH_WORD(head_size, \
    fetched[i] = uvec4_at(advance(operand##_address, 2 * operand##_offset(uvec3(work.head, min(first + row, end - 1), column + 8 * word)))))

void fetch_keys(uint first) { FETCH(k, HEAD_SIZE, first, work.end_key, 0) }
void fetch_values(uint first) { FETCH(v, VALUE_BLOCK, first, work.end_key, work.first_value) }
void stash_keys() { EACH_WORD(HEAD_SIZE, k_staged[row * k_LINE + word] = fetched[i]) }

// The scores of keys past the end are masked, and their values are made zeros.
void stash_values(uint first, bool is_whole) {
    EACH_WORD(VALUE_BLOCK, v_staged[row * v_LINE + word] = is_whole || first + row < work.end_key ? fetched[i] : uvec4(0))
}
