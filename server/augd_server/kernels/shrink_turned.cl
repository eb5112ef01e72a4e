// The CPU's linear sampling of a filtered array at any positions, where those are so few that it costs least to filter only
// the four voxels around each.

#if LANES > 1

#define WIDEST_FILTER 1023

INLINE float weighted_sum(__global const float *weights, int count, const float *values) {
    FloatLanes sums = {(floatN)0.0f};
    int k = 0;
    for (; k + LANES <= count; k += LANES) sums.vector += REINTERPRET(LOAD_RUN(uint, weights + k), float) * RUN(values + k);
    float sum = 0.0f;
    for (; k < count; k++) sum += weights[k] * values[k];
    UNROLLED for (int lane = 0; lane < LANES; lane++) sum += sums.lane[lane];
    return sum;
}

// `lines` filter along Y, and `weights` along X. Two taps are equal or neighbours under any border but wrap.
INLINE floatN filtered_in_plane(Lines *lines, __global const float *weights, int count, Tap z, Pair y, Pair x) {
    Array array = lines->source.array;
    int top = lesser(y.tap[0].index.s0, y.tap[1].index.s0), first = lesser(x.tap[0].index.s0, x.tap[1].index.s0) - count / 2;
    // Whole vectors of the columns under the weights. Voxel n of a row is at `first - LANES + n`.
    int left = first < 0 ? 0 : lesser(first, array.x - LANES), right = lesser(first + count + 1, array.x), shift = LANES - first;
    int last = right - LANES < left ? left : right - LANES;
    float rows[2][WIDEST_FILTER + 1 + 2 * LANES];
    for (int next = left; next < right; next += BUNDLE * LANES) {
        floatN sums[2 * BUNDLE];
        EACH_IN_BUNDLE lines->starts[b] = index_of(array, z.index.s0, 0, lesser(next + b * LANES, last));
        filter_twice(lines, top, sums);
        EACH_IN_BUNDLE for (int row = 0; row < 2; row++) RUN(rows[row] + lesser(next + b * LANES, last) + shift) = sums[row * BUNDLE + b];
    }
    // The voxel after the last of a row is no tap, and its weights may reflect to before `left`.
    for (int at = first < 0 ? first : array.x; at <= first + count; at = at == -1 ? array.x : at + 1) {
        int from = reflected(at, array.x);
        for (int row = 0; row < 2; row++) rows[row][at + shift] = rows[row][(from < left ? left : from) + shift];
    }
    floatN corners[2][2];
    for (int j = 0; j < 2; j++)
        for (int i = 0; i < 2; i++) {
            float value = weighted_sum(weights, count, rows[y.tap[j].index.s0 != top] + LANES + (x.tap[i].index.s0 != first + count / 2));
            corners[j][i] = z.outside | y.tap[j].outside | x.tap[i].outside ? lines->source.fill : value;
        }
    return blend(blend(corners[0][0], corners[0][1], x.t), blend(corners[1][0], corners[1][1], x.t), y.t);
}

INLINE void sample_filtered(Memory memory, const Shrink *stage, Corner corner) {
    Array array = stage->layer.source, grid = stage->layer.target, positions = stage->positions;
    Lines lines = {source_of(memory, stage->layer, corner.channel, stage->border), IN_TABLE(float, stage->weights), stage->count,
                   array.y, array.row_step};
    lines.in_runs = true;
    lines.later = BUNDLE * LANES;
    Plane target = plane_of(memory, grid, corner.channel, corner.z);
    int count = lesser(stage->span, grid.x - corner.x), border = stage->border;
    union { floatN vectors[VECTORS]; float at[TILE_X]; } values = {{0.0f}};
    for (int n = 0; n < count; n++) {
        int at = index_of(positions, corner.z + 1, corner.y + 1, corner.x + n + 1);
#define COORDINATE(axis) load_values(channel_start(memory, positions, axis), known_as(positions, FLOAT32, 4), at, 1)
        Position p = {COORDINATE(0), COORDINATE(1), COORDINATE(2)};
        p = within_layer(stage->layer, p);
        values.at[n] = lines.source.fill;
        if (all_fill(lines.source, p, 1.0f)) continue;
        Pair z = pair_at(p.z, array.z, border), y = pair_at(p.y, array.y, border), x = pair_at(p.x, array.x, border);
        floatN value = 0.0f;
#pragma unroll 1
        for (int k = 0; k <= (z.t.s0 > 0.0f); k++) {
            floatN in_plane = filtered_in_plane(&lines, lines.weights + lines.count, stage->count_along_x, z.tap[k], y, x);
            value = k ? blend(value, in_plane, z.t) : in_plane;
        }
        values.at[n] = value.s0;
    }
    write_stretch(target, corner.y, corner.x, count, values.vectors);
}

#endif
