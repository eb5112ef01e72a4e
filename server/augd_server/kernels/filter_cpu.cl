// The CPU filters.
//
// Each source row of a tile is filtered along Z into a ring of rows, which stays in the nearest cache. Each target row is
// a sum of the ring's rows, and then of its own neighbours.

#define RING (FUSED_WEIGHTS + 1)  // a power of two
#define MARGIN MOST_REACH
#define CHUNK 64  // voxels whose sums stay in registers
#define WIDTH (TILE_X + 2 * MARGIN + CHUNK)
#define EACH_IN_CHUNK UNROLLED for (int c = 0; c < CHUNK / LANES; c++)

// Voxel n of a row is MARGIN before the tile's n.
typedef union { floatN aligned; float at[WIDTH]; } Row;

// A chunk's weighted sum, where `read` is its vector c under weight k.
#define SUM_CHUNK(destination, weights, read)                                   \
    {                                                                           \
        floatN chunk[CHUNK / LANES];                                            \
        int k = 0;                                                              \
        EACH_IN_CHUNK chunk[c] = weights.at[k] * (read);                        \
        _Pragma("unroll 2") for (k = 1; k < weights.count; k++)                 \
            EACH_IN_CHUNK chunk[c] += weights.at[k] * (read);                   \
        EACH_IN_CHUNK RUN((destination) + c * LANES) = chunk[c];                \
    }

