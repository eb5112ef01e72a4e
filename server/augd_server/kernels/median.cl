// The median of a box around each voxel, reflecting at the ends.

// Ints in the order of the floats, with NaN above infinity. Applied to its own result, it gives the bits back.
INLINE intN ordered(intN bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

INLINE intN key_of(floatN value) { return value != value ? 0x7fffffff : ordered(REINTERPRET(value, int)); }

INLINE int reflection(int index, int length) {
    if (index >= 0 && index < length) return index;
    int rest = (index < 0 ? -1 - index : index) % (2 * length);
    return rest < length ? rest : 2 * length - 1 - rest;
}

// A box's first corner and size, and how far through it the reading has come.
typedef struct { __global const uchar *base; Array array; int z, y, x, height, width, count, down, across, row; } Window;

INLINE intN next_key(Window *w) {
    if (w->across == 0) w->row = index_of(w->array, reflection(w->z, w->array.z), reflection(w->y + w->down, w->array.y), 0);
    int x = w->x + w->across;
    if (++w->across == w->width) {
        w->across = 0;
        if (++w->down == w->height) w->down = 0, w->z++;
    }
    if (x >= 0 && x + LANES <= w->array.x) return key_of(load_values(w->base, w->array, w->row + x, LANES));
    return key_of(gather_values(w->base, w->array, w->row + tap_at(LANE_INDEX + x, w->array.x, REFLECT).index));
}

// A CPU keeps a whole window. A GPU has little private memory, and reads a large one again for each bit.
#define SMALL_WINDOW 49
#define KEPT (LANES == 1 ? SMALL_WINDOW : 729)

// Of more than half of the keys, neither the least nor the greatest is the median. So both go, and the next key comes.
INLINE intN median_by_dropping(intN *keys, int count) {
    if (count % 2 == 0) keys[count++] = 0x7fffffff;  // which makes the median the upper of the middle two
    int first = 0;
    for (int last = count / 2 + 1; last < count; first += 2, last++) {
        intN least = keys[first], most = keys[first + 1], lower = least < most ? least : most;
        most = least < most ? most : least;
        least = lower;
        for (int k = first + 2; k <= last; k++) {
            intN key = keys[k], rest = key < least ? least : key;
            least = key < least ? key : least;
            keys[k] = rest < most ? rest : most;
            most = rest < most ? most : rest;
        }
    }
    return keys[first];
}

// The greatest number with at most half of the keys below it.
INLINE intN median_by_bits(const intN *keys, Window window) {
    uintN found = 0x80000000u;
    for (uint bit = 0x80000000u; bit; bit >>= 1) {
        intN trial = REINTERPRET(found ^ bit, int), below = 0;
        Window reading = window;
        for (int k = 0; k < window.count; k++) below += (LANES == 1 ? next_key(&reading) : keys[k]) < trial;
        found = (LANES == 1 ? below : -below) <= window.count / 2 ? found ^ bit : found;
    }
    return REINTERPRET(found, int);
}

KERNEL(median) {
    Memory memory = MEMORY;
    Median stage = *RECORD(Median);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const int *size = IN_TABLE(int, stage.sizes) + 3 * group_of(stage.groups, tile.channel);
    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    __global uchar *target = channel_start(memory, stage.target, tile.channel);
    int count = size[0] * size[1] * size[2];
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x; x < tile.x_stop; x += LANES) {
            Window window = {source, stage.source, tile.z - size[0] / 2, y - size[1] / 2, x - size[2] / 2, size[1], size[2],
                             count, 0, 0, 0};
            Window reading = window;
            intN keys[KEPT];
            if (count <= KEPT) for (int k = 0; k < count; k++) keys[k] = next_key(&reading);
            intN middle = count <= SMALL_WINDOW ? median_by_dropping(keys, count) : median_by_bits(keys, window);
            store_values(target, stage.target, index_of(stage.target, tile.z, y, x), tile.x_stop - x,
                         REINTERPRET(ordered(middle), float));
        }
}
