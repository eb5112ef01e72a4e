// Stretches of a row as floats in private memory, for the CPU's kernels that read each voxel many times.

#if LANES > 1

#define ROWS_LATER (2L * ROWS_AHEAD)

typedef struct __attribute__((packed)) { floatN lanes; } run_of_float;
#define RUN(start) ((run_of_float *)(start))->lanes

// Runs the statement with constants for the usual dtypes, so that its loops have no switch in them.
#define WITH_DTYPE(of, statement)                                                   \
    if ((of).dtype == FLOAT32) { const int dtype = FLOAT32, itemsize = 4; statement; }     \
    else if ((of).dtype == UINT8) { const int dtype = UINT8, itemsize = 1; statement; }    \
    else if ((of).dtype == UINT16) { const int dtype = UINT16, itemsize = 2; statement; }  \
    else if ((of).dtype == INT16) { const int dtype = INT16, itemsize = 2; statement; }    \
    else { const int dtype = (of).dtype, itemsize = lesser((of).itemsize, 4); statement; }

// The elements of a row's tile that lie beyond the row's ends, and those that they reflect. Both count from `origin`.
#define MOST_REACH 64  // elements
typedef struct { int count; short at[2 * MOST_REACH], from[2 * MOST_REACH]; } Ends;

INLINE void find_ends(Tile tile, int length, int reach, int apart, int origin, Ends *ends) {
    ends->count = 0;
    for (int x = tile.x - reach < 0 ? tile.x - reach : length; x < tile.x_stop + reach; x = x == -1 ? length : x + 1) {
        int voxel = (x + reach) / apart - reach / apart;
        ends->at[ends->count] = x - origin;
        ends->from[ends->count++] = x + (reflected(voxel, length / apart) - voxel) * apart - origin;
    }
}

// Asks for what will be read in its place some rows later, or by the next plane's tile.
INLINE void fetch_later(__global const uchar *base, Array array, int first, int count) {
    fetch_row(base, array, first + (array.z > 1 ? array.plane_step : ROWS_LATER * array.row_step), count + LANES);
}

INLINE void fetch_target(Plane plane, int y, int x, int count) {
    Array array = {0};
    array.itemsize = plane.itemsize;
    fetch_row(plane.base, array, plane.first + (y + ROWS_LATER) * plane.row_step + (plane.reversed ? plane.length - x - count : x), count + LANES);
}

// Fewer than LANES voxels are followed by copies of the last, up to a whole vector.
INLINE void read_stretch(__global const uchar *base, Array array, int first, int count, float *row) {
    if (count < LANES) RUN(row) = load_values(base, array, first, count);
    else WITH_DTYPE(array, {
        Array known = known_as(array, dtype, itemsize);
        for (int at = 0; at < count - LANES; at += LANES) RUN(row + at) = load_values(base, known, first + at, LANES);
        RUN(row + count - LANES) = load_values(base, known, first + count - LANES, LANES);
    })
}

// As `load_row`.
INLINE void read_row(__global const uchar *base, Array array, int first, int count, floatN *values) {
    WITH_DTYPE(array, for (int at = 0; at < count; at += LANES)
        values[at / LANES] = load_values(base, known_as(array, dtype, itemsize), first + at, count - at))
}

INLINE void write_run(__global uchar *row, int dtype, int itemsize, const float *values, int at) {
    store_bits(row, itemsize, at, LANES, encode(RUN(values + at), dtype));
}

// As `store_row`.
INLINE void write_stretch(Plane plane, int y, int x, int count, const floatN *values) {
    fetch_target(plane, y, x, count);
    if (count < LANES || plane.reversed) store_row(plane, y, x, count, values);
    else WITH_DTYPE(plane, {
        __global uchar *row = plane.base + (size_t)(plane.first + y * plane.row_step + x) * itemsize;
        for (int at = 0; at < count - LANES; at += LANES) write_run(row, dtype, itemsize, (const float *)values, at);
        write_run(row, dtype, itemsize, (const float *)values, count - LANES);
    })
}

#else

// A GPU has no loop within a row, from which to move the switch.
#define WITH_DTYPE(of, statement) { const int dtype = (of).dtype, itemsize = lesser((of).itemsize, 4); statement; }
#define write_stretch store_row
#define read_row load_row

#endif
