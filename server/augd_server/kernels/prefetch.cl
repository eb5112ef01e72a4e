// A tile's rows are too short and too far apart for a processor's own prefetcher.

#define ROWS_AHEAD 4

// A prefetch cannot fault, wherever it points.
INLINE void fetch_row(__global const uchar *base, Array array, long first, int count) {
#ifdef NATIVE_CLANG
    size_t start = (size_t)base + first * array.itemsize;
    for (int at = 0; at < count * array.itemsize; at += 64) __builtin_prefetch((const void *)(start + at), 0, 2);
#endif
}
