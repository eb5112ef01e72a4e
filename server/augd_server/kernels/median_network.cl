// The CPU median of the usual windows, by the comparisons that networks.py writes.

#if LANES > 1

#define WIDEST 7
#define DEEPEST 25  // keys in a column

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
                if (size == 4 && array.dtype == FLOAT32) read_keys(source, known_as(array, FLOAT32, 4), size, first, right - left, row->bytes + (left + shift) * size);
                else read_keys(source, array, size, first, right - left, row->bytes + (left + shift) * size);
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
