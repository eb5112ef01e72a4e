// A circular convolution over a whole axis, which is what a mask along one axis of k-space comes to.
//
// It is a product of two matrices, one of numbers and one of vectors. Along X the voxels are the numbers and the weights
// the vectors, and along Y it is the other way round. Z is Y of an array whose planes are taken as rows.

#define DEPTH (LANES == 1 ? 1 : 32)  // terms whose factors are staged at once, to stay in the nearest cache
#define BLOCK_Y 4                    // with BLOCK_X, the sums that stay in registers
#define BLOCK_X (LANES == 1 ? 1 : 2)
#define EACH_IN_BLOCK \
    _Pragma("unroll") for (int r = 0; r < BLOCK_Y; r++) _Pragma("unroll") for (int c = 0; c < BLOCK_X; c++)

typedef union { floatN vectors[DEPTH / LANES]; float at[DEPTH]; } Numbers;

INLINE floatN finite_values(__global const uchar *base, Array array, int first, int count) {
    floatN value = load_values(base, array, first, count);
    return is_finite(value) ? value : 0.0f;
}

KERNEL(circular) {
    Memory memory = MEMORY;
    Circular stage = *RECORD(Circular);
    Array array = stage.source;
    Tile tile;
    if (!find_tile(UNIT, array, array.channels, &tile)) return;

    // The weights come twice over, and then a margin.
    int2 extent = IN_TABLE(int2, stage.rows)[group_of(stage.groups, tile.channel)];
    __global const float *weights = IN_TABLE(float, (uint)extent.x);
    __global const uchar *source = channel_start(memory, array, tile.channel);
    int length = extent.y < 0 ? 0 : stage.along_x ? array.x : array.y, count = tile.x_stop - tile.x;
    int rows = LANES == 1 ? TILE_Y : (tile.y_stop - tile.y + BLOCK_Y - 1) / BLOCK_Y * BLOCK_Y;
    int columns = LANES == 1 ? 1 : (count + BLOCK_X * LANES - 1) / (BLOCK_X * LANES) * BLOCK_X;

    floatN sums[TILE_Y][VECTORS], vectors[DEPTH][VECTORS];
    Numbers numbers[TILE_Y];
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++) sums[row][column] = 0.0f;
    for (int first = 0; first < length; first += DEPTH) {
        int terms = DEPTH == 1 ? 1 : lesser(length - first, DEPTH);
        for (int k = 0; k < terms; k++)
            for (int column = 0; column < columns; column++) {
                int x = lesser(tile.x + column * LANES, array.x - 1);
                if (stage.along_x) vectors[k][column] = REINTERPRET(LOAD_RUN(uint, weights + (length + x - first - k)), float);
                else vectors[k][column] = finite_values(source, array, index_of(array, tile.z, first + k, x), array.x - x);
            }
        for (int row = 0; row < rows; row++) {
            int y = lesser(tile.y + row, array.y - 1), start = index_of(array, tile.z, y, 0);
            if (stage.along_x)
                for (int k = 0; k < terms; k += LANES)
                    numbers[row].vectors[k / LANES] = finite_values(source, array, start + first + k, terms - k);
            else for (int k = 0; k < terms; k++) numbers[row].at[k] = weights[length + y - first - k];
        }
        for (int row = 0; row < rows; row += BLOCK_Y)
            for (int column = 0; column < columns; column += BLOCK_X) {
                floatN block[BLOCK_Y][BLOCK_X];
                EACH_IN_BLOCK block[r][c] = sums[row + r][column + c];
                for (int k = 0; k < terms; k++) EACH_IN_BLOCK block[r][c] += numbers[row + r].at[k] * vectors[k][column + c];
                EACH_IN_BLOCK sums[row + r][column + c] = block[r][c];
            }
    }

    bool adds = stage.addend.channels;
    Array before = adds ? stage.addend : array;
    __global const uchar *earlier = channel_start(memory, before, tile.channel);
    __global uchar *target = channel_start(memory, stage.target, tile.channel);
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++) {
            int left = count - column * LANES;
            if (tile.y + row >= tile.y_stop || left <= 0) continue;
            int first = index_of(array, tile.z, tile.y + row, tile.x + column * LANES);
            floatN value = load_values(earlier, before, first, left);
            if (length) value = is_finite(value) ? (adds ? value : (floatN)0.0f) + sums[row][column] : value;
            store_values(target, stage.target, first, left, value);
        }
}
