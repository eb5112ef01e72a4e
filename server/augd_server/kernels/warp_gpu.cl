// The GPU warp. Neighbouring work-items are neighbours in X, so writes coalesce. Each walks TILE_Y voxels
// down Y, which shares the spline's set-up between them without local memory or barriers. It does so for one
// share of the channels, which is all of them unless there are many. A tile's `channel` is its share.

// One channel of one layer, down a tile's column.
typedef struct { Source source; Layer layer; Plane target; Tile tile; const Position *positions; } Column;

INLINE void sample_column(Column column, int method) {
#pragma unroll 1
    for (int y = column.tile.y; y < column.tile.y_stop; y++) {
        // Field by field: NVIDIA's compiler copies a whole struct a byte at a time.
        const Position *at = column.positions + (y - column.tile.y);
        Position p = {at->z, at->y, at->x};
        p = within_layer(column.layer, p);
        store_in_plane(column.target, y, column.tile.x, sample(column.source, method, column.target.dtype, p));
    }
}

// With the dtype and the border restated, a voxel's loads have no branches between them, and are all in flight at once.
INLINE void sample_usual(Column column, int method, int dtype, int itemsize) {
    column.source.array = known_as(column.source.array, dtype, itemsize);
    if (method == COPY || method == VOTE) column.target.itemsize = itemsize;
    if (column.source.border != CONSTANT) sample_column(column, method);
    else {
        column.source.border = CONSTANT;
        sample_column(column, method);
    }
}

INLINE void sample_channel(Column column) {
    int method = column.layer.method, dtype = column.source.array.dtype, itemsize = column.source.array.itemsize;
    if (method == LINEAR && dtype == FLOAT32) sample_usual(column, LINEAR, FLOAT32, 4);
    else if (method == LINEAR && dtype == UINT16) sample_usual(column, LINEAR, UINT16, 2);
    else if (method == LINEAR && dtype == INT16) sample_usual(column, LINEAR, INT16, 2);
    else if (method == LINEAR && dtype == UINT8) sample_usual(column, LINEAR, UINT8, 1);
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
    __global const Layer *last = layers_of(record) + (warp.layers - 1);
    if (!find_tile(UNIT, grid, last->first_share + (last->source.channels - 1) / last->per_share + 1, &tile)) return;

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
        __global const Layer *listed = layers_of(record) + number;
        if (listed->first_share > tile.channel) break;
        int first = (tile.channel - listed->first_share) * listed->per_share;
        if (first >= listed->source.channels) continue;
        Layer layer = *listed;
        for (int channel = first; channel < lesser(first + layer.per_share, layer.source.channels); channel++) {
            Column part = {source_of(memory, layer, channel, warp.border), layer,
                           plane_of(memory, layer.target, channel, tile.z), tile, column};
            sample_channel(part);
        }
    }
}
