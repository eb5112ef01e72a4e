// Low resolution: the nearest voxel for each cell of a coarser grid, enlarged again linearly.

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

// A source row of both planes, enlarged along X.
typedef struct { floatN front[VECTORS], back[VECTORS]; int y; } Enlarged;

INLINE void enlarge_in_plane(__global const uchar *base, Array array, int first, const Pair *x, int vectors, floatN *row) {
    base += (size_t)first * array.itemsize;
    EACH_VECTOR
        row[v] = blend(gather_values(base, array, x[v].tap[0].index), gather_values(base, array, x[v].tap[1].index), x[v].t);
}

INLINE void enlarge(__global const uchar *base, Array array, Pair z, int y, const Pair *x, int vectors, Enlarged *row) {
    if (row->y == y) return;
    row->y = y;
#pragma unroll 1
    for (int k = 0; k < (some(z.t > 0.0f) ? 2 : 1); k++) {
        int first = index_of(array, first_lane(k ? z.tap[1].index : z.tap[0].index), y, 0);
        floatN *values = k ? row->back : row->front;
        if (array.dtype == FLOAT32) enlarge_in_plane(base, known_as(array, FLOAT32, 4), first, x, vectors, values);
        else enlarge_in_plane(base, array, first, x, vectors, values);
    }
}

KERNEL(coarsen) {
    Memory memory = MEMORY;
    Coarsen stage = *RECORD(Coarsen);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const int *size = IN_TABLE(int, stage.sizes) + 3 * group_of(stage.groups, tile.channel);
    Array array = stage.source;
    __global const uchar *source = channel_start(memory, array, tile.channel);
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    int count = tile.x_stop - tile.x, vectors = vectors_in(count);
    Pair z = lane_survivors(tile.z, 0, stage.origin[0], array.z, stage.frame[0], size[0]), along_x[VECTORS];
    EACH_VECTOR along_x[v] = lane_survivors(tile.x + v * LANES, 1, stage.origin[2], array.x, stage.frame[2], size[2]);
    // Neighbouring rows lie between the same survivors, or share one.
    Enlarged rows[2];
    rows[0].y = rows[1].y = -1;
    for (int row = tile.y; row < tile.y_stop; row++) {
        Pair y = lane_survivors(row, 0, stage.origin[1], array.y, stage.frame[1], size[1]);
        int above = first_lane(y.tap[0].index), below = first_lane(y.tap[1].index), slot = rows[1].y == above;
        Enlarged *upper = rows + slot, *lower = below == above ? upper : rows + !slot;
        enlarge(source, array, z, above, along_x, vectors, upper);
        enlarge(source, array, z, below, along_x, vectors, lower);
        floatN values[VECTORS];
        EACH_VECTOR values[v] = blend(upper->front[v], lower->front[v], y.t);
        if (some(z.t > 0.0f)) EACH_VECTOR values[v] = blend(values[v], blend(upper->back[v], lower->back[v], y.t), z.t);
        store_row(target, row, tile.x, count, values);
    }
}
