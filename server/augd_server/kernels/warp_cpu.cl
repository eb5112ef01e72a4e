// The CPU warp. A work-item maps a row of up to TILE_X voxels once, then samples every layer along it in
// vectors of eight. Vectors that lie wholly inside the source skip all border arithmetic.

#define VECTORS (TILE_X / LANES)
#define PLANES_AHEAD 4.5f
#define ROWS_AHEAD 6.5f

// One channel of one layer along a row of `count` voxels from the output's index `first`.
typedef struct {
    Source source;
    Layer layer;
    const Position *positions;
    __global uchar *target;
    int first, count, ahead;
} Row;

// A slanted walk defeats the processor's own prefetcher, so each vector asks for what a later row will read.
// That halves the time of a turned volume. A prefetch cannot fault, wherever it points.
INLINE void fetch_ahead(Row row, intN index) {
#ifdef NATIVE_CLANG
    uint4 at = as_uint4(index.even) + (uint)row.ahead;
#define FETCH(at) __builtin_prefetch((const void *)((size_t)row.source.base + (size_t)(at) * row.source.array.itemsize), 0, 2)
    FETCH(at.s0); FETCH(at.s1); FETCH(at.s2); FETCH(at.s3);
#endif
}

typedef struct __attribute__((packed)) { ushort both; } pair_of_uchar;
typedef struct __attribute__((packed)) { uint both; } pair_of_ushort;
typedef struct __attribute__((packed)) { float2 both; } pair_of_word;
typedef struct { uintN left, right; } Neighbours;

// A voxel and the next along X come in one load, which halves the gathers. For elements of up to four bytes.
INLINE Neighbours gather_neighbours(Source source, int offset, intN index) {
    int itemsize = source.array.itemsize;
    __global const uchar *start = source.base + (long)offset * itemsize;
    if (itemsize == 4) {
#define WORD_PAIR(at) ((__global const pair_of_word *)((__global const uint *)start + at))->both
        float16 pairs = (float16)(EACH_LANE(WORD_PAIR, index));
        Neighbours words = {as_uint8(pairs.even), as_uint8(pairs.odd)};
        return words;
    }
#define BYTE_PAIR(at) (uint)((__global const pair_of_uchar *)(start + at))->both
#define SHORT_PAIR(at) ((__global const pair_of_ushort *)((__global const ushort *)start + at))->both
    uintN pairs = itemsize == 1 ? (uintN)(EACH_LANE(BYTE_PAIR, index)) : (uintN)(EACH_LANE(SHORT_PAIR, index));
    uint width = 8 * itemsize;
    Neighbours narrow = {pairs & ((1u << width) - 1u), pairs >> width};
    return narrow;
}

// The voxel before a position on every axis, and how far past it the position is.
typedef struct { intN index; floatN z, y, x; } Cell;

// Fails unless the cell, and `margin` voxels around it, are inside the array in every lane.
INLINE bool find_cell(Array array, Position p, float margin, Cell *cell) {
    intN inside = (p.y >= margin) & (p.x >= margin) & (p.y < array.y - 1 - margin) & (p.x < array.x - 1 - margin);
    // A flat image has only plane 0, and no plane after it.
    inside &= array.z > 1 ? (p.z >= margin) & (p.z < array.z - 1 - margin) : p.z == 0.0f;
    if (!every(inside)) return false;
    intN z = truncated(p.z), y = truncated(p.y), x = truncated(p.x);
    Cell found = {flat_index(array, z, y, x), p.z - to_float(z), p.y - to_float(y), p.x - to_float(x)};
    *cell = found;
    return true;
}

INLINE floatN linear_in_row(Source source, int offset, Cell cell) {
    Neighbours pair = gather_neighbours(source, offset, cell.index);
    return lerp(decode(pair.left, source.array.dtype), decode(pair.right, source.array.dtype), cell.x);
}

INLINE floatN linear_in_cell(Source source, Cell cell) {
    int row = source.array.row_step, plane = source.array.plane_step;
    floatN value = lerp(linear_in_row(source, 0, cell), linear_in_row(source, row, cell), cell.y);
    if (!some(cell.z > 0.0f)) return value;
    return lerp(value, lerp(linear_in_row(source, plane, cell), linear_in_row(source, plane + row, cell), cell.y), cell.z);
}

