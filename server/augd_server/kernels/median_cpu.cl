// The CPU median, of a vector of windows at once.

// A box's first corner and size, and how far through it the reading has come.
typedef struct { __global const uchar *base; Array array; int z, y, x, height, width, down, across, row; } Window;

INLINE intN next_key(Window *w) {
    if (w->across == 0) w->row = index_of(w->array, reflected(w->z, w->array.z), reflected(w->y + w->down, w->array.y), 0);
    int x = w->x + w->across;
    if (++w->across == w->width) {
        w->across = 0;
        if (++w->down == w->height) w->down = 0, w->z++;
    }
    if (x >= 0 && x + LANES <= w->array.x) return key_of(load_values(w->base, w->array, w->row + x, LANES));
    return key_of(gather_values(w->base, w->array, w->row + tap_at(LANE_INDEX + x, w->array.x, REFLECT).index));
}

#define SMALL_WINDOW 49

// The greatest number with at most half of the keys below it. Only the bits in which they differ are searched.
INLINE intN median_by_bits(const intN *keys, int count) {
    uintN varying = 0;
    for (int k = 1; k < count; k++) varying |= REINTERPRET(keys[k] ^ keys[0], uint);
    uintN found = (REINTERPRET(keys[0], uint) & ~varying) | (varying & 0x80000000u);
    for (uint bit = 0x80000000u; bit; bit >>= 1) {
        if (!some((varying & bit) != 0u)) continue;
        intN trial = REINTERPRET(found ^ (varying & bit), int), below = 0;
        for (int k = 0; k < count; k++) below += keys[k] < trial;
        found = -below <= count / 2 ? REINTERPRET(trial, uint) : found;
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
    if (has_network(size)) {
        Plane plane = plane_of(memory, stage.target, tile.channel, tile.z);
        if (stage.source.dtype <= INT8) network_tile(source, stage.source, 1, size[0], size[2], stage.apart, tile, plane);
        else if (stage.source.dtype <= INT16) network_tile(source, stage.source, 2, size[0], size[2], stage.apart, tile, plane);
        else network_tile(source, stage.source, 4, size[0], size[2], stage.apart, tile, plane);
        return;
    }
    int count = size[0] * size[1] * size[2];
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x; x < tile.x_stop; x += LANES) {
            Window window = {source, stage.source, tile.z - size[0] / 2, y - size[1] / 2, x - size[2] / 2, size[1], size[2],
                             0, 0, 0};
            intN keys[LARGEST_WINDOW];
            for (int k = 0; k < count; k++) keys[k] = next_key(&window);
            intN middle = count <= SMALL_WINDOW ? median_by_dropping(keys, count) : median_by_bits(keys, count);
            store_values(target, stage.target, index_of(stage.target, tile.z, y, x), tile.x_stop - x,
                         REINTERPRET(ordered(middle), float));
        }
}
