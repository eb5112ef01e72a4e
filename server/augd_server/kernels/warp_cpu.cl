// The CPU warp. A work-item maps a row of up to TILE_X voxels once, then samples every layer along it in
// vectors of eight. Vectors that lie wholly inside the source skip all border arithmetic.

#define VECTORS (TILE_X / LANES)

typedef struct __attribute__((packed)) { ushort both; } pair_of_uchar;
typedef struct __attribute__((packed)) { uint both; } pair_of_ushort;
typedef struct __attribute__((packed)) { float2 both; } pair_of_float;

// Interpolates along X. A voxel and its neighbour come in one load, which halves the gathers.
INLINE floatN linear_in_row(__global const uchar *row, int dtype, int itemsize, intN index, floatN t) {
    if (dtype == FLOAT32) {
#define FLOAT_PAIR(at) ((__global const pair_of_float *)((__global const float *)row + at))->both
        float16 pairs = (float16)(EACH_LANE(FLOAT_PAIR, index));
        return lerp(pairs.even, pairs.odd, t);
    }
#define BYTE_PAIR(at) (uint)((__global const pair_of_uchar *)(row + at))->both
#define SHORT_PAIR(at) ((__global const pair_of_ushort *)((__global const ushort *)row + at))->both
    uintN pairs = itemsize == 1 ? (uintN)(EACH_LANE(BYTE_PAIR, index)) : (uintN)(EACH_LANE(SHORT_PAIR, index));
    uint width = 8 * itemsize;
    return lerp(decode(pairs & ((1u << width) - 1u), dtype), decode(pairs >> width, dtype), t);
}

INLINE floatN interior_plane(Source source, __global const uchar *plane, intN index, floatN ty, floatN tx) {
    int dtype = source.array.dtype, itemsize = source.array.itemsize;
    __global const uchar *next_row = plane + (size_t)source.array.x * itemsize;
    return lerp(linear_in_row(plane, dtype, itemsize, index, tx), linear_in_row(next_row, dtype, itemsize, index, tx), ty);
}

// Each of the two functions below stores the vectors that it can, and returns a bit for each that it cannot.

INLINE uint interior_linear(Source source, Layer layer, const Position *row, __global uchar *target, int first,
                            int count) {
    Array array = source.array;
    uint left = 0;
    for (int v = 0; v * LANES < count; v++) {
        Position p = within_layer(layer, row[v]);
        intN inside = (p.z >= 0.0f) & (p.y >= 0.0f) & (p.x >= 0.0f) & (p.y < array.y - 1.0f) & (p.x < array.x - 1.0f);
        // A flat image has only plane 0, and no plane after it.
        inside &= array.z > 1 ? p.z < array.z - 1.0f : p.z == 0.0f;
        floatN value = source.fill;
        if (every(inside)) {
            intN z = truncated(p.z), y = truncated(p.y), x = truncated(p.x), index = flat_index(array, z, y, x);
            floatN tz = p.z - to_float(z), ty = p.y - to_float(y), tx = p.x - to_float(x);
            value = interior_plane(source, source.base, index, ty, tx);
            if (some(tz > 0.0f)) {
                __global const uchar *next_plane = source.base + (size_t)array.y * array.x * array.itemsize;
                value = lerp(value, interior_plane(source, next_plane, index, ty, tx), tz);
            }
        } else if (!all_fill(source, p, 1.0f)) {
            left |= 1u << v;
            continue;
        }
        store_values(target, layer.target, first + v * LANES, count - v * LANES, value);
    }
    return left;
}

INLINE uint interior_copy(Source source, Layer layer, const Position *row, __global uchar *target, int first,
                          int count) {
    Array array = source.array;
    bool fills = source.border == CONSTANT || source.border == FRAMED;
    uint left = 0;
    for (int v = 0; v * LANES < count; v++) {
        Position p = within_layer(layer, row[v]);
        floatN z = p.z + 0.5f, y = p.y + 0.5f, x = p.x + 0.5f;
        intN inside = (z >= 0.0f) & (y >= 0.0f) & (x >= 0.0f) & (z < (float)array.z) & (y < (float)array.y) &
                      (x < (float)array.x);
        if (!fills && !every(inside)) {
            left |= 1u << v;
            continue;
        }
        intN index = flat_index(array, truncated(inside ? z : 0.0f), truncated(inside ? y : 0.0f),
                                truncated(inside ? x : 0.0f));
        Bits bits = with_fill(source, gather_bits(source.base, array.itemsize, index), !inside);
        store_bits(target, array.itemsize, first + v * LANES, count - v * LANES, bits);
    }
    return left;
}

INLINE void sample_row(Source source, Layer layer, const Position *row, __global uchar *target, int first,
                       int count) {
    uint left = ~0u;
    // Restating what a branch has just tested lets the compiler drop the dtype switches from its loop.
    if (layer.method == LINEAR && source.array.dtype == FLOAT32 && layer.target.dtype == FLOAT32) {
        source.array.dtype = layer.target.dtype = FLOAT32;
        source.array.itemsize = layer.target.itemsize = 4;
        left = interior_linear(source, layer, row, target, first, count);
    } else if (layer.method == LINEAR) left = interior_linear(source, layer, row, target, first, count);
    else if (layer.method == COPY) left = interior_copy(source, layer, row, target, first, count);

    for (int v = 0; left >> v && v * LANES < count; v++) {
        if (!(left >> v & 1)) continue;
        Bits bits = sample(source, layer.method, layer.target.dtype, within_layer(layer, row[v]));
        store_bits(target, layer.target.itemsize, first + v * LANES, count - v * LANES, bits);
    }
}

INLINE void map_row(Memory memory, Warp warp, Tile tile, int y, int first, Position *row) {
    int count = tile.x_stop - tile.x;
    if (warp.map == DENSE_MAP) {
        for (int v = 0; v * LANES < count; v++)
            row[v] = map_dense(memory, warp.positions, first + v * LANES, count - v * LANES);
        return;
    }
    for (int v = 0; v * LANES < count; v++) row[v] = map_affine(warp.matrix, tile.z, y, lane_positions(tile.x + v * LANES));
    if (warp.map == SPLINE_MAP) {
        Line line = line_along(memory, warp.spline, 2, tile.z, y);
        for (int v = 0; v * LANES < count; v++)
            row[v] = displaced(row[v], field_on_line(&line, warp.spline, 2, lane_positions(tile.x + v * LANES)));
    }
}

KERNEL(warp) {
    Memory memory = MEMORY;
    __global const Warp *record = RECORD(Warp);
    Warp warp = *record;
    Array grid = layers_of(record)->target;
    Tile tile;
    if (!find_tile(UNIT, grid, 1, &tile)) return;

    for (int y = tile.y; y < tile.y_stop; y++) {
        Position row[VECTORS];
        int first = index_of(grid, tile.z, y, tile.x);
        map_row(memory, warp, tile, y, first, row);
        for (int number = 0; number < warp.layers; number++) {
            Layer layer = layers_of(record)[number];
            for (int channel = 0; channel < layer.source.channels; channel++)
                sample_row(source_of(memory, layer, channel, warp.border), layer, row,
                           channel_start(memory, layer.target, channel), first, tile.x_stop - tile.x);
        }
    }
}