INLINE floatN cubic_in_cell(Source source, Cell cell) {
    int dtype = source.array.dtype, planes = some(cell.z > 0.0f) ? 4 : 1;
    floatN along_z[4], along_y[4];
#pragma unroll 1
    for (int k = 0; k < planes; k++) {
#pragma unroll 1
        for (int j = 0; j < 4; j++) {
            int offset = index_of(source.array, planes == 1 ? 0 : k - 1, j - 1, 0);
            Neighbours a = gather_neighbours(source, offset - 1, cell.index), b = gather_neighbours(source, offset + 1, cell.index);
            floatN along_x[4] = {decode(a.left, dtype), decode(a.right, dtype), decode(b.left, dtype), decode(b.right, dtype)};
            along_y[j] = catmull_rom(along_x, cell.x);
        }
        along_z[k] = catmull_rom(along_y, cell.y);
    }
    return planes == 1 ? along_z[0] : catmull_rom(along_z, cell.z);
}

// Whether every corner of the cell has the same id, which is so everywhere but at an object's edge.
INLINE bool is_unanimous(Source source, Cell cell, Bits *id) {
    Neighbours pair = gather_neighbours(source, 0, cell.index);
    uintN differences = pair.left ^ pair.right;
    id->low = pair.left;
    for (int k = 1; k < (source.array.z > 1 ? 4 : 2); k++) {
        pair = gather_neighbours(source, index_of(source.array, k >> 1, k & 1, 0), cell.index);
        differences |= (pair.left ^ id->low) | (pair.right ^ id->low);
    }
    return !some(differences != 0u);
}

// Each of the two functions below stores the vectors that it can, and returns a bit for each that it cannot.

INLINE uint interpolate_interior(Row row, int method) {
    float margin = method == CUBIC;
    uint left = 0;
    for (int v = 0; v * LANES < row.count; v++) {
        Position p = within_layer(row.layer, row.positions[v]);
        Cell cell;
        Bits bits = {row.source.fill_bits.x, 0};
        floatN value = row.source.fill;
        bool done = find_cell(row.source.array, p, margin, &cell);
        if (done) {
            fetch_ahead(row, cell.index);
            if (method == LINEAR) value = linear_in_cell(row.source, cell);
            else if (method == CUBIC) value = cubic_in_cell(row.source, cell);
            // The general path deals with infinity, and does not read a NaN that has no weight.
            done = method == VOTE ? is_unanimous(row.source, cell, &bits) : every(is_finite(value));
        } else done = all_fill(row.source, p, 1.0f + margin);
        if (method != VOTE) bits = encode(value, row.layer.target.dtype);
        if (done) store_bits(row.target, row.layer.target.itemsize, row.first + v * LANES, row.count - v * LANES, bits);
        else left |= 1u << v;
    }
    return left;
}

INLINE uint copy_interior(Row row) {
    Array array = row.source.array;
    bool fills = row.source.border == CONSTANT || row.source.border == FRAMED;
    uint left = 0;
    for (int v = 0; v * LANES < row.count; v++) {
        Position p = within_layer(row.layer, row.positions[v]);
        floatN z = p.z + 0.5f, y = p.y + 0.5f, x = p.x + 0.5f;
        intN inside = (z >= 0.0f) & (y >= 0.0f) & (x >= 0.0f) & (z < (float)array.z) & (y < (float)array.y) &
                      (x < (float)array.x);
        if (!fills && !every(inside)) {
            left |= 1u << v;
            continue;
        }
        Bits bits = {0, 0};
        if (some(inside)) {
            intN index = flat_index(array, truncated(inside ? z : 0.0f), truncated(inside ? y : 0.0f),
                                    truncated(inside ? x : 0.0f));
            fetch_ahead(row, index);
            bits = gather_bits(row.source.base, array.itemsize, index);
        }
        store_bits(row.target, array.itemsize, row.first + v * LANES, row.count - v * LANES, with_fill(row.source, bits, !inside));
    }
    return left;
}

