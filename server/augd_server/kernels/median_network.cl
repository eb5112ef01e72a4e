// The CPU median of the usual windows, by the comparisons that networks.py writes.

#if LANES > 1

#define WIDEST 7
#define DEEPEST 25  // keys in a column
#define KEY_ROW (TILE_X + 48)

// A key has the `size` of its voxel if that is a whole number, and counts from the dtype's least. A float's has four bytes.
#if defined(BUILT_IN) && defined(__AVX512BW__)
typedef int16 Keys;
#else
typedef int8 Keys;
#endif
typedef union { Keys aligned; int wide[KEY_ROW]; ushort shorts[2 * KEY_ROW]; uchar bytes[4 * KEY_ROW]; } KeyRow;
typedef struct __attribute__((packed)) { Keys keys; } run_of_keys;
typedef struct __attribute__((packed)) { int4 keys; } short_run_of_keys;

#define KEYS_AT(row, at) ((run_of_keys *)((row)->bytes + (at) * size))->keys

#ifdef BUILT_IN
typedef ushort Shorts __attribute__((ext_vector_type(sizeof(Keys) / 2)));
typedef uchar Bytes __attribute__((ext_vector_type(sizeof(Keys))));
#define IN_LANES(Lanes, choose, a, b) __builtin_astype(choose(__builtin_astype(a, Lanes), __builtin_astype(b, Lanes)), Keys)
#define OF_SHORTS(choose, a, b) IN_LANES(Shorts, choose, a, b)
#define OF_BYTES(choose, a, b) IN_LANES(Bytes, choose, a, b)
#else  // OpenCL has no vectors of more than 16 lanes
#define OF_SHORTS(choose, a, b) as_int8(choose(as_ushort16(a), as_ushort16(b)))
#define OF_HALF(choose, a, b) as_int4(choose(as_uchar16(a), as_uchar16(b)))
#define OF_BYTES(choose, a, b) (int8)(OF_HALF(choose, a.lo, b.lo), OF_HALF(choose, a.hi, b.hi))
#endif

INLINE Keys lower(Keys a, Keys b, int size) { return size == 1 ? OF_BYTES(min, a, b) : size == 2 ? OF_SHORTS(min, a, b) : min(a, b); }
INLINE Keys higher(Keys a, Keys b, int size) { return size == 1 ? OF_BYTES(max, a, b) : size == 2 ? OF_SHORTS(max, a, b) : max(a, b); }

INLINE bool has_network(__global const int *window) {
    bool is_listed = false;
#define IS_WINDOW(depth, width) is_listed |= window[0] * window[1] == depth && window[1] == width && window[2] == width;
    EACH_WINDOW(IS_WINDOW)
    return is_listed;
}

#define LOWER(a, b) lower(a, b, size)
#define HIGHER(a, b) higher(a, b, size)
#define VOXEL(row) KEYS_AT(rows[row], at)
#define RANKED(column, rank) KEYS_AT(columns + rank, at + column * apart)
#define PUT(number, keys) KEYS_AT(results + number, at) = keys

