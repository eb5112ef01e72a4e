// The CPU filters.
//
// Each source row of a tile is filtered along Z into a ring of rows, which stays in the nearest cache. Each target row is
// a sum of the ring's rows, and then of its own neighbours.

#define RING (FUSED_WEIGHTS + 1)  // a power of two
#define MARGIN (RING / 2)
#define CHUNK 32  // voxels whose sums stay in registers
#define WIDTH (TILE_X + 2 * MARGIN + CHUNK)
#define EACH_IN_CHUNK _Pragma("unroll") for (int c = 0; c < CHUNK / LANES; c++)

// Voxel n of a row is MARGIN before the tile's n.
typedef union { floatN aligned; float at[WIDTH]; } Row;
typedef struct __attribute__((packed)) { floatN lanes; } run_of_float;
#define RUN(start) ((run_of_float *)(start))->lanes

// A chunk's weighted sum, where `read` is its vector c under weight k.
#define SUM_CHUNK(destination, weights, read)                                   \
    {                                                                           \
        floatN sums[CHUNK / LANES];                                             \
        int k = 0;                                                              \
        EACH_IN_CHUNK sums[c] = weights.at[k] * (read);                         \
        _Pragma("unroll 2") for (k = 1; k < weights.count; k++)                 \
            EACH_IN_CHUNK sums[c] += weights.at[k] * (read);                    \
        EACH_IN_CHUNK RUN((destination) + c * LANES) = sums[c];                 \
    }

// Writes whole vectors, and so up to LANES - 1 voxels too many.
INLINE void sum_planes(__global const uchar *base, Array array, Weights weights, const int *planes, int first, int count,
                       float *row) {
    if (array.dtype == FLOAT32 && count >= CHUNK) {
        for (int next = 0; next < count; next += CHUNK) {
            int at = lesser(next, count - CHUNK);
            __global const uint *start = (__global const uint *)base + (first + at);
            SUM_CHUNK(row + at, weights, REINTERPRET(LOAD_RUN(uint, start + planes[k] + c * LANES), float))
        }
        return;
    }
    for (int at = 0; at < count; at += LANES) {
        floatN sum = -0.0f;
        for (int k = 0; k < weights.count; k++)
            sum += weights.at[k] * load_values(base, array, planes[k] + first + at, count - at);
        RUN(row + at) = sum;
    }
}

KERNEL(filter) {
    Memory memory = MEMORY;
    __global const Filter *stage = RECORD(Filter);
    Array array = stage->source;
    Tile tile;
    if (!find_tile(UNIT, array, array.channels, &tile)) return;

    Weights along_z = weights_of(memory, stage, 0, tile.channel), along_y = weights_of(memory, stage, 1, tile.channel);
    Weights along_x = weights_of(memory, stage, 2, tile.channel);
    __global const uchar *source = channel_start(memory, array, tile.channel);
    Plane target = plane_of(memory, stage->target, tile.channel, tile.z);

    int planes[FUSED_WEIGHTS], slots = 1, reach_y = along_y.count / 2, reach_x = along_x.count / 2;
    int zeros = stage->zeros, first_z = tile.z - along_z.count / 2;
    if (zeros) along_z = weights_over(along_z, &first_z, array.z);
    for (int k = 0; k < along_z.count; k++) planes[k] = reflected(first_z + k, array.z) * array.plane_step;
    while (slots < along_y.count) slots *= 2;
    // The columns that the tile reads. No reflection leads outside them, nor outside the rows in the ring.
    int left = tile.x - lesser(tile.x, reach_x), right = lesser(tile.x_stop + reach_x, array.x), shift = MARGIN - tile.x;
    int count = tile.x_stop - tile.x, unread = tile.y - lesser(tile.y, reach_y);

    // Spare lanes are never stored, but a subnormal left there would be slow.
    Row ring[RING], row;
    for (int at = 0; at < WIDTH; at += LANES) {
        RUN(row.at + at) = 0.0f;
        for (int slot = 0; slot < slots; slot++) RUN(ring[slot].at + at) = 0.0f;
    }

    for (int y = tile.y; y < tile.y_stop; y++) {
        for (; unread <= y + reach_y && unread < array.y; unread++)
            sum_planes(source, array, along_z, planes, index_of(array, 0, unread, left), right - left,
                       ring[unread & (slots - 1)].at + left + shift);
        const float *rows[FUSED_WEIGHTS];
        int first_y = y - reach_y;
        Weights of_rows = zeros ? weights_over(along_y, &first_y, array.y) : along_y;
        for (int k = 0; k < of_rows.count; k++) rows[k] = ring[reflected(first_y + k, array.y) & (slots - 1)].at;
        for (int at = left + shift; at < right + shift; at += CHUNK)
            SUM_CHUNK(row.at + at, of_rows, RUN(rows[k] + at + c * LANES))
        for (int x = tile.x - reach_x; x < 0; x++) row.at[x + shift] = zeros ? 0.0f : row.at[reflected(x, array.x) + shift];
        for (int x = array.x; x < tile.x_stop + reach_x; x++)
            row.at[x + shift] = zeros ? 0.0f : row.at[reflected(x, array.x) + shift];

        floatN values[VECTORS];
        for (int at = 0; at < count; at += CHUNK)
            SUM_CHUNK((float *)values + at, along_x, RUN(row.at + MARGIN - reach_x + at + k + c * LANES))
        store_row(target, y, tile.x, count, values);
    }
}

// The voxels `shift` places along `axis` from (z, y, x).
INLINE floatN shifted(__global const uchar *base, Array array, int axis, bool zeros, int shift, int z, int y, int x) {
    if (zeros && axis < 2 && is_beyond((axis ? y : z) + shift, axis ? array.y : array.z)) return 0.0f;
    if (axis == 0) z = reflected(z + shift, array.z);
    else if (axis == 1) y = reflected(y + shift, array.y);
    else if (x + shift >= 0 && x + shift + LANES <= array.x) x += shift;
    else {
        intN at = LANE_INDEX + (x + shift);
        floatN values = gather_values(base, array, index_of(array, z, y, 0) + tap_at(at, array.x, REFLECT).index);
        if (zeros) values = ((at < 0) | (at >= array.x)) ? 0.0f : values;
        return values;
    }
    return load_values(base, array, index_of(array, z, y, x), array.x - x);
}

// Any number of weights, along one axis.
INLINE void filter_tile(Memory memory, Filter stage, Tile tile, Weights weights) {
    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    int count = tile.x_stop - tile.x, vectors = vectors_in(count);
    for (int y = tile.y; y < tile.y_stop; y++) {
        floatN sums[VECTORS];
        EACH_VECTOR sums[v] = 0.0f;
        for (int k = 0; k < weights.count; k++)
            EACH_VECTOR {
                int shift = k - weights.count / 2, x = tile.x + v * LANES;
                sums[v] += weights.at[k] * shifted(source, stage.source, stage.axis, stage.zeros, shift, tile.z, y, x);
            }
        store_row(target, y, tile.x, count, sums);
    }
}

KERNEL(long_filter) {
    Memory memory = MEMORY;
    __global const Filter *record = RECORD(Filter);
    Filter stage = *record;
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    Weights weights = weights_of(memory, record, stage.axis, tile.channel);
    if (stage.source.dtype != FLOAT32) filter_tile(memory, stage, tile, weights);
    else {
        stage.source = known_as(stage.source, FLOAT32, 4);
        filter_tile(memory, stage, tile, weights);
    }
}
