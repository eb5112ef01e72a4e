// Filters along Z, Y and X in one pass over memory, for the CPU profile.
//
// Each source row of a tile is filtered along Z into a ring of rows, which stays in the nearest cache. Each target row is
// a sum of the ring's rows, and then of its own neighbours.

typedef struct { __global const float *at; int count; } Weights;

INLINE Weights weights_of(Memory memory, __global const Filter *stage, int axis, int channel) {
    int2 extent = IN_TABLE(int2, stage->rows[axis])[group_of(stage->groups, channel)];
    Weights weights = {IN_TABLE(float, (uint)extent.x), extent.y};
    return weights;
}

INLINE int reflected(int index, int length) {
    if (index >= 0 && index < length) return index;
    int rest = (index < 0 ? -1 - index : index) % (2 * length);
    return rest < length ? rest : 2 * length - 1 - rest;
}

#if LANES > 1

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

INLINE void filter_every_axis(Memory memory, __global const Filter *stage, Tile tile) {
    Array array = stage->source;
    Weights along_z = weights_of(memory, stage, 0, tile.channel), along_y = weights_of(memory, stage, 1, tile.channel);
    Weights along_x = weights_of(memory, stage, 2, tile.channel);
    __global const uchar *source = channel_start(memory, array, tile.channel);
    Plane target = plane_of(memory, stage->target, tile.channel, tile.z);

    int planes[FUSED_WEIGHTS], slots = 1, reach_y = along_y.count / 2, reach_x = along_x.count / 2;
    for (int k = 0; k < along_z.count; k++)
        planes[k] = reflected(tile.z + k - along_z.count / 2, array.z) * array.plane_step;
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
        for (int k = 0; k < along_y.count; k++) rows[k] = ring[reflected(y + k - reach_y, array.y) & (slots - 1)].at;
        for (int at = left + shift; at < right + shift; at += CHUNK)
            SUM_CHUNK(row.at + at, along_y, RUN(rows[k] + at + c * LANES))
        for (int x = tile.x - reach_x; x < 0; x++) row.at[x + shift] = row.at[reflected(x, array.x) + shift];
        for (int x = array.x; x < tile.x_stop + reach_x; x++) row.at[x + shift] = row.at[reflected(x, array.x) + shift];

        floatN values[VECTORS];
        for (int at = 0; at < count; at += CHUNK)
            SUM_CHUNK((float *)values + at, along_x, RUN(row.at + MARGIN - reach_x + at + k + c * LANES))
        store_row(target, y, tile.x, count, values);
    }
}

#endif
