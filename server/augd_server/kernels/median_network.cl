// The CPU median of the usual windows, by the comparisons that networks.py writes.

#if LANES > 1

#define WIDEST 7
#define DEEPEST 25  // keys in a column
#define KEY_ROW (TILE_X / LANES + 5)  // vectors

// A vector holds 8 keys of floats, or 16 `narrow` ones, which are whole numbers counted from their dtype's least.
typedef int8 Keys;
typedef union { Keys vectors[KEY_ROW]; int wide[KEY_ROW * 8]; ushort narrow[KEY_ROW * 16]; } KeyRow;
typedef struct __attribute__((packed)) { Keys keys; } run_of_keys;
typedef struct __attribute__((packed)) { uchar16 lanes; } run_of_bytes;

#define KEYS_AT(row, at) ((run_of_keys *)(narrow ? (void *)((row)->narrow + (at)) : (void *)((row)->wide + (at))))->keys
#define NARROW(keys) as_ushort16(keys)
#ifdef NATIVE_CLANG
#define CONVERT_16(value, type) __builtin_convertvector(value, type##16)
#else
#define CONVERT_16(value, type) convert_##type##16(value)
#endif

INLINE Keys lower(Keys a, Keys b, bool narrow) { return narrow ? as_int8(min(NARROW(a), NARROW(b))) : min(a, b); }
INLINE Keys higher(Keys a, Keys b, bool narrow) { return narrow ? as_int8(max(NARROW(a), NARROW(b))) : max(a, b); }

INLINE bool has_network(__global const int *size) {
    bool is_listed = false;
#define IS_WINDOW(depth, width) is_listed |= size[0] * size[1] == depth && size[1] == width && size[2] == width;
    EACH_WINDOW(IS_WINDOW)
    return is_listed;
}

#define LOWER(a, b) lower(a, b, narrow)
#define HIGHER(a, b) higher(a, b, narrow)
#define VOXEL(row) KEYS_AT(rows[row], at)
#define RANKED(column, rank) KEYS_AT(columns + rank, at + column * apart)
#define PUT(number, keys) KEYS_AT(results + number, at) = keys

// The medians of `count` windows. `rows` has a row of keys for each of a column's voxels.
INLINE void rank_windows(KeyRow **rows, int voxels, bool narrow, int apart, int count, KeyRow *medians) {
    KeyRow columns[DEEPEST];
    int step = narrow ? 16 : 8;
#define RANK(depth, width)                                         \
    if (voxels == depth) {                                         \
        KeyRow *results = columns;                                 \
        for (int at = 0; at < count + (width - 1) * apart; at += step) { SORT_##depth } \
        results = medians;                                         \
        for (int at = 0; at < count; at += step) { SELECT_##depth } \
    }
    EACH_WINDOW(RANK)
}

INLINE ushort sign_of(int dtype) { return dtype == INT8 ? 0x80 : dtype == INT16 ? 0x8000 : 0; }

// Reads `count` voxels into a row of keys, from its place `start` on.
INLINE void read_keys(__global const uchar *base, Array array, bool narrow, int first, int count, KeyRow *row, int start) {
    int step = narrow ? 16 : 8;
    if (count < step)
        for (int at = 0; at < count; at++) {
            intN bits = REINTERPRET(load_bits(base, array.itemsize, first + at, 1).low, int);
            if (narrow) row->narrow[start + at] = first_lane(bits) ^ sign_of(array.dtype);
            else row->wide[start + at] = first_lane(key_of(decode(REINTERPRET(bits, uint), array.dtype)));
        }
    else for (int next = 0; next < count; next += step) {
        int at = lesser(next, count - step);
        __global const uchar *voxels = base + (size_t)(first + at) * array.itemsize;
        if (!narrow) KEYS_AT(row, start + at) = key_of(load_values(voxels, array, 0, LANES));
        else {
            ushort16 bits = array.itemsize == 1 ? CONVERT_16(((__global const run_of_bytes *)voxels)->lanes, ushort)
                                                : NARROW(((__global const run_of_keys *)voxels)->keys);
            KEYS_AT(row, start + at) = as_int8(bits ^ sign_of(array.dtype));
        }
    }
}

// Narrow keys go straight back into their own dtype.
INLINE void write_keys(Plane target, Array source, bool narrow, int y, int x, int count, KeyRow *row) {
    ushort sign = sign_of(source.dtype);
    if (narrow && target.dtype == source.dtype && count >= 16) {
        fetch_target(target, y, x, count);
        for (int next = 0; next < count; next += 16) {
            int at = lesser(next, count - 16);
            __global uchar *voxels = target.base + (size_t)(target.first + y * target.row_step + x + at) * source.itemsize;
            ushort16 bits = NARROW(KEYS_AT(row, at)) ^ sign;
            if (source.itemsize == 1) ((__global run_of_bytes *)voxels)->lanes = CONVERT_16(bits, uchar);
            else ((__global run_of_keys *)voxels)->keys = as_int8(bits);
        }
        return;
    }
    floatN values[VECTORS];
    for (int v = 0; v * LANES < count; v++)
        values[v] = narrow ? to_float(CONVERT(((ushort8 *)row)[v], int) - (int)sign) : REINTERPRET(ordered(row->vectors[v]), float);
    write_stretch(target, y, x, count, values);
}

INLINE void network_tile(__global const uchar *source, Array array, bool narrow, int planes, int width, int apart, Tile tile,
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
                WITH_DTYPE(array, read_keys(source, known_as(array, dtype, itemsize), narrow, first, right - left, row, left + shift))
                for (int end = 0; end < ends.count; end++) {
                    if (narrow) row->narrow[ends.at[end]] = row->narrow[ends.from[end]];
                    else row->wide[ends.at[end]] = row->wide[ends.from[end]];
                }
            }
        for (int down = 0; down < width; down++)
            for (int plane = 0; plane < planes; plane++)
                rows[plane * width + down] = ring[plane] + (reflected(y - reach + down, array.y) & WIDEST);
        rank_windows(rows, planes * width, narrow, apart, count, &medians);
        write_keys(target, array, narrow, y, tile.x, count, &medians);
    }
}

#endif
