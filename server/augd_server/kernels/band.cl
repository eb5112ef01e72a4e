// A banded matrix along one axis: each voxel is a weighted mean of neighbours. A weight of 0 passes over a NaN.
// It sums differences from the first neighbour, so a constant stays exact. A label's ids may be truncated afterwards.

INLINE floatN add_weighted(floatN sum, floatN weight, floatN value) { return weight != 0.0f ? sum + weight * value : sum; }

// Of a vector's voxels, with the least and the greatest.
typedef struct { intN each; int first, last; } Starts;

INLINE void band_along_x(__global const uchar *row, Array array, const Starts *starts, __global const uchar *weights,
                         Band stage, int count, floatN *sums) {
    Array floats = known_as(array, FLOAT32, 4);
    for (int v = 0; v < vectors_in(count); v++) {
        floatN sum = 0.0f, pivot = 0.0f;
        for (int k = 0; k < stage.taps; k++) {
            floatN weight = load_values(weights, floats, k * stage.target.x + v * LANES, count - v * LANES);
            floatN value = gather_near(row, array, clamp_index(starts[v].each + k, array.x - 1), lesser(starts[v].first + k, array.x - 1),
                                       lesser(starts[v].last + k, array.x - 1));
            if (k == 0) pivot = finite_or_zero(value);
            sum = add_weighted(sum, weight, value - pivot);
        }
        sums[v] = pivot + sum;
    }
}

KERNEL(band) {
    Memory memory = MEMORY;
    Band stage = *RECORD(Band);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    Array array = stage.source;
    int axis = stage.axis, length = ALONG(axis, stage.target), last = ALONG(axis, array) - 1;
    int group = group_of(stage.groups, tile.channel), count = tile.x_stop - tile.x, vectors = vectors_in(count);
    __global const int *starts = IN_TABLE(int, stage.starts) + group * length;
    __global const float *weights = IN_TABLE(float, stage.weights) + group * stage.taps * length;
    __global const uchar *source = channel_start(memory, array, tile.channel);
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    Starts along_x[VECTORS];
    if (axis == 2) EACH_VECTOR {
        Bits bits = load_bits((__global const uchar *)starts, 4, tile.x + v * LANES, count - v * LANES);
        intN each = clamp_index(REINTERPRET(bits.low, int), last);
        Starts own = {each, -largest_lane(-each), largest_lane(each)};
        along_x[v] = own;
    }
    for (int y = tile.y; y < tile.y_stop; y++) {
        floatN sums[VECTORS], values[VECTORS];
        if (axis == 2) {
            __global const uchar *row = source + (size_t)index_of(array, tile.z, y, 0) * array.itemsize;
            fetch_row(row, array, along_x[0].first + (long)array.plane_step, (long)count * array.x / length);
            __global const uchar *own = (__global const uchar *)(weights + tile.x);
            WITH_DTYPE(array, band_along_x(row, known_as(array, dtype, itemsize), along_x, own, stage, count, sums))
        } else {
            int at = axis ? y : tile.z, start = lesser(starts[at] > 0 ? starts[at] : 0, last);
            floatN pivots[VECTORS];
            EACH_VECTOR sums[v] = pivots[v] = 0.0f;
            for (int k = 0; k < stage.taps; k++) {
                float weight = weights[k * length + at];
                int from = lesser(start + k, last);
                if (weight == 0.0f) continue;
                int first = index_of(array, axis ? tile.z : from, axis ? from : y, tile.x);
                fetch_row(source, array, first + (long)(axis ? 1 : stage.taps - 1) * array.plane_step, count);
                read_row(source, array, first, count, values);
                if (k == 0) EACH_VECTOR pivots[v] = finite_or_zero(values[v]);
                EACH_VECTOR sums[v] += weight * (values[v] - pivots[v]);
            }
            EACH_VECTOR sums[v] += pivots[v];
        }
        fetch_row(target.base, stage.target, index_of(stage.target, tile.z, y, tile.x) + (long)stage.target.plane_step, count);
        write_stretch(target, y, tile.x, count, sums);
    }
}
