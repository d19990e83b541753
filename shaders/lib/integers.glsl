// The elementwise functions of integers, which wrap, for each of the types that kernels compute in.
//
// Vulkan leaves division by 0 and the remainder of a negative number undefined, so those go by magnitudes.

#define INTEGER_FUNCTIONS(T, Unsigned, BITS) \
    T add(T a, T b) { return a + b; } \
    T subtract(T a, T b) { return a - b; } \
    T multiply(T a, T b) { return a * b; } \
    T larger(T a, T b) { return max(a, b); } \
    T smaller(T a, T b) { return min(a, b); } \
    T negate(T x) { return -x; } \
    T relu(T x) { return max(x, T(0)); } \
    T sign_of(T x) { return T(x > 0) - T(x < 0); } \
    T round_down(T x) { return x; } \
    T round_up(T x) { return x; } \
    T round_to_even(T x) { return x; } \
    T round_to_zero(T x) { return x; } \
    T rank(T x) { return x; } \
    T choose(T condition, T a, T b) { return condition != 0 ? a : b; } \
    \
    bool is_equal(T a, T b) { return a == b; } \
    bool is_unequal(T a, T b) { return a != b; } \
    bool is_less(T a, T b) { return a < b; } \
    bool is_at_most(T a, T b) { return a <= b; } \
    LOGIC(T) \
    \
    T divide_to_zero(T a, T b) { \
        T magnitude = b == 0 ? T(0) : T(Unsigned(abs(a)) / Unsigned(abs(b))); \
        return (a < 0) != (b < 0) ? -magnitude : magnitude; \
    } \
    T remainder_to_zero(T a, T b) { return b == 0 ? T(0) : a - b * divide_to_zero(a, b); } \
    REMAINDER_DOWN(T) \
    T divide_down(T a, T b) { return divide_to_zero(a, b) - T(remainder_down(a, b) != remainder_to_zero(a, b)); } \
    \
    T bit_not(T x) { return ~x; } \
    T bit_and(T a, T b) { return a & b; } \
    T bit_or(T a, T b) { return a | b; } \
    T bit_xor(T a, T b) { return a ^ b; } \
    T shift_left(T a, T count) { return Unsigned(count) < BITS ? a << int(count) : T(0); } \
    T shift_right(T a, T count) { return a >> int(min(Unsigned(count), Unsigned(BITS - 1))); }

INTEGER_FUNCTIONS(int, uint, 32)
