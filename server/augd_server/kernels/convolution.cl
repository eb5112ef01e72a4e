// One layer of a small network: a bias, kernels of 1 or 3 along each axis, and a leaky ReLU. Edge voxels are repeated.

// Rows are summed this many at a time, from copies of the source's rows that have a vector's room at each end.
#define ROWS (LANES > 1 ? 8 : 1)
#define EACH_ROW UNROLLED for (int r = 0; r < ROWS; r++)

typedef union { floatN aligned; float at[TILE_X + 2 * LANES]; } Copy;
typedef struct __attribute__((packed)) { floatN lanes; } Shifted;
#define AT(start) ((Shifted *)(start))->lanes

INLINE int inside(int index, int length) { return lesser(index > 0 ? index : 0, length - 1); }

INLINE void copy_row(__global const float *row, int length, int x, int count, int reach, float *copy) {
    for (int next = 0; next < count; next += LANES) {
        int at = count < LANES ? 0 : lesser(next, count - LANES);
        AT(copy + at) = REINTERPRET(load_bits((__global const uchar *)row, 4, x + at, count < LANES ? count : LANES).low, float);
    }
    if (reach) copy[-1] = row[inside(x - 1, length)], copy[count] = row[inside(x + count, length)];
}

// Each vector that is read serves all the rows that it lies under.
INLINE void add_plane(Copy *copies, __global const float *weights, int height, int width, int vectors, floatN (*sums)[VECTORS]) {
    EACH_VECTOR {
        floatN own[ROWS];
        EACH_ROW own[r] = sums[r][v];
        UNROLLED for (int line = 0; line < ROWS + height - 1; line++)
            UNROLLED for (int dx = 0; dx < width; dx++) {
                floatN voxels = AT(copies[line].at + (v + 1) * LANES + dx - width / 2);
                EACH_ROW if (line >= r && line - r < height) own[r] += weights[(line - r) * width + dx] * voxels;
            }
        EACH_ROW sums[r][v] = own[r];
    }
}

KERNEL(convolution) {
    Memory memory = MEMORY;
    Convolution stage = *RECORD(Convolution);
    Array array = stage.source;
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    int block = tile.channel / stage.outputs, depth = stage.size[0], height = stage.size[1], width = stage.size[2];
    int numbers = 1 + stage.inputs * depth * height * width, count = LANES == 1 ? 1 : tile.x_stop - tile.x, vectors = vectors_in(count);
    __global const float *bias = IN_TABLE(float, stage.weights);
    bias += (size_t)(group_of(stage.groups, block) * stage.outputs + tile.channel % stage.outputs) * numbers;
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    target.dtype = FLOAT32, target.itemsize = 4;
    // Spare lanes are never stored, but a subnormal left there would be slow.
    Copy copies[ROWS + 2];
    for (int r = 0; r < ROWS + 2; r++) AT(copies[r].at + vectors * LANES + 1) = 0.0f;
    for (int y = tile.y; y < tile.y_stop; y += ROWS) {
        floatN sums[ROWS][VECTORS];
        __global const float *weights = bias + 1;
        EACH_ROW EACH_VECTOR sums[r][v] = *bias;
        for (int channel = block * stage.inputs; channel < (block + 1) * stage.inputs; channel++)
            for (int dz = 0; dz < depth; dz++, weights += height * width) {
                __global const float *plane = (__global const float *)channel_start(memory, array, channel);
                plane += index_of(array, inside(tile.z + dz - depth / 2, array.z), 0, 0);
                UNROLLED_ON_GPU for (int r = 0; r < ROWS + 2; r++)
                    if (r < ROWS + height - 1)
                        copy_row(plane + inside(y + r - height / 2, array.y) * array.row_step, array.x, tile.x, count, width / 2,
                                 copies[r].at + LANES);
                if (height == 3 && width == 3) add_plane(copies, weights, 3, 3, vectors, sums);
                else if (height == 3) add_plane(copies, weights, 3, 1, vectors, sums);
                else if (width == 3) add_plane(copies, weights, 1, 3, vectors, sums);
                else add_plane(copies, weights, 1, 1, vectors, sums);
            }
        EACH_ROW EACH_VECTOR sums[r][v] = sums[r][v] < 0.0f ? stage.leak * sums[r][v] : sums[r][v];
        for (int r = 0; r < ROWS && y + r < tile.y_stop; r++)
            for (int next = 0; next < count; next += LANES) {
                int at = count < LANES ? 0 : lesser(next, count - LANES);
                store_in_plane(target, y + r, tile.x + at, encode(AT((float *)sums[r] + at), FLOAT32));
            }
    }
}
