// The part of OpenCL C that the kernels use, for a compiler with no OpenCL library behind it.

#define BUILT_IN

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t;

#define VECTOR_OF(type, n) typedef type type##n __attribute__((ext_vector_type(n)));
#define VECTORS_OF(type) VECTOR_OF(type, 2) VECTOR_OF(type, 4) VECTOR_OF(type, 8) VECTOR_OF(type, 16)
VECTORS_OF(uchar) VECTORS_OF(ushort) VECTORS_OF(int) VECTORS_OF(uint) VECTORS_OF(long) VECTORS_OF(float)

#define as_int(value) __builtin_astype((value), int)
#define as_uint(value) __builtin_astype((value), uint)
#define as_float(value) __builtin_astype((value), float)
#define as_long2(value) __builtin_astype((value), long2)
#define as_uint4(value) __builtin_astype((value), uint4)
#define as_float4(value) __builtin_astype((value), float4)
#define as_int8(value) __builtin_astype((value), int8)
#define as_uint8(value) __builtin_astype((value), uint8)
#define as_float8(value) __builtin_astype((value), float8)
#define as_uchar8(value) __builtin_astype((value), uchar8)
#define as_uchar16(value) __builtin_astype((value), uchar16)
#define as_ushort8(value) __builtin_astype((value), ushort8)
#define as_ushort16(value) __builtin_astype((value), ushort16)
#define as_int16(value) __builtin_astype((value), int16)
#define as_uint16(value) __builtin_astype((value), uint16)
#define as_float16(value) __builtin_astype((value), float16)
#define convert_int2(value) __builtin_convertvector((value), int2)

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define M_LN2_F 0.693147181f
#define M_PI_F 3.14159265f

#define min __builtin_elementwise_min
#define max __builtin_elementwise_max
#define clamp(value, low, high) __builtin_elementwise_min(__builtin_elementwise_max(value, low), high)
#define fabs __builtin_elementwise_abs
#define sqrt __builtin_elementwise_sqrt
#define popcount __builtin_popcountl
#define fmin __builtin_fminf
#define fmax __builtin_fmaxf
#define atomic_add(counter, amount) __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED)

#define ANY_NEGATIVE(vector) (__builtin_reduce_or(vector) < 0)

// Hides where a vector came from. Otherwise clang merges a gather's steps into three times as many shuffles.
#ifdef __AVX2__
#define OPAQUE(vector) __asm__("" : "+v"(vector))
#endif

// A kernel is exported as a function that runs a range of its work-items on one record. See launch.c.
#define PASTE(first, second) first##second
#define PREFIXED(prefix, name) PASTE(prefix, name)
#define KERNEL_PARAMETERS                                                                              \
    __global uchar *exchange, __global uchar *arena, ulong scratch_start, ulong table_start, uint directory, \
    ulong first_unit, uint record_number
#define KERNEL(name)                                                                                   \
    INLINE void name##_item(KERNEL_PARAMETERS);                                                        \
    void PREFIXED(PREFIX, name)(KERNEL_PARAMETERS, uint units) {                                       \
        for (ulong unit = first_unit; unit < first_unit + units; unit++)                               \
            name##_item(exchange, arena, scratch_start, table_start, directory, unit, record_number);  \
    }                                                                                                  \
    INLINE void name##_item(KERNEL_PARAMETERS)
#define get_global_id(dimension) 0
#define get_group_id(dimension) record_number
