// Picks the elements of a row that lie close together from a few whole reads, which is several times as fast as a gather.

#if LANES > 1

#define MOST_PARTS 4

// The reads that cover some elements. If they lie too far apart it has no `parts`, and they are gathered.
typedef struct { int start, parts; ulong masks[MOST_PARTS]; } Window;

#if defined(BUILT_IN) && defined(__AVX512VBMI__)

typedef char Part __attribute__((vector_size(64)));

INLINE Window window_over(int first, int last, int length, int itemsize) {
    Window gathered = {0};
    if (last - first >= MOST_PARTS * 64 / itemsize) return gathered;
    int bytes = (last - first + 1) * itemsize;
    Window window = {first, (bytes + 63) / 64};
    for (int part = 0; part < MOST_PARTS; part++, bytes -= 64) window.masks[part] = bytes >= 64 ? ~0UL : bytes > 0 ? (1UL << bytes) - 1 : 0;
    return window;
}

// Each byte of a lane names a byte of the window.
INLINE intN in_window(const Window *window, intN index, int itemsize) {
    if (!window->parts) return index;
    return REINTERPRET(REINTERPRET(index - window->start, uint) * (0x01010101u * itemsize) + (0x03020100u & 0x01010101u * (itemsize - 1)), int);
}

INLINE Part part_of(__global const uchar *row, Array array, const Window *window, int part) {
    size_t start = (size_t)row + (size_t)window->start * array.itemsize + 64 * part;
    return __builtin_ia32_loaddquqi512_mask((const Part *)start, __builtin_astype((intN)0, Part), window->masks[part]);
}

INLINE floatN picked(__global const uchar *row, Array array, const Window *window, int parts, intN place) {
    if (!parts) return gather_values(row, array, place);
    Part index = __builtin_astype(place, Part), bytes;
#define OF_PARTS(first) __builtin_ia32_vpermi2varqi512(part_of(row, array, window, first), index, part_of(row, array, window, first + 1))
    if (parts == 1) bytes = __builtin_ia32_permvarqi512(part_of(row, array, window, 0), index);
    else if (parts == 2) bytes = OF_PARTS(0);
    else bytes = index < 0 ? OF_PARTS(2) : OF_PARTS(0);
    return decode(__builtin_astype(bytes, uintN) & (~0u >> (32 - 8 * array.itemsize)), array.dtype);
}

#else

INLINE Window window_over(int first, int last, int length, int itemsize) {
    int parts = (last - first) / LANES + 1;
    Window window = {0};
    if (parts <= MOST_PARTS && parts * LANES <= length) window.start = lesser(first, length - parts * LANES), window.parts = parts;
    return window;
}

INLINE intN in_window(const Window *window, intN index, int itemsize) { return index - window->start; }

INLINE floatN picked(__global const uchar *row, Array array, const Window *window, int parts, intN place) {
    if (!parts) return gather_values(row, array, place);
    floatN values = permuted(load_values(row, array, window->start, LANES), place);
    for (int part = 1; part < parts; part++)
        values = place < part * LANES ? values : permuted(load_values(row, array, window->start + part * LANES, LANES), place);
    return values;
}

#endif

#endif
