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
    __global uchar *target = channel_start(memory, stage.target, tile.channel);
    int count = tile.x_stop - tile.x, vectors = VECTORS == 1 ? 1 : (count + LANES - 1) / LANES;
    for (int y = tile.y; y < tile.y_stop; y++) {
        floatN values[VECTORS];
        int first = index_of(stage.target, tile.z, y, tile.x);
        Place place = {tile.channel, stage.origin[0] + tile.z, stage.origin[1] + y, stage.origin[2] + tile.x};
        EACH_VECTOR values[v] = load_values(source, stage.source, first + v * LANES, count - v * LANES);
        for (int number = 0; number < stage.operations; number++)
            apply(memory, operations + number, stage.frame, place, values, vectors);
        EACH_VECTOR store_values(target, stage.target, first + v * LANES, count - v * LANES, values[v]);
    }
}

KERNEL(relabel) {
    Memory memory = MEMORY;
    Relabel stage = *RECORD(Relabel);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    __global uchar *target = channel_start(memory, stage.target, tile.channel);
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x; x < tile.x_stop; x += LANES) {
            int first = index_of(stage.target, tile.z, y, x), count = tile.x_stop - x;
            Bits id = load_bits(source, stage.source.itemsize, first, count), result = id;
            for (int number = 0; number < stage.pairs; number++) {
                uint4 pair = IN_TABLE(uint4, stage.table)[number];
                intN matches = (id.low == pair.s0) & (id.high == pair.s1);
                result.low = matches ? (uintN)pair.s2 : result.low;
                result.high = matches ? (uintN)pair.s3 : result.high;
            }
            store_bits(target, stage.target.itemsize, first, count, result);
        }
}
