// exp, log and cos on whole vectors. Left to the compiler, each lane would be a call into libm.
// The polynomials are Chebyshev fits, each good to 3e-8 of its function.

#define MATH static inline __attribute__((always_inline))

#if LANES == 1
typedef float Real;
typedef int Whole;
#define AS_REAL(bits) ((union { int whole; float real; }){bits}.real)
#define TO_REAL(value) ((float)(value))
#else
typedef float Real __attribute__((ext_vector_type(LANES)));
typedef int Whole __attribute__((ext_vector_type(LANES)));
#define AS_REAL(bits) __builtin_astype((bits), Real)
#define TO_REAL(value) __builtin_convertvector((value), Real)
#endif
#define BITS_OF(value) __builtin_astype((value), Whole)

// A sum with this has no room for a fraction, and holds the nearest whole number in its low bits.
#define ROUNDER 0x1.8p23f

MATH Real rint(Real x) {
    Real size = fabs(x);
    return size < 0x1p23f ? __builtin_elementwise_copysign(size + 0x1p23f - 0x1p23f, x) : x;
}

// NaN stays NaN.
MATH Real within(Real x, float limit) {
    x = x < -limit ? -limit : x;
    return x > limit ? limit : x;
}

// 2 to the power of n + f, where `rounded` is n + ROUNDER and f is within a half.
MATH Real power_of_two(Real rounded, Real f) {
    Real tail = 0.00961808302f + f * (0.00133908633f + f * 0.000154531634f);
    Real mantissa = 1.0f + f * (0.693147182f + f * (0.240226507f + f * (0.0555035695f + f * tail)));
#if defined(__AVX512F__) && LANES == 16
    return __builtin_ia32_scalefps512_mask(mantissa, rounded - ROUNDER, mantissa, -1, 4);  // 4 rounds as usual
#else
    // In two factors, so that subnormal results and infinity come out right.
    Whole n = BITS_OF(rounded) - as_int(ROUNDER), first = n >> 1;
    return mantissa * AS_REAL((first + 127) << 23) * AS_REAL((n - first + 127) << 23);
#endif
}

MATH Real exp2(Real x) {
    x = within(x, 160.0f);
    Real rounded = x + ROUNDER;
    return power_of_two(rounded, x - (rounded - ROUNDER));
}

MATH Real exp(Real x) {
    x = within(x, 110.0f);
    Real rounded = x * 1.44269504f + ROUNDER, n = rounded - ROUNDER;
    // ln 2 in two parts. The first is short, so its product with n is exact.
    return power_of_two(rounded, (x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f) * 1.44269504f);
}

// The logarithm of a positive normal number, less `scale`.
MATH Real scaled_log2(Real x, int scale) {
    // The mantissa is taken from 0.707 to 1.414, so that a logarithm near 0 keeps its precision.
    Whole shifted = BITS_OF(x) - (0x3f3504f3 + (scale << 23));
    Real f = AS_REAL((shifted & 0x7fffff) + 0x3f3504f3) - 1.0f, square = f * f;
    // In pairs, which wait less for each other than Horner's steps do.
    Real tail = 0.287903249f + f * -0.239169881f + square * (0.216078222f + f * -0.205861881f + square * 0.123109683f);
    Real rest = 0.480910748f + f * -0.360693276f + square * tail;
    return TO_REAL(shifted >> 23) + f * (1.44269502f + f * (-0.721347451f + f * rest));
}

MATH Real log2(Real x) {
    Real result = scaled_log2(x < FLT_MIN ? x * 0x1p24f : x, 0) - (x < FLT_MIN ? (Real)24.0f : (Real)0.0f);
    Real special = x == 0.0f ? -INFINITY : x > 0.0f ? x : NAN;
    return (x > 0.0f) & (x < INFINITY) ? result : special;
}

MATH Real log(Real x) { return log2(x) * M_LN2_F; }

// These two take only numbers above 0 and at most 1.
#define HAS_FRACTION_MATH

MATH Real log2_of_fraction(Real x) { return scaled_log2(x * 0x1p24f, 24); }

MATH Real cos_of_turn(Real turn) {
    Real t = fabs(turn - 0.5f) - 0.25f, s = t * t;
    return t * (6.28318548f + s * (-41.3416824f + s * (81.602478f + s * (-76.5811691f + s * 39.7598267f))));
}

// Its error grows with the angle, by 1e-7 a radian. The kernels stay within one turn.
MATH Real cos(Real x) {
    Real turns = x * 0.159154943f;
    return cos_of_turn(fabs(turns - (turns + ROUNDER - ROUNDER)));
}
