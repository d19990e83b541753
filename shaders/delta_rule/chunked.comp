// The gated delta rule, for a chunk of LANES tokens at a time. A workgroup has rows of one head, and each thread ROWS of them.
//
// Every key and query of a chunk is multiplied by the state as it was before the chunk, so no product waits for another.
// Lane t then takes token t. The earlier tokens' corrections reach it through the products of their keys with its own key
// and query. Only then does the state gain them all.
// Expects: KEY_VECTORS, LANES, ROWS, ROW_GROUPS, SCALE, TOKENS, VALUE_SIZE

#include "delta_rule/rows.glsl"

// A chunk's lines are its keys, and then its queries. Each has a team of LANES threads.
const uint CHUNK = LANES, LINES = 2 * CHUNK;
shared vec4 lines[LINES][KEY_VECTORS][LANES];
// Each line times each key.
shared float products[LINES][CHUNK + 1];

uint head, first_row;

uint team() { return thread_index() / LANES; }

// What a thread loads for a chunk: its part of its team's line, and the numbers of its lane's token.
struct Loaded {
    Line line;
    float v[ROWS][1], decay[1], beta[1];
};

// Tokens past the end repeat the last.
Loaded load_chunk(uint first) {
    Loaded loaded;
    uint token = min(first + team() % CHUNK, TOKENS - 1), own = min(first + lane(), TOKENS - 1);
    if (team() < CHUNK) {
        EACH(j, KEY_VECTORS) LOAD_FOUR(load_k, key_head_of(head), token, column_of(j), loaded.line[j])
    } else {
        EACH(j, KEY_VECTORS) LOAD_FOUR(load_q, key_head_of(head), token, column_of(j), loaded.line[j])
    }
    EACH(row, ROWS) load_v(uvec3(head, own, min(first_row + row, VALUE_SIZE - 1)), loaded.v[row]);
    load_decay(uvec3(head, own, 0), loaded.decay);
    load_beta(uvec3(head, own, 0), loaded.beta);
    return loaded;
}

Line staged_line(uint index) {
    Line line;
    EACH(j, KEY_VECTORS) line[j] = lines[index][j][lane()];
    return line;
}

// The products of each row of the state with this lane's key and query. It also leaves those of the team's `own` line.
void find_products(Line state[ROWS], Line own, out float recalled[ROWS], out float read[ROWS]) {
    const uint COUNT = (2 * ROWS + 1) * CHUNK;
    float sums[COUNT];
    EACH(token, CHUNK) {
        Line key = staged_line(token), query = staged_line(CHUNK + token);
        EACH(row, ROWS) sums[row * CHUNK + token] = partial_dot(state[row], key);
        EACH(row, ROWS) sums[(ROWS + row) * CHUNK + token] = partial_dot(state[row], query);
        sums[2 * ROWS * CHUNK + token] = partial_dot(own, key);
    }
    DEAL_SUMS(sums, COUNT, CHUNK)
    EACH(row, ROWS) {
        recalled[row] = sums[row];
        read[row] = sums[ROWS + row];
    }
    products[team()][lane()] = sums[2 * ROWS];
}

// Takes the chunk's first `count` tokens in turn. It leaves in `read` the result of this lane's.
void correct(Loaded loaded, uint count, float recalled[ROWS], inout float read[ROWS], inout Line state[ROWS]) {
    float own_kept = lane() < count ? share_kept(loaded.decay[0]) : 1.0, kept[CHUNK], corrections[CHUNK][ROWS];
    EACH(token, CHUNK) {
        kept[token] = dealt_to(token, CHUNK, own_kept);
        EACH(row, ROWS) {
            recalled[row] *= kept[token];
            float own = lane() < count ? loaded.beta[0] * (loaded.v[row][0] - recalled[row]) : 0.0;
            corrections[token][row] = dealt_to(token, CHUNK, own);
            recalled[row] += corrections[token][row] * products[lane()][token];
            if (token <= lane()) read[row] = kept[token] * read[row] + corrections[token][row] * products[CHUNK + lane()][token];
        }
    }
    // Each correction decays with the tokens after it, and the state with all.
    float later = 1.0;
    EACH(back, CHUNK) {
        EACH(row, ROWS) corrections[CHUNK - 1 - back][row] *= later;
        later *= kept[CHUNK - 1 - back];
    }
    EACH(row, ROWS) EACH(j, KEY_VECTORS) state[row][j] *= later;
    EACH(token, CHUNK) {
        Line key = staged_line(token);
        EACH(row, ROWS) EACH(j, KEY_VECTORS) state[row][j] += corrections[token][row] * key[j];
    }
}

void main() {
    if (is_spare()) return;
    head = workgroup() / ROW_GROUPS;
    first_row = (workgroup() % ROW_GROUPS * LINES + team()) * ROWS;

    Line state[ROWS];
    EACH(row, ROWS) state[row] = first_state(head, min(first_row + row, VALUE_SIZE - 1));
    Loaded next;
    if (TOKENS > 0) next = load_chunk(0);
    [[dont_unroll]] for (uint first = 0; first < TOKENS; first += CHUNK) {
        Loaded loaded = next;
        EACH(j, KEY_VECTORS) lines[team()][j][lane()] = loaded.line[j];
        barrier();
        next = load_chunk(first + CHUNK);
        float recalled[ROWS], read[ROWS];
        find_products(state, loaded.line, recalled, read);
        barrier();
        correct(loaded, TOKENS - first, recalled, read, state);
        barrier();
        EACH(row, ROWS) if (first + lane() < TOKENS && first_row + row < VALUE_SIZE) {
            finish(uvec3(head, first + lane(), first_row + row), float[](SCALE * read[row]));
        }
    }
    EACH(row, ROWS) if (first_row + row < VALUE_SIZE) keep_state(head, first_row + row, state[row]);
}
