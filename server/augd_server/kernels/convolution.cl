// One layer of a small network: a bias, kernels of 1 or 3 along each axis, and a leaky ReLU. Edge voxels are repeated.

INLINE floatN shifted_run(__global const uchar *row, Array floats, int x) {
    if (x >= 0 && x + LANES <= floats.x) return load_values(row, floats, x, LANES);
#if LANES > 1
    if (x == -1 && floats.x >= LANES) return load_values(row, floats, 0, LANES).s00123456789abcde;
    if (x > 0 && x - 1 + LANES == floats.x) return load_values(row, floats, x - 1, LANES).s123456789abcdeff;
#endif
    return gather_values(row, floats, clamp_index(LANE_INDEX + x, floats.x - 1));
}

#define SUMS (LANES > 1 ? 4 : 1)  // vectors that stay in registers together
#define EACH_SUM UNROLLED for (int s = 0; s < SUMS; s++)

// With `is_inside`, no read passes an end of its row.
INLINE void convolve(Memory memory, Convolution stage, __global const float *weights, int first_channel, int z, int y,
                     const int *x, bool is_inside, int width, floatN *sums) {
    Array floats = known_as(stage.source, FLOAT32, 4);
    EACH_SUM sums[s] = *weights;
    for (int channel = first_channel; channel < first_channel + stage.inputs; channel++)
        for (int dz = -stage.size[0] / 2; dz <= stage.size[0] / 2; dz++)
            for (int dy = -stage.size[1] / 2; dy <= stage.size[1] / 2; dy++) {
                int plane = lesser(z + dz > 0 ? z + dz : 0, floats.z - 1), line = lesser(y + dy > 0 ? y + dy : 0, floats.y - 1);
                __global const uchar *row = channel_start(memory, floats, channel) + 4 * (size_t)index_of(floats, plane, line, 0);
                UNROLLED for (int dx = -width / 2; dx <= width / 2; dx++) {
                    float weight = *++weights;
                    EACH_SUM sums[s] += weight * (is_inside ? load_values(row, floats, x[s] + dx, LANES) : shifted_run(row, floats, x[s] + dx));
                }
            }
}

KERNEL(convolution) {
    Memory memory = MEMORY;
    Convolution stage = *RECORD(Convolution);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    int block = tile.channel / stage.outputs, first = block * stage.inputs, length = stage.target.x, reach = stage.size[2] / 2;
    int numbers = 1 + stage.inputs * stage.size[0] * stage.size[1] * stage.size[2];
    __global const float *weights = IN_TABLE(float, stage.weights);
    weights += (size_t)(group_of(stage.groups, block) * stage.outputs + tile.channel % stage.outputs) * numbers;
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    target.itemsize = 4;
    // The last vectors of a row overlap, so that all are whole.
    int last = tile.x_stop - LANES > tile.x ? tile.x_stop - LANES : tile.x;
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int start = tile.x; start < tile.x_stop; start += SUMS * LANES) {
            int x[SUMS];
            floatN sums[SUMS];
            EACH_SUM x[s] = lesser(start + s * LANES, last);
            bool is_inside = x[0] >= reach && x[SUMS - 1] + LANES + reach <= length;
            if (is_inside && reach) convolve(memory, stage, weights, first, tile.z, y, x, true, 3, sums);
            else if (is_inside) convolve(memory, stage, weights, first, tile.z, y, x, true, 1, sums);
            else if (reach) convolve(memory, stage, weights, first, tile.z, y, x, false, 3, sums);
            else convolve(memory, stage, weights, first, tile.z, y, x, false, 1, sums);
            EACH_SUM store_in_plane(target, y, x[s], encode(sums[s] < 0.0f ? stage.leak * sums[s] : sums[s], FLOAT32));
        }
}
