// A run of per-voxel operations in one pass.

// To `channels` channels, from that of `place` on.
INLINE void apply(Memory memory, __global const Operation *operation, const int *frame, Place place, int channels,
                  floatN (*values)[VECTORS], int vectors) {
    for (int c = 0; c < (operation->kind < 0 ? 1 : channels); c++, place.channel++) {
        int group = group_of(operation->groups, place.channel);
        int2 extent = IN_TABLE(int2, operation->rows)[group];
        if (extent.y < 0) continue;
        __global const float *row = IN_TABLE(float, (uint)extent.x);
#define CASE(number, name) \
    case number: operate_##name(memory, operation, group, frame, place, row, extent.y, values[c], vectors); break;
        switch (operation->kind) {
            EACH_OPERATION(CASE)
            default: recolor(-1 - operation->kind, row, values, vectors);
        }
    }
}

INLINE void apply_all(Memory memory, __global const Pointwise *record, const int *frame, Place place, int channels,
                      floatN (*values)[VECTORS], int vectors) {
    __global const Operation *operations = (__global const Operation *)(record + 1);
    for (int number = 0; number < record->operations; number++)
        apply(memory, operations + number, frame, place, channels, values, vectors);
}

#if LANES > 1

// For 8-bit voxels in one row, under operations that are alike everywhere. They are applied to each of the 256 values.
static __attribute__((noinline)) void tabulate(Memory memory, __global const Pointwise *record, Tile tile) {
    Pointwise stage = *record;
    size_t from_step = stage.source.interleaved ? stage.together : 1, to_step = stage.target.interleaved ? stage.together : 1;
    size_t count = tile.x_stop - tile.x;
    for (Place place = {tile.channel}; place.channel < tile.channel + stage.together; place.channel++) {
        floatN values[MOST_TOGETHER][VECTORS];
        uintN bits[VECTORS];
        int vectors = 256 / LANES;
        EACH_VECTOR values[0][v] = decode(REINTERPRET(LANE_INDEX + v * LANES, uint), stage.source.dtype);
        apply_all(memory, record, stage.frame, place, 1, values, vectors);
        EACH_VECTOR bits[v] = encode(values[0][v], stage.target.dtype).low;
        __global const uchar *source = channel_start(memory, stage.source, place.channel) + tile.x * from_step;
        __global uchar *target = channel_start(memory, stage.target, place.channel) + tile.x * to_step * stage.target.itemsize;
        look_up((const uint *)bits, source, from_step, target, to_step, stage.target.itemsize, count);
    }
}

#endif

// Units run in the order of memory, which a processor's prefetcher follows.
INLINE bool find_rows(uint unit, Pointwise stage, Tile *tile) {
    Array array = stage.target;
    uint across = (array.x - 1) / stage.span + 1, down = (array.y - 1) / stage.rows + 1;
    uint strip = unit / across, plane = strip / down;
    tile->channel = plane / array.z * stage.together;
    tile->z = plane % array.z;
    tile->y = strip % down * stage.rows;
    tile->y_stop = tile->y + lesser(stage.rows, array.y - tile->y);
    tile->x = unit % across * stage.span;
    tile->x_stop = tile->x + lesser(stage.span, array.x - tile->x);
    return plane / array.z < (uint)(array.channels / stage.together);
}

KERNEL(pointwise) {
    Memory memory = MEMORY;
    __global const Pointwise *record = RECORD(Pointwise);
    Pointwise stage = *record;
    Tile tile;
    if (!find_rows(UNIT, stage, &tile)) return;

#if LANES > 1
    if (stage.way == TABULATED || (stage.way == PERMUTED && PERMUTES_BYTES)) tabulate(memory, record, tile);
    else if (stage.way == REORDERED) reorder(memory, record, tile.x, tile.x_stop - tile.x);
    else
#endif
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x, count; x < tile.x_stop; x += count) {
            floatN values[MOST_TOGETHER][VECTORS];
            Place at = {tile.channel, tile.z, y, x};
            Place place = {tile.channel, stage.origin[0] + tile.z, stage.origin[1] + y, stage.origin[2] + x};
            if (LANES > 1 && stage.width) {
                place.y += x / stage.width, place.x -= x / stage.width * stage.width;
                place.left = stage.origin[2], place.width = stage.width;
            }
            count = LANES == 1 ? 1 : lesser(tile.x_stop - x, TILE_X);
            load_rows(memory, stage.source, at, stage.together, count, values);
            apply_all(memory, record, stage.frame, place, stage.together, values, vectors_in(count));
            store_rows(memory, stage.target, at, stage.together, count, values);
        }
#if LANES > 1
    // The tile is still in the nearest caches.
    for (int c = tile.channel; stage.parts.channels && c < tile.channel + stage.together; c++) {
        Part part = {channel_start(memory, stage.target, c), stage.target, index_of(stage.target, tile.z, tile.y, tile.x),
                     tile.y_stop - tile.y, stage.target.row_step, tile.x_stop - tile.x};
        ((__global Statistics *)channel_start(memory, stage.parts, c))[UNIT % (uint)stage.parts.y] = measured(part);
    }
#endif
}
