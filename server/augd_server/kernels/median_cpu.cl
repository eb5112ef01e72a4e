// The CPU median, of a vector of windows at once. A large window that has no network is searched by halving its range.

#define HELD_BYTES (1 << 16)  // the largest window, for one vector, takes 729 rows of 64
#define FEW 48  // keys, which it is quicker to compare

#define IS_LESS(a, b) ((a) < (b))
#define MINUS(a, b) ((a) - (b))
INLINE Keys less(Keys a, Keys b, int size) { return size == 1 ? OF_BYTES(IS_LESS, a, b) : size == 2 ? OF_SHORTS(IS_LESS, a, b) : a < b; }
INLINE Keys minus(Keys a, Keys b, int size) { return size == 1 ? OF_BYTES(MINUS, a, b) : size == 2 ? OF_SHORTS(MINUS, a, b) : a - b; }
INLINE Keys chosen(Keys mask, Keys a, Keys b) { return (a & mask) | (b & ~mask); }

INLINE bool differ(Keys a, Keys b) {
    union { Keys all; intN parts[sizeof(Keys) / sizeof(intN)]; } bits = {a ^ b};
    return some((bits.parts[0] | bits.parts[sizeof(Keys) / sizeof(intN) - 1]) != 0);
}

// Rows of keys, `pitch` bytes apart and in any order. Neighbours along X are `step` bytes apart.
typedef struct { int rows, pitch, width, step; } Held;

#define EACH_KEY(statement)                                                                \
    for (int row = 0; row < held.rows; row++)                                              \
        for (int k = 0; k < held.width; k++) {                                             \
            Keys key = ((const run_of_keys *)(first + row * held.pitch + k * held.step))->keys; \
            statement;                                                                     \
        }

// The search ends at the median, or at a number with just half of the keys below it. The median is the least of the others.
INLINE Keys median_by_halving(const uchar *first, Held held, int size) {
    int one = size == 1 ? 0x01010101 : size == 2 ? 0x00010001 : 1, halved = size == 1 ? 0x7f7f7f7f : size == 2 ? 0x7fff7fff : 0x7fffffff;
    Keys least = ((const run_of_keys *)first)->keys, most = least, rank = held.rows * held.width / 2 * one;
    EACH_KEY(least = lower(least, key, size); most = higher(most, key, size))
    Keys low = least, high = most;
    while (differ(low, high)) {
        Keys middle = minus(high, minus(high, low, size) >> 1 & halved, size), below = 0;
        EACH_KEY(below = minus(below, less(key, middle, size), size))
        Keys is_above = less(rank, below, size);
        low = chosen(is_above, low, middle);
        high = chosen(less(below, rank, size), high, minus(middle, is_above & one, size));
    }
    Keys median = most;
    EACH_KEY(median = lower(median, chosen(less(key, low, size), most, key), size))
    return median;
}

INLINE Keys median_of_held(const uchar *first, Held held, int size) {
    if (held.rows * held.width > FEW) return median_by_halving(first, held, size);
    Keys keys[FEW + 1];
    int count = 0;
    EACH_KEY(keys[count++] = key)
    keys[count] = size == 4 ? 0x7fffffff : -1;  // the greatest key, to make the count odd
    return median_by_dropping(keys, count | 1, size);
}

// `count` elements of a row from `x` on, which may lie beyond its ends.
INLINE void read_reflected(__global const uchar *source, Array array, int size, int apart, int row, int x, int count, uchar *keys) {
    int left = max(x, 0), right = lesser(x + count, array.x);
    read_keys(source, array, size, row + left, right - left, keys + (left - x) * size);
    for (int at = x < 0 ? x : right; at < x + count; at = at == -1 ? right : at + 1) {
        int voxel = (at + LARGEST_WINDOW * apart) / apart - LARGEST_WINDOW;
        read_keys(source, array, size, row + at + (reflected(voxel, array.x / apart) - voxel) * apart, 1, keys + (at - x) * size);
    }
}

INLINE void search_tile(__global const uchar *source, Array array, int size, __global const int *window, int apart, Tile tile,
                        Plane target) {
    Keys room[HELD_BYTES / sizeof(Keys)];
    KeyRow medians;
    int planes = window[0], height = window[1], margin = (window[2] - 1) * apart, each = sizeof(Keys) / size;
    int span = lesser(TILE_X, (HELD_BYTES / (planes * height) / size - margin) / each * each);
    Held held = {planes * height, (span + margin) * size, window[2], apart * size};
    for (int x = tile.x; x < tile.x_stop; x += span) {
        int count = lesser(span, tile.x_stop - x), unread = 0;
        for (int y = tile.y; y < tile.y_stop; y++) {
            for (; unread < y - tile.y + height; unread++)
                for (int plane = 0; plane < planes; plane++) {
                    int z = reflected(tile.z - planes / 2 + plane, array.z), row = index_of(array, z, reflected(tile.y - height / 2 + unread, array.y), 0);
                    read_reflected(source, array, size, apart, row, x - window[2] / 2 * apart, count + margin,
                                   (uchar *)room + (plane * height + unread % height) * held.pitch);
                }
            for (int at = 0; at < count; at += each) KEYS_AT(&medians, at) = median_of_held((uchar *)room + at * size, held, size);
            write_keys(target, array, size, y, x, count, &medians);
        }
    }
}

KERNEL(median) {
    Memory memory = MEMORY;
    Median stage = *RECORD(Median);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const int *window = IN_TABLE(int, stage.sizes) + 3 * group_of(stage.groups, tile.channel);
    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    Plane plane = plane_of(memory, stage.target, tile.channel, tile.z);
    if (has_network(window)) {
        if (stage.source.dtype <= INT8) network_tile(source, stage.source, 1, window[0], window[2], stage.apart, tile, plane);
        else if (stage.source.dtype <= INT16) network_tile(source, stage.source, 2, window[0], window[2], stage.apart, tile, plane);
        else network_tile(source, stage.source, 4, window[0], window[2], stage.apart, tile, plane);
    }
    // The keys are counted in lanes of their own size.
    else if (stage.source.dtype <= INT8 && window[0] * window[1] * window[2] < 256) search_tile(source, stage.source, 1, window, stage.apart, tile, plane);
    else if (stage.source.dtype <= INT16) search_tile(source, stage.source, 2, window, stage.apart, tile, plane);
    else search_tile(source, stage.source, 4, window, stage.apart, tile, plane);
}
