// The elementwise functions. Vulkan promises little about its built-ins outside a narrow range,
// and lets a driver assume that there is no NaN, so the awkward cases are spelled out.

#define INFINITY uintBitsToFloat(0x7f800000)
#define NAN uintBitsToFloat(0x7fc00000)
const float LOG2_E = 1.44269504089;

uint magnitude_bits(float x) { return floatBitsToUint(x) & 0x7fffffff; }
bool is_nan(float x) { return magnitude_bits(x) > 0x7f800000; }
bool is_finite(float x) { return magnitude_bits(x) < 0x7f800000; }
bool is_minus_infinity(float x) { return floatBitsToUint(x) == 0xff800000; }
bool are_numbers(float a, float b) { return !is_nan(a) && !is_nan(b); }
float with_sign_of(float magnitude, float x) { return uintBitsToFloat(floatBitsToUint(magnitude) | floatBitsToUint(x) & 0x80000000); }

// Casts.

// `bits`, by a way that no compiler can see through: there are fewer than 2^31 workgroups, which only we know.
// Without it a driver may drop a round trip through f16, or fuse the arithmetic on either side of a rounding.
uint opaque(uint bits) { return bits ^ push.first_workgroup >> 31; }

float to_f32(float x) { return uintBitsToFloat(opaque(floatBitsToUint(x))); }
float to_f16(float x) { return unpack_f16(opaque(pack_f16(x, 0.0))).x; }
float to_bf16(float x) { return unpack_bf16(pack_bf16(x, 0.0)).x; }
int to_i32(int x) { return x; }
int to_i32(float x) { return is_nan(x) ? 0 : x >= 2147483648.0 ? 0x7fffffff : int(clamp(x, -2147483648.0, 2147483520.0)); }
// For a range that f32 holds exactly.
int saturate(float x, float low, float high) { return is_nan(x) ? 0 : int(clamp(x, low, high)); }
int to_i16(int x) { return x << 16 >> 16; }
int to_i16(float x) { return saturate(x, -32768.0, 32767.0); }
int to_i8(int x) { return x << 24 >> 24; }
int to_i8(float x) { return saturate(x, -128.0, 127.0); }
int to_u8(int x) { return x & 255; }
int to_u8(float x) { return saturate(x, 0.0, 255.0); }
// The same for round(x) + zero, in half the instructions.
int nearest_code(float x, float zero, float low, float high) {
    bool is_number = KEEPS_INF_AND_NAN != 0 ? !isnan(x) : !is_nan(x);
    return int(roundEven(clamp(mix(-zero, x, is_number), low - zero, high - zero))) + int(zero);
}
int nearest_i8(float x, float zero) { return nearest_code(x, zero, -128.0, 127.0); }
int nearest_u8(float x, float zero) { return nearest_code(x, zero, 0.0, 255.0); }
int to_bool(int x) { return int(x != 0); }
int to_bool(float x) { return int(magnitude_bits(x) != 0); }

// Binary functions.

float add(float a, float b) { return a + b; }
float subtract(float a, float b) { return a - b; }
float multiply(float a, float b) { return a * b; }
float larger(float a, float b) { return are_numbers(a, b) ? max(a, b) : NAN; }
float smaller(float a, float b) { return are_numbers(a, b) ? min(a, b) : NAN; }
bool is_equal(float a, float b) { return are_numbers(a, b) && a == b; }
bool is_less(float a, float b) { return are_numbers(a, b) && a < b; }
bool is_at_most(float a, float b) { return are_numbers(a, b) && a <= b; }
bool is_unequal(float a, float b) { return !is_equal(a, b); }
float choose(float condition, float a, float b) { return condition != 0.0 ? a : b; }

// The device's division may be 2.5 ulp off, which would make 6 / 3 truncate to 1. One step of
// refinement mends that. Its remainder is exact without a fused multiply-add, since each factor
// is cut into halves of 12 bits.
float divide(float a, float b) {
    // The reciprocal of a larger divisor would be subnormal, and may become 0.
    if (abs(b) > 1e37) { a = to_f32(a * 0.0625); b = to_f32(b * 0.0625); }
    precise float rough = a / b;
    vec2 both = vec2(rough, b), high = uintBitsToFloat(floatBitsToUint(both) & 0xfffff000);
    precise vec2 low = both - high;
    precise float remainder = a - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y;
    precise float refined = rough + remainder / b;
    return is_finite(refined) && rough != 0.0 ? refined : rough;
}

float over_root(float a, float b) { return a * inversesqrt(b); }

float logarithm(float x) { return x > 0.0 && is_finite(x) ? log(x) : x == 0.0 ? -INFINITY : x < 0.0 ? NAN : x; }

// The device's root may be a last place off, which would make that of 49 truncate to 6.
float square_root(float x) {
    float root = sqrt(x), whole = roundEven(root);
    return whole * whole == x ? whole : root;
}

// By squaring, for an exponent below 128.
float whole_power(float base, uint exponent) {
    float product = 1.0;
    EACH(bit, 7) {
        if ((exponent >> bit & 1) != 0) product *= base;
        base *= base;
    }
    return product;
}

