// A run of per-voxel operations in one pass, and the replacement of ids.

INLINE void apply(Memory memory, __global const Operation *operation, const int *frame, Place place,
                  floatN *values, int vectors) {
    int group = group_of(operation->groups, place.channel);
    int2 extent = IN_TABLE(int2, operation->rows)[group];
    if (extent.y < 0) return;
    __global const float *row = IN_TABLE(float, (uint)extent.x);
#define CASE(number, name) \
    case number: operate_##name(memory, operation, group, frame, place, row, extent.y, values, vectors); break;
    switch (operation->kind) { EACH_OPERATION(CASE) }
}

KERNEL(pointwise) {
    Memory memory = MEMORY;
    __global const Pointwise *record = RECORD(Pointwise);
    __global const Operation *operations = (__global const Operation *)(record + 1);
    Pointwise stage = *record;
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    int count = tile.x_stop - tile.x, vectors = vectors_in(count);
    for (int y = tile.y; y < tile.y_stop; y++) {
        floatN values[VECTORS];
        Place place = {tile.channel, stage.origin[0] + tile.z, stage.origin[1] + y, stage.origin[2] + tile.x};
        load_row(source, stage.source, index_of(stage.source, tile.z, y, tile.x), count, values);
        for (int number = 0; number < stage.operations; number++)
            apply(memory, operations + number, stage.frame, place, values, vectors);
        store_row(target, y, tile.x, count, values);
    }
#if LANES > 1
    if (!stage.parts.channels) return;
    // The tile is still in the nearest cache.
    Part part = {target.base, stage.target, target.first + index_of(stage.target, 0, tile.y, tile.x), tile.y_stop - tile.y,
                 stage.target.row_step, count};
    ((__global Statistics *)channel_start(memory, stage.parts, tile.channel))[UNIT % (uint)stage.parts.y] = measured(part);
#endif
}

KERNEL(relabel) {
    Memory memory = MEMORY;
    Relabel stage = *RECORD(Relabel);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x; x < tile.x_stop; x += LANES) {
            int first = index_of(stage.source, tile.z, y, x), count = tile.x_stop - x;
            Bits id = load_bits(source, stage.source.itemsize, first, count), result = id;
            int number = 0, stop = stage.pairs;
#if LANES == 1
            while (stop - number > 1) {
                int middle = (number + stop) / 2;
                uint4 pair = IN_TABLE(uint4, stage.table)[middle];
                if (pair.s1 < id.high || (pair.s1 == id.high && pair.s0 <= id.low)) number = middle;
                else stop = middle;
            }
#endif
            for (; number < stop; number++) {
                uint4 pair = IN_TABLE(uint4, stage.table)[number];
                intN matches = (id.low == pair.s0) & (id.high == pair.s1);
                result.low = matches ? (uintN)pair.s2 : result.low;
                result.high = matches ? (uintN)pair.s3 : result.high;
            }
            store_in_plane(target, y, x, result);
        }
}
