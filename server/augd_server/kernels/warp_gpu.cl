// The GPU warp. Neighbouring work-items are neighbours in X, so writes coalesce. Each walks TILE_Y voxels
// down Y, which shares the spline's set-up between them without local memory or barriers.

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
            Source source = source_of(memory, layer, channel, warp.border);
            Plane target = plane_of(memory, layer.target, channel, tile.z);
            for (int row = 0; row < rows; row++) {
                Bits bits = sample(source, layer.method, layer.target.dtype, within_layer(layer, column[row]));
                store_in_plane(target, tile.y + row, tile.x, bits);
            }
        }
    }
}
