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

// The two voxels, of those that the source holds, that survive in the coarse cells on either side of `index`.
INLINE Pair survivors(Coarsen stage, __global const int *size, int axis, intN index, intN *first_cell) {
    int origin = stage.origin[axis], fine = stage.frame[axis];
    int held = ALONG(axis, stage.source), coarse = size[axis];
    intN rest, unused, cell = divided(2 * (index + origin) + 1, coarse, fine, 2 * fine, &rest);
    rest = cell < 0 ? 0 : rest;
    *first_cell = cell = cell < 0 ? 0 : cell;
    intN next = (rest != 0) & (cell + 1 < coarse) ? cell + 1 : cell;
    Pair pair = {{{clamp_index(divided(2 * cell + 1, fine, 0, 2 * coarse, &unused) - origin, held - 1), 0},
                  {clamp_index(divided(2 * next + 1, fine, 0, 2 * coarse, &unused) - origin, held - 1), 0}},
                 to_float(rest) / (float)(2 * fine)};
    return pair;
}

#if LANES > 1

INLINE Four as_four(Pair pair) {
    Four four = {{pair.tap[0], pair.tap[0], pair.tap[1], pair.tap[1]}, pair.t};
    return four;
}

INLINE void map_survivors(Separable *work, Coarsen stage, __global const int *size) {
    intN cell, element;
    for (int v = 0; v * LANES < work->count; v++) {
        Pair pair = survivors(stage, size, 2, voxels_of(work, v, &element), &cell);
        set_across(work, v, as_four(pair), element, 0);
    }
#pragma unroll 1
    for (int axis = 0; axis < 2; axis++)
        for (int at = 0, count = axis ? work->rows : work->planes; at < count; at += LANES) {
            Pair pair = survivors(stage, size, axis, clamp_index(LANE_INDEX + at, count - 1) + ALONG(axis, work->corner), &cell);
            set_reads(axis ? &work->down : &work->deep, at, as_four(pair), cell, 0);
        }
}

KERNEL(coarsen) {
    Memory memory = MEMORY;
    Coarsen stage = *RECORD(Coarsen);
    Separable work;
    if (!find_separable(UNIT, stage.source, stage.target, RECORD(Coarsen)->box, LINEAR, &work)) return;

    for (int channel = 0, mapped = -1; channel < channels_apart(stage.source); channel++) {
        int group = group_of(stage.groups, channel);
        if (group != mapped) map_survivors(&work, stage, IN_TABLE(int, stage.sizes) + 3 * (mapped = group));
        resample(memory, &work, channel);
    }
}

#else

// A source row of both planes, enlarged along X.
typedef struct { float front, back; int y; } Enlarged;

INLINE Enlarged enlarged(Source source, Pair z, Tap y, Pair x) {
#define IN_PLANE(k) blend(value_at(source, z.tap[k], y, x.tap[0]), value_at(source, z.tap[k], y, x.tap[1]), x.t)
    Enlarged row = {IN_PLANE(0), z.t > 0.0f ? IN_PLANE(1) : 0.0f, y.index};
    return row;
}

KERNEL(coarsen) {
    Memory memory = MEMORY;
    Coarsen stage = *RECORD(Coarsen);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const int *size = IN_TABLE(int, stage.sizes) + 3 * group_of(stage.groups, tile.channel);
    Source source = {channel_start(memory, stage.source, tile.channel), stage.source};
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    int cell;
    Pair z = survivors(stage, size, 0, tile.z, &cell), x = survivors(stage, size, 2, tile.x, &cell);
    // Neighbouring rows lie between the same survivors, or share one.
    Enlarged upper = {0.0f, 0.0f, -1}, lower = upper;
    for (int row = tile.y; row < tile.y_stop; row++) {
        Pair y = survivors(stage, size, 1, row, &cell);
        if (upper.y != y.tap[0].index) upper = lower.y == y.tap[0].index ? lower : enlarged(source, z, y.tap[0], x);
        if (lower.y != y.tap[1].index) lower = upper.y == y.tap[1].index ? upper : enlarged(source, z, y.tap[1], x);
        float value = blend(upper.front, lower.front, y.t);
        if (z.t > 0.0f) value = blend(value, blend(upper.back, lower.back, y.t), z.t);
        store_row(target, row, tile.x, 1, &value);
    }
}

#endif
