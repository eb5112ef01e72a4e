// Stages that mix neighbouring voxels on a fixed grid.

INLINE int reflected(int index, int length) {
    if (index >= 0 && index < length) return index;
    int rest = (index < 0 ? -1 - index : index) % (2 * length);
    return rest < length ? rest : 2 * length - 1 - rest;
}

// The voxels `shift` places along `axis` from (z, y, x).
INLINE floatN shifted(__global const uchar *base, Array array, int axis, int shift, int z, int y, int x) {
    if (axis == 0) z = reflected(z + shift, array.z);
    else if (axis == 1) y = reflected(y + shift, array.y);
    else if (x + shift >= 0 && x + shift + LANES <= array.x) x += shift;
    else {
        intN index = tap_at(LANE_INDEX + (x + shift), array.x, REFLECT).index;
        return gather_values(base, array, index_of(array, z, y, 0) + index);
    }
    return load_values(base, array, index_of(array, z, y, x), array.x - x);
}

#define VECTORS (TILE_X / LANES)

KERNEL(filter) {
    Memory memory = MEMORY;
    Filter stage = *RECORD(Filter);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    int2 extent = IN_TABLE(int2, stage.rows)[group_of(stage.groups, tile.channel)];
    __global const float *weights = IN_TABLE(float, (uint)extent.x);
    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    __global uchar *target = channel_start(memory, stage.target, tile.channel);
    int count = tile.x_stop - tile.x, vectors = VECTORS == 1 ? 1 : (count + LANES - 1) / LANES;
    for (int y = tile.y; y < tile.y_stop; y++) {
        floatN sums[VECTORS];
        for (int v = 0; v < vectors; v++) sums[v] = 0.0f;
        for (int k = 0; k < extent.y; k++)
            for (int v = 0; v < vectors; v++)
                sums[v] += weights[k] * shifted(source, stage.source, stage.axis, k - extent.y / 2, tile.z, y, tile.x + v * LANES);
        int first = index_of(stage.target, tile.z, y, tile.x);
        for (int v = 0; v < vectors; v++) store_values(target, stage.target, first + v * LANES, count - v * LANES, sums[v]);
    }
}

// The two voxels, of the `held` from `origin` on, that survive in the coarse cells on either side of `index`.
INLINE int2 survivors(int index, int origin, int held, int fine, int coarse, float *t) {
    // In whole numbers, so that a tie falls the same way on every device.
    long twice = 2L * fine, above = (2L * (index + origin) + 1) * coarse - fine;
    above = above > 0 ? above : 0;
    long cell = above / twice, next = cell + (above % twice != 0 && cell + 1 < coarse);
    *t = (float)(above % twice) / twice;
    long2 voxels = (long2)(2 * cell + 1, 2 * next + 1) * (long)fine / (2L * coarse) - (long)origin;
    return convert_int2(clamp(voxels, (long2)0, (long2)(held - 1L)));  // Oclgrind misreads scalar bounds
}

INLINE Pair lane_survivors(int first, int step, int origin, int held, int fine, int coarse) {
    UintLanes low, high;
    FloatLanes t;
    int2 voxels = 0;
    for (int lane = 0; lane < LANES; lane++) {
        if (step || !lane) voxels = survivors(first + lane, origin, held, fine, coarse, &t.lane[lane]);
        else t.lane[lane] = t.lane[0];
        low.lane[lane] = voxels.x;
        high.lane[lane] = voxels.y;
    }
    Pair pair = {{{REINTERPRET(low.vector, int), 0}, {REINTERPRET(high.vector, int), 0}}, t.vector};
    return pair;
}

KERNEL(coarsen) {
    Memory memory = MEMORY;
    Coarsen stage = *RECORD(Coarsen);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const int *size = IN_TABLE(int, stage.sizes) + 3 * group_of(stage.groups, tile.channel);
    Array array = stage.source;
    Source source = {channel_start(memory, array, tile.channel), array, NEAREST_BORDER, 0.0f, (uint2)0};
    __global uchar *target = channel_start(memory, stage.target, tile.channel);
    int count = tile.x_stop - tile.x, vectors = VECTORS == 1 ? 1 : (count + LANES - 1) / LANES;
    Pair z = lane_survivors(tile.z, 0, stage.origin[0], array.z, stage.frame[0], size[0]), along_x[VECTORS];
    for (int v = 0; v < vectors; v++)
        along_x[v] = lane_survivors(tile.x + v * LANES, 1, stage.origin[2], array.x, stage.frame[2], size[2]);
    for (int row = tile.y; row < tile.y_stop; row++) {
        Pair y = lane_survivors(row, 0, stage.origin[1], array.y, stage.frame[1], size[1]);
        for (int v = 0; v < vectors; v++) {
            floatN value = linear_in_plane(source, z.tap[0], y, along_x[v]);
            if (some(z.t > 0.0f)) value = blend(value, linear_in_plane(source, z.tap[1], y, along_x[v]), z.t);
            store_values(target, stage.target, index_of(array, tile.z, row, tile.x + v * LANES), count - v * LANES, value);
        }
    }
}
