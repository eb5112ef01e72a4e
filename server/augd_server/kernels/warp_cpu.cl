// The CPU warp. A work-item maps a block of its tile once, then samples every layer in it, a vector at a time.

#define PLANES_AHEAD 5.5f
#define FLAT_AHEAD 6.5f

// The spline across a tile, along each of the four rows of control points around `span`. A row of voxels is a blend of
// the four. Row n is kept at n % 4, so that moving on a span replaces one.
typedef struct { Position rows[4][VECTORS]; int span; } Sheet;

INLINE void enter_rows(Sheet *sheet, Memory memory, Spline spline, Tile tile, int span) {
    int known = span > sheet->span ? sheet->span + 4 - span : 0;
#pragma unroll 1
    for (int number = span + (known > 0 ? known : 0); number < span + 4; number++) {
        Line line = control_row(memory, spline, tile.z, number);
        for (int v = 0; tile.x + v * LANES < tile.x_stop; v++)
            sheet->rows[number & 3][v] = field_on_line(&line, spline, 2, lane_positions(tile.x + v * LANES));
    }
    sheet->span = span;
}

INLINE void map_row(Memory memory, Warp warp, Tile tile, int y, Sheet *sheet, Position *positions) {
    int count = tile.x_stop - tile.x;
    if (!has_spline(warp)) {
        for (int v = 0; v * LANES < count; v++)
            positions[v] = map_affine(warp.matrix, tile.z, y, lane_positions(tile.x + v * LANES));
        return;
    }
    float w[4];
    int span = weights_at(warp.spline, 1, y, w);
    if (span != sheet->span) enter_rows(sheet, memory, warp.spline, tile, span);
    const Position *a = sheet->rows[span & 3], *b = sheet->rows[(span + 1) & 3];
    const Position *c = sheet->rows[(span + 2) & 3], *d = sheet->rows[(span + 3) & 3];
    floatN x = lane_positions(tile.x);
    for (int v = 0; v * LANES < count; v++, x += LANES) {
#define BLENDED(axis) w[0] * a[v].axis + w[1] * b[v].axis + w[2] * c[v].axis + w[3] * d[v].axis
        Position field = {BLENDED(z), BLENDED(y), BLENDED(x)};
        positions[v] = displaced(map_affine(warp.matrix, tile.z, y, x), field);
    }
}

INLINE bool is_flat(const Block *block) {
    uintN depths = 0;
    for (int v = 0; v < block->vectors; v++) depths |= REINTERPRET(block->positions[v].z, uint);
    return !some(depths != 0u);
}

WARP_KERNEL {
    Memory memory = MEMORY;
    __global const Warp *record = RECORD(Warp);
    Array grid = layers_of(record)->target;
    Tile tile;
    if (!find_tile(UNIT, grid, 1, &tile)) return;

    Warp warp = warp_of_plane(memory, record, tile.z);
    uint ahead[3];
    for (int axis = 0; axis < 3; axis++) {
        float step = grid.z > 1 ? PLANES_AHEAD * warp.matrix[4 * axis] : FLAT_AHEAD * warp.matrix[4 * axis + 1];
        ahead[axis] = first_lane(truncated(tame(step)));
    }
#ifdef CHAINED
    Position columns[VECTORS][TILE_Y];
    bool by_columns = inverts(memory, warp.chain);
    for (int v = 0; by_columns && tile.x + v * LANES < tile.x_stop; v++)
        map_column(memory, warp.chain, tile.z, tile.y, tile.x + v * LANES, columns[v], tile.y_stop - tile.y);
#else
    Sheet sheet;
    sheet.span = -4;
#endif
    for (int y = tile.y; y < tile.y_stop;) {
        Block block;
        int vectors = 0;
        for (; y < tile.y_stop && vectors + VECTORS <= BLOCK; y++) {
#ifdef CHAINED
            if (!by_columns) map_along(memory, warp.chain, tile.z, y, tile.x, block.positions + vectors, vectors_in(tile.x_stop - tile.x));
            else for (int v = 0; tile.x + v * LANES < tile.x_stop; v++) block.positions[vectors + v] = columns[v][y - tile.y];
#else
            map_row(memory, warp, tile, y, &sheet, block.positions + vectors);
#endif
            for (int x = tile.x; x < tile.x_stop; x += LANES, vectors++) {
                block.y[vectors] = y;
                block.x[vectors] = x;
            }
        }
        block.z = tile.z;
        block.vectors = vectors;
        block.flat = grid.z == 1 && is_flat(&block);
        for (int number = 0; number < warp.layers; number++) {
            __global const Layer *layer = layers_of(record) + number;
            if (layer->source.interleaved) sample_pixels(memory, layer, warp.border, &block, ahead);
            else sample_layer(memory, layer, warp.border, &block, ahead);
        }
    }
}
