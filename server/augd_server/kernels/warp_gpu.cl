// The GPU warp. Neighbouring work-items are neighbours in X, so writes coalesce. Each walks TILE_Y voxels
// down Y, which shares the spline's set-up between them without local memory or barriers.

// One channel of one layer, down a tile's column.
typedef struct { Source source; Layer layer; Plane target; Tile tile; const Position *positions; } Column;

INLINE void sample_column(Column column, int method) {
#pragma unroll 1
    for (int y = column.tile.y; y < column.tile.y_stop; y++) {
        Position p = within_layer(column.layer, column.positions[y - column.tile.y]);
        store_in_plane(column.target, y, column.tile.x, sample(column.source, method, column.target.dtype, p));
    }
}

// With the dtype and the border restated, a voxel's loads have no branches between them, and are all in flight at once.
INLINE void sample_usual(Column column, int method, int dtype, int itemsize) {
    column.source.array = known_as(column.source.array, dtype, itemsize);
    column.target.dtype = dtype;
    column.target.itemsize = itemsize;
    if (column.source.border != CONSTANT) sample_column(column, method);
    else {
        column.source.border = CONSTANT;
        sample_column(column, method);
    }
}

INLINE void sample_channel(Column column) {
    int method = column.layer.method, dtype = column.source.array.dtype, itemsize = column.source.array.itemsize;
    int usual = dtype == column.target.dtype ? dtype : -1;
    if (method == LINEAR && usual == FLOAT32) sample_usual(column, LINEAR, FLOAT32, 4);
    else if (method == LINEAR && usual == UINT16) sample_usual(column, LINEAR, UINT16, 2);
    else if (method == LINEAR && usual == UINT8) sample_usual(column, LINEAR, UINT8, 1);
    else if (method == COPY && itemsize == 1) sample_usual(column, COPY, UINT8, 1);
    else if (method == VOTE && itemsize == 1) sample_usual(column, VOTE, dtype, 1);
    else sample_column(column, method);
}

WARP_KERNEL {
    Memory memory = MEMORY;
    __global const Warp *record = RECORD(Warp);
    Warp warp = *record;
    Array grid = layers_of(record)->target;
    Tile tile;
    if (!find_tile(UNIT, grid, 1, &tile)) return;

    Position column[TILE_Y];
    int rows = tile.y_stop - tile.y;
#ifdef CHAINED
    map_column(memory, warp.chain, tile.z, tile.y, tile.x, column, rows);
#else
    for (int row = 0; row < rows; row++) column[row] = map_affine(warp.matrix, tile.z, tile.y + row, tile.x);
    if (has_spline(warp)) {
        Line line = line_along(memory, warp.spline, 1, tile.z, tile.x);
        for (int row = 0; row < rows; row++)
            column[row] = displaced(column[row], field_on_line(&line, warp.spline, 1, tile.y + row));
    }
#endif

    for (int number = 0; number < warp.layers; number++) {
        Layer layer = layers_of(record)[number];
        for (int channel = 0; channel < layer.source.channels; channel++) {
            Column part = {source_of(memory, layer, channel, warp.border), layer,
                           plane_of(memory, layer.target, channel, tile.z), tile, column};
            sample_channel(part);
        }
    }
}