// The medians of `count` windows. `rows` has a row of keys for each of a column's voxels.
INLINE void rank_windows(KeyRow **rows, int voxels, int size, int apart, int count, KeyRow *medians) {
    KeyRow columns[DEEPEST];
    int step = sizeof(Keys) / size;
#define RANK(depth, width)                                         \
    if (voxels == depth) {                                         \
        KeyRow *results = columns;                                 \
        for (int at = 0; at < count + (width - 1) * apart; at += step) { SORT_##depth } \
        results = medians;                                         \
        for (int at = 0; at < count; at += step) { SELECT_##depth } \
    }
    EACH_WINDOW(RANK)
}

// Turns whole numbers into keys, and back. The last run overlaps the one before.
#define FLIP_RUNS(Run, to_space, to, from_space, from)                                                   \
    for (int next = 0, at; at = lesser(next, bytes - (int)sizeof(Run)), next < bytes; next += sizeof(Run)) \
        ((to_space Run *)(to + at))->keys = ((from_space const Run *)(from + at))->keys ^ signs;
#define FLIP_SIGNS(dtype, to_space, to, from_space, from)                                                \
    {                                                                                                    \
        int bytes = count * size, signs = dtype == INT8 ? 0x80808080 : dtype == INT16 ? 0x80008000 : 0;  \
        if (bytes >= (int)sizeof(Keys)) FLIP_RUNS(run_of_keys, to_space, to, from_space, from)           \
        else FLIP_RUNS(short_run_of_keys, to_space, to, from_space, from)                                \
    }

// Reads `count` voxels into a row of keys, from its place `start` on.
INLINE void read_keys(__global const uchar *base, Array array, int size, int first, int count, KeyRow *row, int start) {
    __global const uchar *voxels = base + (size_t)first * array.itemsize;
    if (size < 4 && count * size >= 16) FLIP_SIGNS(array.dtype, __private, row->bytes + start * size, __global, voxels)
    else if (size == 4 && count >= LANES)
        for (int next = 0, at; at = lesser(next, count - LANES), next < count; next += LANES)
            RUN(row->wide + start + at) = REINTERPRET(key_of(load_values(voxels, array, at, LANES)), float);
    else for (int at = 0; at < count; at++) {
        floatN value = load_values(voxels, array, at, 1);
        if (size == 4) row->wide[start + at] = first_lane(key_of(value));
        else if (size == 2) row->shorts[start + at] = (int)value.s0 - least_of(array.dtype);
        else row->bytes[start + at] = (int)value.s0 - least_of(array.dtype);
    }
}

// Whole numbers go straight back into their own dtype.
INLINE void write_keys(Plane target, Array source, int size, int y, int x, int count, KeyRow *row) {
    if (size < 4 && target.dtype == source.dtype && count * size >= 16) {
        fetch_target(target, y, x, count);
        __global uchar *voxels = target.base + (size_t)(target.first + y * target.row_step + x) * size;
        FLIP_SIGNS(source.dtype, __global, voxels, __private, row->bytes)
        return;
    }
    floatN values[VECTORS];
    for (int v = 0; v * LANES < count; v++) {
        intN keys = size == 1 ? CONVERT(((uchar8 *)row)[v], int) : size == 2 ? CONVERT(((ushort8 *)row)[v], int) : ((int8 *)row)[v];
        values[v] = size < 4 ? to_float(keys + least_of(source.dtype)) : REINTERPRET(ordered(keys), float);
    }
    write_stretch(target, y, x, count, values);
}

INLINE void network_tile(__global const uchar *source, Array array, int size, int planes, int width, int apart, Tile tile,
                         Plane target) {
    // Source row y is at y % 8. No reflection leads outside the rows that are held, nor outside the columns.
    KeyRow ring[DEEPEST / 5][WIDEST + 1], medians, *rows[DEEPEST];
    int reach = width / 2, reach_x = reach * apart, count = tile.x_stop - tile.x, unread = tile.y - lesser(tile.y, reach);
    int left = tile.x - lesser(tile.x, reach_x), right = lesser(tile.x_stop + reach_x, array.x), shift = reach_x - tile.x;
    Ends ends;
    find_ends(tile, array.x, reach_x, apart, -shift, &ends);
    for (int y = tile.y; y < tile.y_stop; y++) {
        // A row is read a turn early, since a load that spans two stores just made must wait for them.
        for (; unread <= y + reach + 1 && unread < array.y; unread++)
            for (int plane = 0; plane < planes; plane++) {
                KeyRow *row = ring[plane] + (unread & WIDEST);
                int first = index_of(array, reflected(tile.z - planes / 2 + plane, array.z), unread, left);
                if (plane == planes - 1) fetch_later(source, array, first, right - left);
                if (size == 4 && array.dtype == FLOAT32) read_keys(source, known_as(array, FLOAT32, 4), size, first, right - left, row, left + shift);
                else read_keys(source, array, size, first, right - left, row, left + shift);
                for (int end = 0; end < ends.count; end++) {
                    if (size == 1) row->bytes[ends.at[end]] = row->bytes[ends.from[end]];
                    else if (size == 2) row->shorts[ends.at[end]] = row->shorts[ends.from[end]];
                    else row->wide[ends.at[end]] = row->wide[ends.from[end]];
                }
            }
        for (int down = 0; down < width; down++)
            for (int plane = 0; plane < planes; plane++)
                rows[plane * width + down] = ring[plane] + (reflected(y - reach + down, array.y) & WIDEST);
        rank_windows(rows, planes * width, size, apart, count, &medians);
        write_keys(target, array, size, y, tile.x, count, &medians);
    }
}

#endif
