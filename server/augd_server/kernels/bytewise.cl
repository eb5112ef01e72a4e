// The CPU's pointwise work that needs no floats: looking 8-bit voxels up in a table, and reordering channels.

#if LANES > 1

// Plain loads are faster than a vector's gather.
#define LOOK_UP(type, from_step, to_step)                                          \
    _Pragma("clang loop vectorize(disable) unroll_count(8)") for (size_t at = 0; at < count; at++) \
        ((__global type *)target)[at * to_step] = table[source[at * from_step]]
#define LOOK_UP_IN_STEPS(type) \
    if (from_step == 1 && to_step == 1) LOOK_UP(type, 1, 1); else LOOK_UP(type, from_step, to_step)

#if defined(BUILT_IN) && defined(__AVX512VBMI__)

#define PERMUTES_BYTES true
typedef char bytes64 __attribute__((vector_size(64)));

// The table lies in four registers. Every `step`-th byte is looked up, and no other is read or written.
INLINE void permute_bytes(const uint *table, __global const uchar *source, __global uchar *target, int step, size_t count) {
    union { bytes64 quarter[4]; uchar all[256]; } narrow;
    for (int at = 0; at < 256; at++) narrow.all[at] = table[at];
    ulong each = step == 1 ? ~0UL : step == 2 ? 0x5555555555555555UL : step == 3 ? 0x9249249249249249UL : 0x1111111111111111UL;
    size_t length = (count - 1) * step + 1;
    for (size_t at = 0, first = 0; at < length; at += 64, first = step == 3 ? (first ? first - 1 : 2) : 0) {
        ulong wanted = each << first & (length - at < 64 ? (1UL << (length - at)) - 1 : ~0UL);
        bytes64 index = __builtin_ia32_loaddquqi512_mask((const bytes64 *)(size_t)(source + at), narrow.quarter[0], wanted);
        bytes64 low = __builtin_ia32_vpermi2varqi512(narrow.quarter[0], index, narrow.quarter[1]);
        bytes64 high = __builtin_ia32_vpermi2varqi512(narrow.quarter[2], index, narrow.quarter[3]);
        __builtin_ia32_storedquqi512_mask((bytes64 *)(size_t)(target + at), index < 0 ? high : low, wanted);
    }
}

#else
#define PERMUTES_BYTES false
#define permute_bytes(table, source, target, step, count) (void)0
#endif

// The steps count elements.
INLINE void look_up(const uint *table, __global const uchar *source, size_t from_step, __global uchar *target, size_t to_step,
                    int itemsize, size_t count) {
    if (itemsize == 4) { LOOK_UP_IN_STEPS(uint); }
    else if (itemsize == 2) { LOOK_UP_IN_STEPS(ushort); }
    else if (PERMUTES_BYTES && from_step == to_step) permute_bytes(table, source, target, to_step, count);
    else { LOOK_UP_IN_STEPS(uchar); }
}

// With the type and the number of channels restated, the compiler makes shuffles of these loops.
#define EACH_ELEMENT(channels)                                                                  \
    _Pragma("clang loop vectorize(assume_safety)") for (size_t at = 0; at < count; at++) \
        UNROLLED for (int c = 0; c < channels; c++)
#define REORDER(type, channels)                                                                                      \
    if (separates) EACH_ELEMENT(channels) ((__global type *)apart)[c * step + at] = ((__global type *)mixed)[at * channels + c]; \
    else EACH_ELEMENT(channels) ((__global type *)mixed)[at * channels + c] = ((__global type *)apart)[c * step + at]
#define REORDER_CHANNELS(type) \
    if (channels == 2) { REORDER(type, 2); } else if (channels == 3) { REORDER(type, 3); } else { REORDER(type, 4); }

// `count` voxels from `first` on, between two arrays in one row, of which one is interleaved.
static __attribute__((noinline)) void reorder(Memory memory, __global const Pointwise *record, size_t first, size_t count) {
    bool separates = record->source.interleaved;
    Array planes = separates ? record->target : record->source, pixels = separates ? record->source : record->target;
    size_t channels = record->together, step = planes.channel_step;
    __global uchar *apart = channel_start(memory, planes, 0) + first * planes.itemsize;
    __global uchar *mixed = channel_start(memory, pixels, 0) + first * channels * planes.itemsize;
    if (planes.itemsize == 1) { REORDER_CHANNELS(uchar) }
    else if (planes.itemsize == 2) { REORDER_CHANNELS(ushort) }
    else { REORDER_CHANNELS(uint) }
}

#endif
