// The inverse and hyperbolic functions, and those that are kept exact near 0.
// Vulkan allows its own an error of 4096 last places, so these use series, `exp` and `log` alone.

const float HALF_PI = 1.57079632679, LOG_2 = 0.69314718056;

// Its series, for |x| up to 1/4.
float atanh_near_zero(float x) {
    float xx = x * x;
    return x + x * xx * (1.0 / 3.0 + xx * (1.0 / 5.0 + xx * (1.0 / 7.0 + xx * (1.0 / 9.0 + xx * (1.0 / 11.0)))));
}

float log_one_plus(float x) { return abs(x - 0.125) < 0.5 ? 2.0 * atanh_near_zero(x / (2.0 + x)) : logarithm(1.0 + x); }

float exp_minus_one(float x) {
    float series = 1.0;
    EACH(i, 7) series = 1.0 + series * x * (1.0 / float(8 - i));
    return abs(x) < 0.5 ? x * series : exp(x) - 1.0;
}

float softplus(float x) { return x > 20.0 ? x : log_one_plus(exp(x)); }
float elu(float x, float alpha) { return x > 0.0 ? x : alpha * exp_minus_one(x); }
float tangent(float x) { vec2 turn = rotation(x); return turn.y / turn.x; }

// e^x / 2, which overflows later than e^x.
float half_exp(float x) { float root = exp(0.5 * x); precise float product = (0.5 * root) * root; return product; }
float hyperbolic_cosine(float x) { return half_exp(x) + half_exp(-x); }
float hyperbolic_sine(float x) { return abs(x) < 1.0 ? 0.5 * (exp_minus_one(x) - exp_minus_one(-x)) : half_exp(x) - half_exp(-x); }

float inverse_hyperbolic_sine(float x) {
    float size = abs(x);
    return with_sign_of(size < 4096.0 ? log_one_plus(size + x * x / (1.0 + sqrt(1.0 + x * x))) : logarithm(size) + LOG_2, x);
}

float inverse_hyperbolic_cosine(float x) {
    if (is_less(x, 1.0)) return NAN;
    precise float above = x - 1.0;
    return x < 4096.0 ? log_one_plus(above + sqrt(above * (x + 1.0))) : logarithm(x) + LOG_2;
}

float inverse_hyperbolic_tangent(float x) {
    float size = abs(x);
    return is_at_most(size, 1.0) ? with_sign_of(0.5 * log_one_plus(2.0 * size / (1.0 - size)), x) : NAN;
}

// The angle of the point (x, y). It is folded into the first eighth of a turn, and halved twice for the series.
float angle(float y, float x) {
    if (!are_numbers(x, y)) return NAN;
    float low = min(abs(x), abs(y)), high = max(abs(x), abs(y)), scale = high > 1e30 ? 1e-10 : 1.0;
    float slope = low == 0.0 ? 0.0 : low == high ? 1.0 : (low * scale) / (high * scale);
    EACH(i, 2) slope /= 1.0 + sqrt(1.0 + slope * slope);
    float ss = slope * slope;
    float folded = 4.0 * (slope - slope * ss * (1.0 / 3.0 - ss * (1.0 / 5.0 - ss * (1.0 / 7.0 - ss * (1.0 / 9.0)))));
    if (abs(y) > abs(x)) folded = HALF_PI - folded;
    return with_sign_of(floatBitsToInt(x) < 0 ? 2.0 * HALF_PI - folded : folded, y);
}

// The cosine of the angle that has this sine.
float other_side(float x) { precise float square = (1.0 - x) * (1.0 + x); return square < 0.0 ? NAN : sqrt(square); }
float inverse_tangent(float x) { return angle(x, 1.0); }
float inverse_sine(float x) { return angle(x, other_side(x)); }
float inverse_cosine(float x) { return angle(other_side(x), x); }

// The filter of cubic convolution, with the parameter `a`.
float cubic_weight(float distance, float a) {
    float t = abs(distance);
    return t <= 1.0 ? ((a + 2.0) * t - (a + 3.0)) * t * t + 1.0 : t < 2.0 ? (((t - 5.0) * t + 8.0) * t - 4.0) * a : 0.0;
}
