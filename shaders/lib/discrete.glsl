// The elementwise functions of floats with steps in them: rounding, whole division and logic.

float round_down(float x) { return floor(x); }
float round_up(float x) { return ceil(x); }
float round_to_even(float x) { return roundEven(x); }
float round_to_zero(float x) { return trunc(x); }

float sign_of(float x) { return is_nan(x) ? x : sign(x); }
bool is_infinite(float x) { return magnitude_bits(x) == 0x7f800000; }

// Long division on the mantissas, 8 bits at a time, which is exact.
float remainder_to_zero(float a, float b) {
    if (!is_finite(a) || is_nan(b) || b == 0.0) return NAN;
    if (abs(a) < abs(b)) return a;
    ivec2 exponents;
    uvec2 mantissas = uvec2(frexp(abs(vec2(a, b)), exponents) * 16777216.0);
    uint rest = mantissas.x % mantissas.y;
    for (int left = exponents.x - exponents.y; left > 0; left -= 8) rest = (rest << min(left, 8)) % mantissas.y;
    return with_sign_of(ldexp(float(rest) / 16777216.0, exponents.y), a);
}

float remainder_down(float a, float b) {
    float rest = remainder_to_zero(a, b);
    return rest != 0.0 && (rest < 0.0) != (b < 0.0) ? rest + b : rest;
}

float divide_to_zero(float a, float b) { return trunc(divide(a, b)); }

// As in Python, 1 // 0.1 is 9, since 0.1 is stored a little too large.
float divide_down(float a, float b) {
    if (b == 0.0) return a / b;
    float rest = remainder_to_zero(a, b);
    return roundEven(divide(a - rest, b)) - (rest != 0.0 && (rest < 0.0) != (b < 0.0) ? 1.0 : 0.0);
}

#define LOGIC(scalar) \
    bool logical_not(scalar x) { return to_bool(x) == 0; } \
    bool logical_and(scalar a, scalar b) { return (to_bool(a) & to_bool(b)) != 0; } \
    bool logical_or(scalar a, scalar b) { return (to_bool(a) | to_bool(b)) != 0; } \
    bool logical_xor(scalar a, scalar b) { return to_bool(a) != to_bool(b); }
LOGIC(float)
