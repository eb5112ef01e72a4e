// Vectors of LANES neighbouring voxels along X: 1 in the GPU profile, 8 or 16 in the CPU profile.
// All other files are written against these types, so both profiles run the same arithmetic.
//
// A true comparison is 1 in a scalar and -1 in a vector: combine masks only with &, |, ! and ?:.
// Hot paths avoid built-ins such as floor, clamp and vload, which some drivers call instead of inlining.

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")

#if LANES == 1

typedef float floatN;
typedef int intN;
typedef uint uintN;

// An array that is indexed by a variable cannot stay in a GPU's registers.
#define UNROLLED_ON_GPU UNROLLED
#define LANE_INDEX 0
#define REVERSED(vector) (vector)
#define CONVERT(value, type) ((type)(value))
#define REINTERPRET(value, type) as_##type(value)
#define to_float(value) ((float)(value))
#define truncated(value) ((int)(value))
#define GATHER(type, base, index) ((uint)((__global const type *)(base))[index])
#define LOAD_RUN(type, base) ((uint)*(__global const type *)(base))
#define STORE_RUN(type, base, bits) (*(__global type *)(base) = (type)(bits))

INLINE bool every(intN mask) { return mask; }
INLINE bool some(intN mask) { return mask; }
INLINE int largest_lane(intN value) { return value; }
INLINE int first_lane(intN value) { return value; }

#else

#define UNROLLED_ON_GPU _Pragma("unroll 1")

#if LANES == 8
#define WIDE(name) name##8
#define LANE_INDEX ((int8)(0, 1, 2, 3, 4, 5, 6, 7))
#define REVERSED(vector) (vector).s76543210
#define EACH_LANE EIGHT_LANES
#else
#define WIDE(name) name##16
#define LANE_INDEX ((int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
#define REVERSED(vector) (vector).sfedcba9876543210
#define EACH_LANE(read, index) EIGHT_LANES(read, (index).lo), EIGHT_LANES(read, (index).hi)
#endif

typedef WIDE(float) floatN;
typedef WIDE(int) intN;
typedef WIDE(uint) uintN;

#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define NATIVE_CLANG
#define CONVERT(value, type) __builtin_convertvector(value, WIDE(type))
#else
#define CONVERT(value, type) WIDE(convert_##type)(value)
#endif
#define REINTERPRET(value, type) WIDE(as_##type)(value)
#define to_float(value) CONVERT(value, float)
#define truncated(value) CONVERT(value, int)

// Rows start at any element, so whole vectors are read and written through packed structs.
typedef struct __attribute__((packed)) { WIDE(uchar) lanes; } run_of_uchar;
typedef struct __attribute__((packed)) { WIDE(ushort) lanes; } run_of_ushort;
typedef struct __attribute__((packed)) { WIDE(uint) lanes; } run_of_uint;

#define EIGHT_LANES(read, index)                                                                 \
    read((uint)(index).s0), read((uint)(index).s1), read((uint)(index).s2), read((uint)(index).s3), \
    read((uint)(index).s4), read((uint)(index).s5), read((uint)(index).s6), read((uint)(index).s7)
#define GATHER(type, base, index) gather_##type((__global const type *)(base), index)
#define LOAD_RUN(type, base) CONVERT(((__global const run_of_##type *)(base))->lanes, uint)
#define STORE_RUN(type, base, bits) (((__global run_of_##type *)(base))->lanes = CONVERT(bits, type))

#define ELEMENT(at) (uint)base[at]
INLINE uintN gather_uchar(__global const uchar *base, intN index) { return (uintN)(EACH_LANE(ELEMENT, index)); }
INLINE uintN gather_ushort(__global const ushort *base, intN index) { return (uintN)(EACH_LANE(ELEMENT, index)); }
INLINE uintN gather_uint(__global const uint *base, intN index) { return (uintN)(EACH_LANE(ELEMENT, index)); }

INLINE bool some(intN mask) {
#ifdef ANY_NEGATIVE  // the built-in CPU device's
    return ANY_NEGATIVE(mask);
#elif LANES == 8
    long2 folded = as_long2(mask.lo | mask.hi);
    return (folded.x | folded.y) != 0;
#else
    long2 folded = as_long2(mask.lo.lo | mask.lo.hi | mask.hi.lo | mask.hi.hi);
    return (folded.x | folded.y) != 0;
#endif
}
INLINE bool every(intN mask) { return !some(!mask); }
INLINE int largest_lane(intN value) {
#if LANES == 8
    int8 eight = value;
#else
    int8 eight = value.lo > value.hi ? value.lo : value.hi;
#endif
    int4 four = eight.lo > eight.hi ? eight.lo : eight.hi;
    int2 two = four.lo > four.hi ? four.lo : four.hi;
    return two.x > two.y ? two.x : two.y;
}
INLINE int first_lane(intN value) { return value.s0; }

#endif

typedef union { uintN vector; uint lane[LANES]; } UintLanes;
typedef union { floatN vector; float lane[LANES]; } FloatLanes;
typedef struct { floatN z, y, x; } Position;

#if LANES > 1
INLINE floatN permuted(floatN values, intN lanes) {
#if defined(BUILT_IN) && defined(__AVX2__) && LANES == 8
    return __builtin_ia32_permvarsf256(values, lanes);
#elif defined(BUILT_IN) && defined(__AVX512F__)
    return __builtin_ia32_permvarsf512(values, lanes);
#else
    FloatLanes from = {values};
#define PICKED(lane_number) from.lane[(lane_number) % LANES]
    return (floatN)(EACH_LANE(PICKED, lanes));
#endif
}
#endif

INLINE int lesser(int a, int b) { return a < b ? a : b; }

INLINE intN clamp_index(intN index, int last) {
    index = index > 0 ? index : 0;
    return index < last ? index : last;
}

// NaN comes out as `low`.
INLINE floatN clamp_value(floatN value, float low, float high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

// For values within the range of int.
INLINE intN floor_index(floatN value) {
    intN whole = truncated(value);
    return to_float(whole) > value ? whole - 1 : whole;
}

INLINE intN is_finite(floatN value) { return (REINTERPRET(value, int) & 0x7fffffff) < 0x7f800000; }
INLINE floatN finite_or_zero(floatN value) { return is_finite(value) ? value : 0.0f; }

INLINE floatN lerp(floatN a, floatN b, floatN t) { return a + t * (b - a); }
INLINE floatN lane_positions(int first) { return to_float(LANE_INDEX + first); }
