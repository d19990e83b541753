// The elementwise functions of integers, which wrap. lib/wide.glsl has the same for 64 bits.

// The whole number `n` as a `float`, an `int` or an `Int64`.
#define NUMBER(T, n) NUMBER_OF(T, n)
#define NUMBER_OF(T, n) whole_##T(n)
#define whole_float(n) float(n)
#define whole_int(n) int(n)
#define whole_Int64(n) to_i64(int(n))

// Those that follow from the others. Vulkan leaves division by 0 and the remainder of a negative number undefined, so
// those go by magnitudes.
#define INTEGER_FUNCTIONS(T) \
    T relu(T x) { return larger(x, NUMBER(T, 0)); } \
    bool is_below_zero(T x) { return is_less(x, NUMBER(T, 0)); } \
    T sign_of(T x) { return NUMBER(T, is_below_zero(x) ? -1 : to_bool(x)); } \
    T round_down(T x) { return x; } \
    T round_up(T x) { return x; } \
    T round_to_even(T x) { return x; } \
    T round_to_zero(T x) { return x; } \
    T rank(T x) { return x; } \
    T choose(T condition, T a, T b) { return condition != NUMBER(T, 0) ? a : b; } \
    \
    bool is_equal(T a, T b) { return a == b; } \
    bool is_unequal(T a, T b) { return a != b; } \
    bool is_at_most(T a, T b) { return !is_less(b, a); } \
    LOGIC(T) \
    \
    T divide_to_zero(T a, T b) { \
        T magnitude = b == NUMBER(T, 0) ? b : divide_magnitudes(abs(a), abs(b)); \
        return is_below_zero(a) != is_below_zero(b) ? negate(magnitude) : magnitude; \
    } \
    T remainder_to_zero(T a, T b) { return b == NUMBER(T, 0) ? b : subtract(a, multiply(b, divide_to_zero(a, b))); } \
    T remainder_down(T a, T b) { \
        T rest = remainder_to_zero(a, b); \
        return rest != NUMBER(T, 0) && is_below_zero(rest) != is_below_zero(b) ? add(rest, b) : rest; \
    } \
    T divide_down(T a, T b) { return subtract(divide_to_zero(a, b), NUMBER(T, remainder_down(a, b) != remainder_to_zero(a, b))); }

int add(int a, int b) { return a + b; }
int subtract(int a, int b) { return a - b; }
int multiply(int a, int b) { return a * b; }
int divide_magnitudes(int a, int b) { return int(uint(a) / uint(b)); }
int negate(int x) { return -x; }
int larger(int a, int b) { return max(a, b); }
int smaller(int a, int b) { return min(a, b); }
bool is_less(int a, int b) { return a < b; }

int bit_not(int x) { return ~x; }
int bit_and(int a, int b) { return a & b; }
int bit_or(int a, int b) { return a | b; }
int bit_xor(int a, int b) { return a ^ b; }
int shift_left(int a, int count) { return uint(count) < 32 ? a << count : 0; }
int shift_right(int a, int count) { return a >> int(min(uint(count), 31)); }

INTEGER_FUNCTIONS(int)
