// The CPU's circular convolution, as a product of two matrices, one of numbers and one of vectors. Along X the voxels are
// the numbers and the weights the vectors, and along Y it is the other way round.

#define DEPTH 32   // terms whose factors are staged at once, to stay in the nearest cache
// The rows and vectors whose sums stay in registers.
#ifdef __AVX512F__
#define BLOCK_Y 8
#define BLOCK_X 2
#else
#define BLOCK_Y 4
#define BLOCK_X 1
#endif
#define EACH_IN_BLOCK UNROLLED for (int r = 0; r < BLOCK_Y; r++) UNROLLED for (int c = 0; c < width; c++)
#define EACH_FOLD _Pragma("unroll") for (int fold = 0; fold < 2; fold++) if (fold < stage.folds)
#define WEIGHTS(fold, at) REINTERPRET(LOAD_RUN(uint, weights + (fold * (extent.y / 2) + (at))), float)

typedef union { floatN vectors[DEPTH / LANES]; float at[DEPTH]; } Numbers;
typedef struct { floatN vectors[DEPTH][VECTORS]; Numbers numbers[TILE_Y]; } Factors;

INLINE void multiply_block(const Factors *factors, int row, int v, int width, int terms, floatN (*sums)[VECTORS]) {
    floatN block[BLOCK_Y][BLOCK_X];
    EACH_IN_BLOCK block[r][c] = sums[row + r][v + c];
    for (int k = 0; k < terms; k++) EACH_IN_BLOCK block[r][c] += factors->numbers[row + r].at[k] * factors->vectors[k][v + c];
    EACH_IN_BLOCK sums[row + r][v + c] = block[r][c];
}

INLINE void multiply(const Factors *factors, int rows, int vectors, int terms, floatN (*sums)[VECTORS]) {
    for (int row = 0; row < rows; row += BLOCK_Y) {
        int v = 0;
        for (; v + BLOCK_X <= vectors; v += BLOCK_X) multiply_block(factors, row, v, BLOCK_X, terms, sums);
        if (v < vectors) multiply_block(factors, row, v, 1, terms, sums);
    }
}

KERNEL(circular) {
    Memory memory = MEMORY;
    Circular stage = *RECORD(Circular);
    if (stage.transform) {
        convolve_lines(memory, stage, UNIT);
        return;
    }
    Array array = stage.source, folded = folded_source(stage);
    Tile tile;
    if (!find_tile(UNIT, folded, array.channels, &tile)) return;

    int2 extent = IN_TABLE(int2, stage.rows)[group_of(stage.groups, tile.channel)];
    __global const float *weights = IN_TABLE(float, (uint)extent.x);
    __global const uchar *source = channel_start(memory, array, tile.channel);
    int length = stage.along_x ? folded.x : folded.y, count = tile.x_stop - tile.x;
    int other = (stage.folds - 1) * length * (stage.along_x ? 1 : array.row_step);
    int rows = (tile.y_stop - tile.y + BLOCK_Y - 1) / BLOCK_Y * BLOCK_Y;
    int vectors = vectors_in(count);

    floatN sums[2][TILE_Y][VECTORS] __attribute__((aligned(64)));
    Factors factors[2] __attribute__((aligned(64)));
    for (int row = 0; row < rows; row++) EACH_VECTOR sums[0][row][v] = sums[1][row][v] = 0.0f;
    floatN pivots[TILE_Y];  // of each row along X, and otherwise of each vector
    float gain = IN_TABLE(float, stage.gains)[group_of(stage.groups, tile.channel)];
    for (int n = 0; n < (stage.along_x ? rows : vectors); n++) {
        int y = stage.along_x ? lesser(tile.y + n, folded.y - 1) : 0, x = stage.along_x ? 0 : tile.x + n * LANES;
        pivots[n] = pivots_of(source, stage, index_of(array, tile.z, y, x), stage.along_x ? 1 : array.x - x);
    }
    for (int first = 0; first < length && extent.y >= 0; first += DEPTH) {
        int terms = lesser(length - first, DEPTH);
        for (int k = 0; k < terms; k++) {
            long ahead = index_of(array, tile.z, 0, tile.x) + (long)(first + k + ROWS_AHEAD) * array.row_step;
            if (!stage.along_x) EACH_FOLD fetch_row(source, array, ahead + fold * other, count);
            EACH_VECTOR {
                int x = lesser(tile.x + v * LANES, folded.x - 1), at = index_of(array, tile.z, stage.along_x ? 0 : first + k, x);
                if (!stage.along_x) load_folds(source, array, at, array.x - x, other, pivots[v], &factors[0].vectors[k][v], &factors[1].vectors[k][v]);
                else EACH_FOLD factors[fold].vectors[k][v] = WEIGHTS(fold, length + x - first - k);
            }
        }
        for (int row = 0; row < rows; row++)
            for (int k = 0; k < terms; k += LANES) {
                int y = lesser(tile.y + row, folded.y - 1), v = k / LANES;
                if (stage.along_x) load_folds(source, array, index_of(array, tile.z, y, first + k), terms - k, other, pivots[row],
                                              &factors[0].numbers[row].vectors[v], &factors[1].numbers[row].vectors[v]);
                else EACH_FOLD factors[fold].numbers[row].vectors[v] = WEIGHTS(fold, length - 1 - y + first + k);
            }
        EACH_FOLD multiply(&factors[fold], rows, vectors, terms, sums[fold]);
    }

    Array before = stage.addend.channels ? stage.addend : array;
    __global const uchar *earlier = channel_start(memory, before, tile.channel);
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    for (int row = 0; row < rows && tile.y + row < tile.y_stop; row++)
        for (int part = 0; part < stage.folds; part++) {
            int y = tile.y + row + (stage.along_x ? 0 : part * length), x = tile.x + (stage.along_x ? part * length : 0);
            floatN values[VECTORS];
            long ahead = index_of(array, tile.z, y, x) + (long)ROWS_AHEAD * array.row_step;
            fetch_row(earlier, before, ahead, count);
            values[vectors - 1] = 0.0f;
            read_stretch(earlier, before, index_of(array, tile.z, y, x), count, (float *)values);
            if (extent.y >= 0) EACH_VECTOR {
                floatN of_sum = sums[0][row][v] + gain * pivots[stage.along_x ? row : v];
                values[v] = unfolded(&stage, values[v], part, of_sum, sums[1][row][v]);
            }
            restore_bad(memory, &stage, tile.channel, tile.z, y, x, count, values);
            target.length = x + count;  // the rest of the row is another tile's
            write_stretch(target, y, x, count, values);
        }
}
