// The GPU filters. A member makes TILE_Y sums at once, so that a weight is read once for all of them.

#define WIDTH (FILTER_TILE + FUSED_WEIGHTS - 1)
#define HEIGHT ((WIDTH + TILE_Y - 1) / TILE_Y * TILE_Y)

// `read` is the voxel for sum r under weight k. Minus zero leaves even a zero's sign to the first term.
#define WEIGHTED_SUMS(weights, read)               \
    float sums[TILE_Y];                            \
    EACH_SUM sums[r] = -0.0f;                      \
    for (int k = 0; k < weights.count; k++) {      \
        float weight = weights.at[k];              \
        EACH_SUM sums[r] += weight * (read);       \
    }

// Filters a tile and its margin along Z, into local memory.
INLINE void sum_planes(__global const uchar *source, Array array, Weights weights, bool zeros, Corner first, int rows,
                       int columns, SHARED float *tile) {
    int first_z = first.z;
    if (zeros) weights = weights_over(weights, &first_z, array.z);
    SHARED_OUT(n, (rows + TILE_Y - 1) / TILE_Y * columns) {
        int row = n / columns * TILE_Y, column = n % columns, x = reflected(first.x + column, array.x), within[TILE_Y];
        EACH_SUM within[r] = index_of(array, 0, reflected(first.y + row + r, array.y), x);
        WEIGHTED_SUMS(weights, gather_values(source, array, reflected(first_z + k, array.z) * array.plane_step + within[r]))
        EACH_SUM {
            bool is_zero = zeros && (is_beyond(first.y + row + r, array.y) || is_beyond(first.x + column, array.x));
            tile[(row + r) * WIDTH + column] = is_zero ? 0.0f : sums[r];
        }
    }
}

// A team takes a square of one plane.
KERNEL(filter) {
    SHARED float by_z[HEIGHT * WIDTH], by_y[FILTER_TILE * WIDTH];
    Memory memory = MEMORY;
    __global const Filter *stage = RECORD(Filter);
    Array array = stage->source;
    Corner corner;
    if (!IS_IN_TEAM || !find_box(TEAM_NUMBER, array, 1, FILTER_TILE, FILTER_TILE, &corner)) return;

    Weights along_z = weights_of(memory, stage, 0, corner.channel), along_y = weights_of(memory, stage, 1, corner.channel);
    Weights along_x = weights_of(memory, stage, 2, corner.channel);
    __global const uchar *source = channel_start(memory, array, corner.channel);
    int height = lesser(FILTER_TILE, array.y - corner.y), width = lesser(FILTER_TILE, array.x - corner.x);
    int strips = (height + TILE_Y - 1) / TILE_Y, rows = strips * TILE_Y + along_y.count - 1, columns = width + along_x.count - 1;

    Corner first = {corner.channel, corner.z - along_z.count / 2, corner.y - along_y.count / 2, corner.x - along_x.count / 2};
    if (array.dtype == FLOAT32) sum_planes(source, known_as(array, FLOAT32, 4), along_z, stage->zeros, first, rows, columns, by_z);
    else sum_planes(source, array, along_z, stage->zeros, first, rows, columns, by_z);
    BARRIER;

    SHARED_OUT(n, strips * columns) {
        int at = n / columns * TILE_Y * WIDTH + n % columns;
        WEIGHTED_SUMS(along_y, (by_z + at + k * WIDTH)[r * WIDTH])
        EACH_SUM by_y[at + r * WIDTH] = sums[r];
    }
    BARRIER;

    Plane target = plane_of(memory, stage->target, corner.channel, corner.z);
    SHARED_OUT(n, strips * width) {
        int row = n / width * TILE_Y, column = n % width;
        WEIGHTED_SUMS(along_x, (by_y + row * WIDTH + column + k)[r * WIDTH])
        EACH_SUM if (row + r < height) store_row(target, corner.y + row + r, corner.x + column, 1, sums + r);
    }
    BARRIER;
}

INLINE float in_line(__global const uchar *source, Array array, bool zeros, int line, int step, int length, int index) {
    return zeros && is_beyond(index, length) ? 0.0f : gather_values(source, array, line + reflected(index, length) * step);
}

// The sums are neighbours along the axis, so each further weight needs only one further voxel.
INLINE void slide(__global const uchar *source, Array array, int axis, bool zeros, Weights weights, Corner corner, float *sums) {
    int length = ALONG(axis, array), start = ALONG(axis, corner), next = start - weights.count / 2;
    int step = axis == 0 ? array.plane_step : axis == 1 ? array.row_step : 1;
    int line = index_of(array, corner.z, corner.y, corner.x) - start * step;
    float window[TILE_Y];
    EACH_SUM {
        sums[r] = 0.0f;
        if (r) window[r] = in_line(source, array, zeros, line, step, length, next++);
    }
    for (int k = 0; k < weights.count; k++) {
        float weight = weights.at[k], newest = in_line(source, array, zeros, line, step, length, next++);
        EACH_SUM {
            window[r] = r + 1 < TILE_Y ? window[r + 1] : newest;
            sums[r] += weight * window[r];
        }
    }
}

KERNEL(long_filter) {
    Memory memory = MEMORY;
    __global const Filter *stage = RECORD(Filter);
    Array array = stage->source, target = stage->target;
    int axis = stage->axis;
    Corner corner;
    if (!find_run(UNIT, array, axis, &corner)) return;

    __global const uchar *source = channel_start(memory, array, corner.channel);
    Weights weights = weights_of(memory, stage, axis, corner.channel);
    float sums[TILE_Y];
    if (array.dtype == FLOAT32) slide(source, known_as(array, FLOAT32, 4), axis, stage->zeros, weights, corner, sums);
    else slide(source, array, axis, stage->zeros, weights, corner, sums);
    EACH_SUM {
        Corner at = moved_along(axis, corner, r);
        if (ALONG(axis, at) < ALONG(axis, array)) store_row(plane_of(memory, target, at.channel, at.z), at.y, at.x, 1, sums + r);
    }
}
