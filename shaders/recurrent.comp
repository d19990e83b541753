// Lstm, Gru and Rnn, with a workgroup for each sequence. Vulkan has no barrier between workgroups, so they cannot share one.
//
// In each step the threads first multiply the hidden state by its weights, each for a vector of gates and one of the
// SLICES of the state. Then each thread updates its own units, whose values it keeps in registers.
// Expects: ACTIVATION, CELL_ACTIVATION, CHUNKS, END_STEP, FIRST_STEP, GATES, GATE_ACTIVATION, HAS_BIAS, HAS_BIAS_HIDDEN, HAS_C, HAS_H, HAS_LENGTHS
// Expects: HIDDEN, IS_GRU, IS_LSTM, IS_REVERSED, LOADS_CARRIED, RESETS_FIRST, SLICES, STATUS, STEPS, STORES_C, STORES_CARRIED, STORES_H, UNROLL, WIDTH

shared float factors[HIDDEN];
shared float sums[SLICES][CHUNKS * WIDTH];

const uint SLOTS = (HIDDEN + THREADS - 1) / THREADS, SLICE = (HIDDEN + SLICES * UNROLL - 1) / (SLICES * UNROLL) * UNROLL;
#define EACH_UNIT(body) EACH(slot, SLOTS) { uint unit = slot * THREADS + thread_index(); if (unit < HIDDEN) { body } }

float softsign(float x) { return x / (1.0 + abs(x)); }
float thresholded_relu(float x, float alpha) { return x > alpha ? x : 0.0; }
float affine(float x, float alpha, float beta) { return alpha * x + beta; }
float hard_sigmoid(float x, float alpha, float beta) { return smaller(larger(alpha * x + beta, 0.0), 1.0); }
float scaled_tanh(float x, float alpha, float beta) { return alpha * hyperbolic_tangent(beta * x); }

// Leaves the products of `state` in `sums`.
void multiply_state(float state[SLOTS]) {
    EACH_UNIT(factors[unit] = state[slot];)
    barrier();
    for (uint item = thread_index(); item < SLICES * CHUNKS; item += THREADS) {
        uint slice = item / CHUNKS, column = item % CHUNKS * WIDTH, end = min(HIDDEN, (slice + 1) * SLICE);
        float totals[WIDTH], weights[UNROLL][WIDTH];
        EACH(i, WIDTH) totals[i] = 0.0;
        for (uint first = slice * SLICE; first < end; first += UNROLL) {
            EACH(u, UNROLL) load_weights(uvec3(0, min(first + u, HIDDEN - 1), column), weights[u]);
            EACH(u, UNROLL) if (HIDDEN % UNROLL == 0 || first + u < end) EACH(i, WIDTH) totals[i] += factors[first + u] * weights[u][i];
        }
        EACH(i, WIDTH) sums[slice][column + i] = totals[i];
    }
    barrier();
}

float from_state(uint gate, uint unit) {
    float total[1] = float[](0.0);
#if HAS_BIAS_HIDDEN
    load_bias_hidden(uvec3(0, 0, gate * HIDDEN + unit), total);
#endif
    EACH(slice, SLICES) total[0] += sums[slice][gate * HIDDEN + unit];
    return total[0];
}

float from_input(uint time, uint gate, uint unit) {
    float product[1], bias[1] = float[](0.0);
    load_gates(uvec3(time, workgroup(), gate * HIDDEN + unit), product);
#if HAS_BIAS
    load_bias(uvec3(0, 0, gate * HIDDEN + unit), bias);
#endif
    return product[0] + bias[0];
}

void take_step(uint time, inout float h[SLOTS], inout float c[SLOTS]) {
    // These loads are under way while the state is multiplied.
    float inputs[SLOTS][GATES];
    EACH_UNIT(EACH(gate, GATES) inputs[slot][gate] = from_input(time, gate, unit);)
    multiply_state(h);
#define GATE(gate) (inputs[slot][gate] + from_state(gate, unit))
#if IS_LSTM
    EACH_UNIT(
        c[slot] = GATE_ACTIVATION(GATE(1)) * c[slot] + GATE_ACTIVATION(GATE(0)) * ACTIVATION(GATE(2));
        h[slot] = GATE_ACTIVATION(GATE(3)) * CELL_ACTIVATION(c[slot]);
    )
#elif IS_GRU
    float reset[SLOTS], kept[SLOTS];
    EACH_UNIT(reset[slot] = GATE_ACTIVATION(GATE(0)); kept[slot] = GATE_ACTIVATION(GATE(1));)
#if RESETS_FIRST
    EACH_UNIT(reset[slot] *= h[slot];)
    multiply_state(reset);
    EACH_UNIT(reset[slot] = 1.0;)
#endif
    EACH_UNIT(h[slot] = (1.0 - kept[slot]) * ACTIVATION(inputs[slot][2] + reset[slot] * from_state(2, unit)) + kept[slot] * h[slot];)
#else
    EACH_UNIT(h[slot] = ACTIVATION(GATE(0));)
#endif
}

// A unit's h and c before this launch.
vec2 starting_state(uint unit) {
    float h[1] = float[](0.0), c[1] = float[](0.0), both[2];
#if LOADS_CARRIED
    load_carried(uvec3(workgroup(), unit, 0), both);
    return vec2(both[0], both[1]);
#endif
#if HAS_H
    load_h(uvec3(0, workgroup(), unit), h);
#endif
#if HAS_C
    load_c(uvec3(0, workgroup(), unit), c);
#endif
    return vec2(h[0], c[0]);
}

void main() {
    if (is_spare()) return;
    int length[1] = int[](int(STEPS));
#if HAS_LENGTHS
    load_lengths(uvec3(0, 0, workgroup()), length);
    if (uint(length[0]) > STEPS) report(STATUS);
#endif
    uint count = min(uint(length[0]), STEPS);
    float h[SLOTS], c[SLOTS];
    EACH_UNIT(h[slot] = starting_state(unit).x; c[slot] = starting_state(unit).y;)
    for (uint step = FIRST_STEP; step < END_STEP; step++) {
        uint time = IS_REVERSED != 0 && step < count ? count - 1 - step : step;
        if (step < count) take_step(time, h, c);
        EACH_UNIT(finish(uvec3(time, workgroup(), unit), float[](step < count ? h[slot] : 0.0));)
    }
#if STORES_CARRIED
    EACH_UNIT(store_carried(uvec3(workgroup(), unit, 0), float[](h[slot], c[slot]));)
#endif
#if STORES_H
    EACH_UNIT(store_h(uvec3(0, workgroup(), unit), float[](h[slot]));)
#endif
#if STORES_C
    EACH_UNIT(store_c(uvec3(0, workgroup(), unit), float[](c[slot]));)
#endif
}
