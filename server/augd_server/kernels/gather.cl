// Copies that reorder an array.

// Any strided view of a shared array that is kept on the device.
KERNEL(gather) {
    Memory memory = MEMORY;
    Gather stage = *RECORD(Gather);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global uchar *target = channel_start(memory, stage.target, tile.channel);
    int itemsize = stage.target.itemsize;
    long plane = stage.first + tile.channel * stage.steps[0] + tile.z * stage.steps[1];
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x; x < tile.x_stop; x++) {
            __global const uchar *source = exchange + (plane + y * stage.steps[2] + x * stage.steps[3]) * itemsize;
            store_bits(target, itemsize, index_of(stage.target, tile.z, y, x), 1, load_bits(source, itemsize, 0, 1));
        }
}

// Exchanges Y and X.
KERNEL(transpose) {
    Memory memory = MEMORY;
    Transpose stage = *RECORD(Transpose);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    for (int x = tile.x; x < tile.x_stop; x += LANES) {
        intN column = clamp_index(LANE_INDEX + x, stage.target.x - 1) * stage.source.row_step + tile.z * stage.source.plane_step;
        for (int y = tile.y; y < tile.y_stop; y++) store_in_plane(target, y, x, gather_bits(source, stage.source.itemsize, column + y));
    }
}
