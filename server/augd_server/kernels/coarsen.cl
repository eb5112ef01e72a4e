// Low resolution: the nearest voxel for each cell of a coarser grid, enlarged again linearly.

// (a * b - c) / d in whole numbers, so that a tie falls the same way on every device. The product may not fit an int, but what
// a float's estimate leaves of it does.
INLINE intN divided(intN a, int b, int c, int d, intN *rest) {
    float per_d = 1.0f / d;
    intN whole = truncated((to_float(a) * (float)b - (float)c) * per_d);
    intN left = REINTERPRET(REINTERPRET(a, uint) * (uint)b - (uint)c - REINTERPRET(whole, uint) * (uint)d, int);
    intN more = truncated(to_float(left) * per_d + 64.5f) - 64;
    left -= more * d;
    *rest = left < 0 ? left + d : left;
    return whole + (left < 0 ? more - 1 : more);
}

// The two voxels, of the `held` from `origin` on, that survive in the coarse cells on either side of `index`.
INLINE Pair survivors(intN index, int origin, int held, int fine, int coarse) {
    intN rest, unused, cell = divided(2 * (index + origin) + 1, coarse, fine, 2 * fine, &rest);
    rest = cell < 0 ? 0 : rest;
    cell = cell < 0 ? 0 : cell;
    intN next = (rest != 0) & (cell + 1 < coarse) ? cell + 1 : cell;
    Pair pair = {{{clamp_index(divided(2 * cell + 1, fine, 0, 2 * coarse, &unused) - origin, held - 1), 0},
                  {clamp_index(divided(2 * next + 1, fine, 0, 2 * coarse, &unused) - origin, held - 1), 0}},
                 to_float(rest) / (float)(2 * fine)};
    return pair;
}

// What a vector of the tile reads of a row, which lies from `first` to `last`.
typedef struct { Pair pair; int first, last; } Across;

// A source row of both planes, enlarged along X.
typedef struct { floatN front[VECTORS], back[VECTORS]; int y; } Enlarged;

INLINE void enlarge_in_plane(__global const uchar *base, Array array, int first, const Across *x, int vectors, floatN *row) {
    base += (size_t)first * array.itemsize;
#define SURVIVOR(n) gather_near(base, array, x[v].pair.tap[n].index, x[v].first, x[v].last)
    EACH_VECTOR row[v] = blend(SURVIVOR(0), SURVIVOR(1), x[v].pair.t);
}

INLINE void enlarge(__global const uchar *base, Array array, Pair z, int y, const Across *x, int vectors, Enlarged *row) {
    if (row->y == y) return;
    row->y = y;
#pragma unroll 1
    for (int k = 0; k < (some(z.t > 0.0f) ? 2 : 1); k++) {
        int first = index_of(array, first_lane(k ? z.tap[1].index : z.tap[0].index), y, 0);
        floatN *values = k ? row->back : row->front;
        WITH_DTYPE(array, enlarge_in_plane(base, known_as(array, dtype, itemsize), first, x, vectors, values))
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
    Pair z = survivors(tile.z, stage.origin[0], array.z, stage.frame[0], size[0]), down;
    Across along_x[VECTORS];
    EACH_VECTOR {
        Pair x = survivors(clamp_index(LANE_INDEX + tile.x + v * LANES, tile.x_stop - 1), stage.origin[2], array.x, stage.frame[2], size[2]);
        Across across = {x, first_lane(x.tap[0].index), largest_lane(x.tap[1].index)};
        along_x[v] = across;
    }
    // Neighbouring rows lie between the same survivors, or share one.
    Enlarged rows[2];
    rows[0].y = rows[1].y = -1;
    for (int row = tile.y; row < tile.y_stop; row++) {
        int lane = (row - tile.y) % LANES;
        if (!lane) down = survivors(clamp_index(LANE_INDEX + row, tile.y_stop - 1), stage.origin[1], array.y, stage.frame[1], size[1]);
        UintLanes aboves = {REINTERPRET(down.tap[0].index, uint)}, belows = {REINTERPRET(down.tap[1].index, uint)};
        FloatLanes shares = {down.t};
        int above = aboves.lane[lane], below = belows.lane[lane], slot = rows[1].y == above;
        Enlarged *upper = rows + slot, *lower = below == above ? upper : rows + !slot;
        enlarge(source, array, z, above, along_x, vectors, upper);
        enlarge(source, array, z, below, along_x, vectors, lower);
        floatN values[VECTORS];
        EACH_VECTOR values[v] = blend(upper->front[v], lower->front[v], shares.lane[lane]);
        if (some(z.t > 0.0f)) EACH_VECTOR values[v] = blend(values[v], blend(upper->back[v], lower->back[v], shares.lane[lane]), z.t);
        write_stretch(target, row, tile.x, count, values);
    }
}
