// AVX-512 reads and writes only the lanes whose bits are set, so a row's end is no slower than the rest.

#if defined(__AVX512BW__) && LANES > 1
#define MASKED static inline __attribute__((always_inline))
typedef char LaneChars __attribute__((ext_vector_type(16)));
typedef short LaneShorts __attribute__((ext_vector_type(LANES)));
typedef int LaneWords __attribute__((ext_vector_type(LANES)));
typedef uchar LaneUchars __attribute__((ext_vector_type(LANES)));
typedef ushort LaneUshorts __attribute__((ext_vector_type(LANES)));
typedef uint LaneUints __attribute__((ext_vector_type(LANES)));
#if LANES == 8
#define OF_WORDS(name, ending) __builtin_ia32_##name##256##ending
#define LOAD_SHORTS __builtin_ia32_loaddquhi128_mask
#else
#define OF_WORDS(name, ending) __builtin_ia32_##name##512##ending
#define LOAD_SHORTS __builtin_ia32_loaddquhi256_mask
#endif

MASKED LaneUints load_lanes(size_t start, int itemsize, uint lanes) {
    if (itemsize == 4) return __builtin_astype(OF_WORDS(loaddqusi, _mask)((const void *)start, (LaneWords)0, lanes), LaneUints);
    if (itemsize == 2) return __builtin_convertvector(__builtin_astype(LOAD_SHORTS((const void *)start, (LaneShorts)0, lanes), LaneUshorts), LaneUints);
    union { LaneChars all; LaneUchars first; } bytes = {__builtin_ia32_loaddquqi128_mask((const void *)start, (LaneChars)0, lanes)};
    return __builtin_convertvector(bytes.first, LaneUints);
}

MASKED void store_lanes(size_t start, int itemsize, uint lanes, LaneUints bits) {
    LaneWords words = __builtin_astype(bits, LaneWords);
    if (itemsize == 4) OF_WORDS(storedqusi, _mask)((void *)start, words, lanes);
    else if (itemsize == 2) OF_WORDS(pmovdw, mem_mask)((void *)start, words, lanes);
    else OF_WORDS(pmovdb, mem_mask)((void *)start, words, lanes);
}
#endif