// Restating what a branch has just tested lets the compiler drop the dtype switches from that branch's loop.
INLINE Row known_to_be(Row row, int dtype, int itemsize) {
    row.source.array.dtype = row.layer.target.dtype = dtype;
    row.source.array.itemsize = row.layer.target.itemsize = itemsize;
    return row;
}

INLINE void sample_row(Row row) {
    int method = row.layer.method, itemsize = row.source.array.itemsize;
    int usual = method == LINEAR && row.source.array.dtype == row.layer.target.dtype ? row.layer.target.dtype : -1;
    uint left = ~0u;
    if (usual == FLOAT32) left = interpolate_interior(known_to_be(row, FLOAT32, 4), LINEAR);
    else if (usual == UINT16) left = interpolate_interior(known_to_be(row, UINT16, 2), LINEAR);
    else if (usual == INT16) left = interpolate_interior(known_to_be(row, INT16, 2), LINEAR);
    else if (usual == UINT8) left = interpolate_interior(known_to_be(row, UINT8, 1), LINEAR);
    else if (method == LINEAR) left = interpolate_interior(row, LINEAR);
    else if (method == COPY && itemsize == 1) left = copy_interior(known_to_be(row, UINT8, 1));
    else if (method == COPY) left = copy_interior(row);
    else if (method == CUBIC) left = interpolate_interior(row, CUBIC);
    else if (method == VOTE && itemsize <= 4) left = interpolate_interior(row, VOTE);

    for (int v = 0; left >> v && v * LANES < row.count; v++) {
        if (!(left >> v & 1)) continue;
        Bits bits = sample(row.source, method, row.layer.target.dtype, within_layer(row.layer, row.positions[v]));
        store_bits(row.target, row.layer.target.itemsize, row.first + v * LANES, row.count - v * LANES, bits);
    }
}

INLINE void map_row(Memory memory, Warp warp, Tile tile, int y, Position *positions) {
    int count = tile.x_stop - tile.x;
    if (!has_spline(warp)) {
        for (int v = 0; v * LANES < count; v++)
            positions[v] = map_affine(warp.matrix, tile.z, y, lane_positions(tile.x + v * LANES));
    } else {
        Line line = line_along(memory, warp.spline, 2, tile.z, y);
        for (int v = 0; v * LANES < count; v++) {
            floatN x = lane_positions(tile.x + v * LANES);
            positions[v] = displaced(map_affine(warp.matrix, tile.z, y, x), field_on_line(&line, warp.spline, 2, x));
        }
    }
}

WARP_KERNEL {
    Memory memory = MEMORY;
    __global const Warp *record = RECORD(Warp);
    Warp warp = *record;
    Array grid = layers_of(record)->target;
    Tile tile;
    if (!find_tile(UNIT, grid, 1, &tile)) return;

    uint ahead[3];
    for (int axis = 0; axis < 3; axis++) {
        float step = grid.z > 1 ? PLANES_AHEAD * warp.matrix[4 * axis] : ROWS_AHEAD * warp.matrix[4 * axis + 1];
        ahead[axis] = first_lane(truncated(tame(step)));
    }
#ifdef CHAINED
    Position columns[VECTORS][TILE_Y];
    for (int v = 0; tile.x + v * LANES < tile.x_stop; v++)
        map_column(memory, warp.chain, tile.z, tile.y, tile.x + v * LANES, columns[v], tile.y_stop - tile.y);
#endif
    for (int y = tile.y; y < tile.y_stop; y++) {
        Position positions[VECTORS];
        int first = index_of(grid, tile.z, y, tile.x);
#ifdef CHAINED
        for (int v = 0; tile.x + v * LANES < tile.x_stop; v++) positions[v] = columns[v][y - tile.y];
#else
        map_row(memory, warp, tile, y, positions);
#endif
        for (int number = 0; number < warp.layers; number++) {
            Layer layer = layers_of(record)[number];
            for (int channel = 0; channel < layer.source.channels; channel++) {
                Row row = {source_of(memory, layer, channel, warp.border), layer, positions,
                           channel_start(memory, layer.target, channel), first, tile.x_stop - tile.x,
                           ahead[0] * layer.source.plane_step + ahead[1] * layer.source.row_step + ahead[2]};
                sample_row(row);
            }
        }
    }
}