// Writes whole vectors, and so up to LANES - 1 voxels too many.
INLINE void sum_planes(__global const uchar *base, Array array, Weights weights, const int *planes, int first, int count,
                       float *row) {
    fetch_later(base, array, planes[weights.count - 1] + first, count);
    if (weights.count == 1 && weights.at[0] == 1.0f) read_stretch(base, array, planes[0] + first, count, row);
    else if (count >= CHUNK) {
        WITH_DTYPE(array, for (int next = 0; next < count; next += CHUNK) {
            int at = lesser(next, count - CHUNK);
            __global const uchar *start = base + (size_t)(first + at) * itemsize;
            SUM_CHUNK(row + at, weights,
                      load_values(start + ((size_t)planes[k] + c * LANES) * itemsize, known_as(array, dtype, itemsize), 0, LANES))
        })
    } else if (count >= LANES) {
        // The last vectors overlap. All are summed together, so that none waits for its own last term.
        WITH_DTYPE(array, {
            floatN chunk[CHUNK / LANES];
            EACH_IN_CHUNK chunk[c] = -0.0f;
            for (int k = 0; k < weights.count; k++)
                EACH_IN_CHUNK chunk[c] += weights.at[k] * load_values(base, known_as(array, dtype, itemsize), planes[k] + first + lesser(c * LANES, count - LANES), LANES);
            EACH_IN_CHUNK RUN(row + lesser(c * LANES, count - LANES)) = chunk[c];
        })
    } else {
        floatN sum = -0.0f;
        for (int k = 0; k < weights.count; k++) sum += weights.at[k] * load_values(base, array, planes[k] + first, count);
        RUN(row) = sum;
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

    int planes[FUSED_WEIGHTS], slots = 1, reach_y = along_y.count / 2, apart = stage->apart, reach_x = along_x.count / 2 * apart;
    int zeros = stage->zeros, first_z = tile.z - along_z.count / 2;
    if (zeros) along_z = weights_over(along_z, &first_z, array.z);
    for (int k = 0; k < along_z.count; k++) planes[k] = reflected(first_z + k, array.z) * array.plane_step;
    while (slots < along_y.count) slots *= 2;
    // The columns that the tile reads. No reflection leads outside them, nor outside the rows in the ring.
    int left = tile.x - lesser(tile.x, reach_x), right = lesser(tile.x_stop + reach_x, array.x), shift = MARGIN - tile.x;
    int count = tile.x_stop - tile.x, unread = tile.y - lesser(tile.y, reach_y);

    // Spare lanes are never stored, but a subnormal left there would be slow.
    Row ring[RING], row;
    Ends ends;
    find_ends(tile, array.x, reach_x, apart, -shift, &ends);
    for (int at = (MARGIN - reach_x) & -LANES; at < MARGIN + count + reach_x + CHUNK; at += LANES) {
        RUN(row.at + at) = 0.0f;
        for (int slot = 0; slot < slots; slot++) RUN(ring[slot].at + at) = 0.0f;
    }

    // A load that spans two stores just made must wait for them. So the next row is read between a row's two sums.
    for (int y = tile.y - 1; y < tile.y_stop; y++) {
        if (y >= tile.y) {
            const float *rows[FUSED_WEIGHTS];
            int first_y = y - reach_y;
            Weights of_rows = zeros ? weights_over(along_y, &first_y, array.y) : along_y;
            for (int k = 0; k < of_rows.count; k++) rows[k] = ring[reflected(first_y + k, array.y) & (slots - 1)].at;
            for (int at = (left + shift) & -LANES; at < right + shift; at += CHUNK)
                SUM_CHUNK(row.at + at, of_rows, RUN(rows[k] + at + c * LANES))
            for (int end = 0; end < ends.count; end++) row.at[ends.at[end]] = zeros ? 0.0f : row.at[ends.from[end]];
        }
        for (; unread <= lesser(y + 1, tile.y_stop - 1) + reach_y && unread < array.y; unread++)
            sum_planes(source, array, along_z, planes, index_of(array, 0, unread, left), right - left,
                       ring[unread & (slots - 1)].at + left + shift);
        if (y < tile.y) continue;

        floatN values[VECTORS];
        for (int at = 0; at < count; at += CHUNK)
            SUM_CHUNK((float *)values + at, along_x, RUN(row.at + MARGIN - reach_x + at + k * apart + c * LANES))
        write_stretch(target, y, tile.x, count, values);
    }
}

#define PIECE 128  // weights of a long filter that are taken at a time

// A row's sums under some weights, of which the first lies at `first` along Z or Y.
INLINE void sum_across_rows(__global const uchar *source, Array array, int axis, Weights weights, int first, Tile tile, int y,
                            float *sums) {
    int offsets[PIECE], length = ALONG(axis, array), step = axis ? array.row_step : array.plane_step;
    for (int k = 0; k < weights.count; k++) offsets[k] = reflected(first + k, length) * step;
    sum_planes(source, array, weights, offsets, index_of(array, axis ? tile.z : 0, axis ? 0 : y, tile.x), tile.x_stop - tile.x, sums);
}

INLINE void sum_along_row(__global const uchar *source, Array array, bool zeros, Weights weights, int first, Tile tile, int y,
                          float *sums) {
    float row[TILE_X + PIECE + LANES];
    int count = tile.x_stop - tile.x, start = index_of(array, tile.z, y, 0);
    int needed = (count + CHUNK - 1) / CHUNK * CHUNK + weights.count - 1;
    fetch_later(source, array, start + tile.x, count + weights.count / 2);
    for (int at = 0; at < needed;) {
        int inside = first + at < 0 ? 0 : lesser(needed - at, array.x - first - at);
        if (inside > 0) read_stretch(source, array, start + first + at, inside, row + at);
        else {
            intN x = LANE_INDEX + (first + at);
            floatN values = gather_values(source, array, start + tap_at(x, array.x, REFLECT).index);
            if (zeros) values = ((x < 0) | (x >= array.x)) ? 0.0f : values;
            RUN(row + at) = values;
        }
        at += inside > 0 ? inside : LANES;
    }
    for (int at = 0; at < count; at += CHUNK) SUM_CHUNK(sums + at, weights, RUN(row + at + k + c * LANES))
}

// Any number of weights, along one axis.
KERNEL(long_filter) {
    Memory memory = MEMORY;
    __global const Filter *stage = RECORD(Filter);
    Array array = stage->source;
    Tile tile;
    if (!find_tile(UNIT, array, array.channels, &tile)) return;

    int axis = stage->axis, zeros = stage->zeros, count = tile.x_stop - tile.x, vectors = vectors_in(count);
    __global const uchar *source = channel_start(memory, array, tile.channel);
    Plane target = plane_of(memory, stage->target, tile.channel, tile.z);
    Weights all = weights_of(memory, stage, axis, tile.channel);
    floatN totals[VECTORS], sums[VECTORS];
    EACH_VECTOR sums[v] = 0.0f;
    for (int y = tile.y; y < tile.y_stop; y++) {
        int first = (axis == 0 ? tile.z : axis == 1 ? y : tile.x) - all.count / 2;
        Weights weights = zeros && axis < 2 ? weights_over(all, &first, ALONG(axis, array)) : all;
        EACH_VECTOR totals[v] = 0.0f;
        for (int done = 0; done < weights.count; done += PIECE) {
            Weights piece = {weights.at + done, lesser(weights.count - done, PIECE)};
            if (axis < 2) sum_across_rows(source, array, axis, piece, first + done, tile, y, (float *)sums);
            else sum_along_row(source, array, zeros, piece, first + done, tile, y, (float *)sums);
            EACH_VECTOR totals[v] += sums[v];
        }
        write_stretch(target, y, tile.x, count, totals);
    }
}