// Whole powers are products and the power 1/2 is a root, since those are exact where they can be.
float power(float a, float b) {
    if (b == 0.0 || a == 1.0) return 1.0;
    if (!are_numbers(a, b)) return NAN;
    if (b == 2.0) return a * a;
    if (b == 0.5 && a > 0.0) return square_root(a);
    bool is_whole = b == floor(b);
    if (is_whole && abs(b) < 128.0) {
        float product = whole_power(a, uint(abs(b)));
        if (b > 0.0) return product;
        if (abs(product) >= 1.2e-38) return divide(1.0, product);
    }
    if (a < 0.0 && is_finite(a) && !is_whole) return NAN;
    float magnitude = abs(a) == 1.0 ? 1.0 : exp(b * logarithm(abs(a)));
    return is_whole && fract(0.5 * b) == 0.5 ? with_sign_of(magnitude, a) : magnitude;
}

// Unary functions.

float negate(float x) { return uintBitsToFloat(floatBitsToUint(x) ^ 0x80000000); }
float relu(float x) { return is_less(x, 0.0) ? 0.0 : x; }
float leaky_relu(float x, float slope) { return x < 0.0 ? x * slope : x; }
float sigmoid(float x) { return 1.0 / (1.0 + exp(-x)); }
float silu(float x) { return x * sigmoid(x); }
float hard_swish(float x) { return x >= 3.0 ? x : x * (max(x + 3.0, 0.0) * (1.0 / 6.0)); }

float hyperbolic_tangent(float x) {
    float xx = x * x;
    float near_zero = x + x * xx * (-1.0 / 3.0 + xx * (2.0 / 15.0 - xx * (17.0 / 315.0)));
    return abs(x) < 0.2 ? near_zero : with_sign_of(1.0 - 2.0 / (exp(2.0 * abs(x)) + 1.0), x);
}

// x · tanh(log(1 + e^x)), as a ratio of powers of e^x.
float mish(float x) {
    float e = exp(min(x, 20.0)), n = e * (e + 2.0);
    return x * (n / (n + 2.0));
}

// 1 - erf(x) for x ≥ 0, within 1.5e-7 (Abramowitz and Stegun, formula 7.1.26).
float error_tail(float x) {
    float t = 1.0 / (1.0 + 0.3275911 * x);
    return t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))) * exp(-x * x);
}

float error_function(float x) {
    float xx = x * x;
    float near_zero = 1.1283791671 * x * (1.0 + xx * (-1.0 / 3.0 + xx * (0.1 - xx * (1.0 / 42.0))));
    return abs(x) < 0.25 ? near_zero : with_sign_of(1.0 - error_tail(abs(x)), x);
}

float gelu(float x) {
    float tail = 0.5 * error_tail(0.70710678119 * abs(x));
    return x * (x < 0.0 ? tail : 1.0 - tail);
}

float gelu_tanh(float x) { return x * sigmoid(1.59576912161 * x * (1.0 + 0.044715 * x * x)); }

// The cosine and sine of an angle within an eighth of a turn, by their Taylor series.
vec2 rotation_near_zero(float x) {
    float xx = x * x;
    return vec2(1.0 + xx * (-0.5 + xx * (1.0 / 24.0 + xx * (-1.0 / 720.0 + xx * (1.0 / 40320.0)))),
                x + x * xx * (-1.0 / 6.0 + xx * (1.0 / 120.0 + xx * (-1.0 / 5040.0 + xx * (1.0 / 362880.0)))));
}

// The cosine and sine of an angle in units of 2^-32 turns.
vec2 rotation(uint turn) {
    uint quarter = (turn + (1u << 29)) >> 30;
    vec2 near = rotation_near_zero(float(int(turn - (quarter << 30))) * 1.46291807927e-9);
    near = (quarter & 1) != 0 ? vec2(-near.y, near.x) : near;
    return (quarter & 2) != 0 ? -near : near;
}

// The same for radians of any size. The angle's 24 bits are multiplied by the 64 bits of 1 / 2π
// that its exponent selects; whole turns overflow and are gone.
vec2 rotation(float x) {
    if (!is_finite(x)) return vec2(NAN);
    if (abs(x) < 0.78) return rotation_near_zero(x);
    const uint DIGITS[7] = uint[](0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410);
    uint skipped = (magnitude_bits(x) >> 23) - 118, shift = skipped % 32;
    uvec3 words = uvec3(0);
    EACH(i, 5) if (i == skipped / 32) words = uvec3(DIGITS[i], DIGITS[i + 1], DIGITS[i + 2]);
    uvec2 window = words.xy << shift | words.yz >> 1 >> (31 - shift);
    uint mantissa = floatBitsToUint(x) & 0x7fffff | 0x800000, carry, low;
    umulExtended(mantissa, window.y, carry, low);
    uint turn = mantissa * window.x + carry;
    return rotation(x < 0.0 ? -turn : turn);
}

float cosine(float x) { return rotation(x).x; }
float sine(float x) { return rotation(x).y; }

// Integers that are ordered as the values are, with NaN above all, as in PyTorch.
int rank(float x) { return is_nan(x) ? 0x7fffffff : floatBitsToInt(x) < 0 ? -int(magnitude_bits(x)) : int(magnitude_bits(x)); }

// e^(x - top), where `top` is the largest x of a softmax's row. A row of -inf alone gives zeros.
float softmax_weight(float x, float top) { return exp2((x - (is_minus_infinity(top) ? 0.0 : top)) * LOG2_E); }

// What to multiply such weights by so that they sum to 1.
float softmax_scale(float total) { return total == 0.0 ? 0.0 : 1.0 / total; }
