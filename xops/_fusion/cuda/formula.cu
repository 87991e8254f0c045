// What generated formulas may use: the names in the expressions of codegen.py, and the functions
// of the array API that CUDA lacks or defines in another way.

typedef bool boolean;
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef i64 int64;
typedef u8 uint8;
typedef u16 uint16;
typedef u32 uint32;
typedef u64 uint64;
typedef float float32;
typedef double float64;

#define infinity __int_as_float(0x7f800000)

// Elements that one thread moves with a single load or store.
template <typename T, int COUNT>
struct alignas(sizeof(T) * COUNT) Pack { T at[COUNT]; };

template <typename T>
INLINE T choose(bool condition, T first, T second) { return condition ? first : second; }

INLINE float product(float x, float y) { return __fmul_rn(x, y); }
INLINE double product(double x, double y) { return __dmul_rn(x, y); }

// The hardware's estimate of 1 / x, refined to within about half an ulp. It takes a third of the
// instructions of a division, which branches to a slow path for subnormal numbers.
template <typename T>
INLINE T quick_reciprocal(T x) {
    T estimate = 1 / x;
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(T) == 4) asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
    else asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(estimate) : "d"(x));
#endif
    T error = fma(-x, estimate, T(1));
    if constexpr (sizeof(T) == 8) error = fma(error, error, error);
    return fabs(error) < 1 ? fma(estimate, error, estimate) : estimate;
}

template <typename T>
INLINE T logaddexp(T x, T y) {
    return x == y ? x + log(T(2)) : x > y ? x + log1p(exp(y - x)) : y + log1p(exp(x - y));
}

template <typename T>
constexpr bool IS_FLOAT = T(0.5) != T(0) && T(0.5) != T(1);

// The remainder with the sign of the divisor, and the quotient that goes with it.
template <typename T>
INLINE T floored_remainder(T x, T y) {
    T rest;
    if constexpr (IS_FLOAT<T>) {
        rest = fmod(x, y);
        if (rest == 0) return copysign(T(0), y);
    } else {
        rest = y == 0 || (T(-1) < 0 && y == T(-1)) ? 0 : x % y;
    }
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <typename T>
INLINE T floor_divide(T x, T y) {
    if constexpr (IS_FLOAT<T>) {
        if (y == 0) return x / y;
        T rest = fmod(x, y);
        T whole = rint((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));
        return whole == 0 ? copysign(T(0), x / y) : whole;
    } else {
        if (y == 0) return 0;
        if (T(-1) < 0 && y == T(-1)) return T(0 - u64(x));
        return x / y - (x % y != 0 && (x < 0) != (y < 0));
    }
}

template <typename T>
INLINE T left_shift(T x, T by) { return u64(by) < 8 * sizeof(T) ? T(u64(x) << by) : 0; }

template <typename T>
INLINE T right_shift(T x, T by) { return u64(by) < 8 * sizeof(T) ? x >> by : x < 0 ? -1 : 0; }
