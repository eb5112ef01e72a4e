// Filters some lines along an axis, at one voxel of each and at the next.

// A bundle is some vectors that share their positions along the axis. Along X they lie in neighbouring rows, and otherwise
// side by side.
#define BUNDLE (LANES > 1 ? 4 : 1)
#define EACH_IN_BUNDLE UNROLLED for (int b = 0; b < BUNDLE; b++)

// The lines along the axis begin at `starts`, and each lane's is `across` from there. With `in_runs`, those are neighbours in
// memory. A later row reads the elements that are `later` on.
typedef struct { Source source; __global const float *weights; int count, length, step, starts[BUNDLE]; intN across; long later;
                 bool in_runs; } Lines;

// At `shift` past `index`. Where that is known to be `inside`, no lane's offset changes with the shift.
INLINE void read_lines(const Lines *lines, bool in_runs, bool inside, intN index, int shift, floatN *values) {
    __global const uchar *base = lines->source.base;
    Array array = lines->source.array;
    if (in_runs) {
        int at = first_lane(index) + shift, offset = (inside ? at : reflected(at, lines->length)) * lines->step;
        base += (size_t)offset * array.itemsize;
        fetch_row(base, array, lines->starts[0] + lines->later, BUNDLE * LANES);
        EACH_IN_BUNDLE values[b] = load_values(base, array, lines->starts[b], LANES);
    } else {
        intN offsets = (inside ? index : tap_at(index + shift, lines->length, REFLECT).index) * lines->step + lines->across;
        if (inside) base += (size_t)shift * lines->step * array.itemsize;
        EACH_IN_BUNDLE values[b] = gather_values(base + (size_t)lines->starts[b] * array.itemsize, array, offsets);
    }
}

// The filtered lines where the weights start at `first`, and at the next voxel. They share all reads but one.
INLINE void filter_twice_as(Lines lines, bool in_runs, bool inside, intN first, floatN *sums) {
    floatN here[BUNDLE], next[BUNDLE], last[BUNDLE], newest[BUNDLE];
    read_lines(&lines, in_runs, inside, first, 0, last);
    EACH_IN_BUNDLE here[b] = next[b] = -0.0f;
    for (int k = 0; k < lines.count; k++) {
        float weight = lines.weights[k];
        read_lines(&lines, in_runs, inside, first, k + 1, newest);
        EACH_IN_BUNDLE {
            here[b] += weight * last[b];
            next[b] += weight * newest[b];
            last[b] = newest[b];
        }
    }
    EACH_IN_BUNDLE sums[b] = here[b], sums[BUNDLE + b] = next[b];
}

INLINE Lines lines_as(Lines lines, int dtype, int itemsize) {
    lines.source.array = known_as(lines.source.array, dtype, itemsize);
    return lines;
}

INLINE void filter_twice(const Lines *lines, intN index, floatN *sums) {
    int dtype = lines->source.array.dtype;
    intN first = index - lines->count / 2;
    bool inside = every((first >= 0) & (first + lines->count < lines->length));
    if (lines->in_runs && dtype == FLOAT32) filter_twice_as(lines_as(*lines, FLOAT32, 4), true, false, first, sums);
    else if (lines->in_runs && dtype == UINT8) filter_twice_as(lines_as(*lines, UINT8, 1), true, false, first, sums);
    else if (lines->in_runs && dtype == UINT16) filter_twice_as(lines_as(*lines, UINT16, 2), true, false, first, sums);
    else if (lines->in_runs && dtype == INT16) filter_twice_as(lines_as(*lines, INT16, 2), true, false, first, sums);
    else if (lines->in_runs) filter_twice_as(*lines, true, false, first, sums);
    else if (inside && dtype == FLOAT32) filter_twice_as(lines_as(*lines, FLOAT32, 4), false, true, first, sums);
    else filter_twice_as(*lines, false, false, first, sums);
}

INLINE void settle_as(Lines lines, bool in_runs, intN index, floatN *values) {
    floatN voxels[BUNDLE];
    read_lines(&lines, in_runs, true, index, 0, voxels);
    EACH_IN_BUNDLE values[b] = settled(values[b], lines.count, voxels[b]);
}

INLINE void settle(const Lines *lines, intN index, floatN *values) {
    if (lines->in_runs) WITH_DTYPE(lines->source.array, settle_as(lines_as(*lines, dtype, itemsize), true, index, values))
    else if (lines->source.array.dtype == FLOAT32) settle_as(lines_as(*lines, FLOAT32, 4), false, index, values);
    else settle_as(*lines, false, index, values);
}

#if LANES > 1
// The CPU folds a linear interpolation into the weights, where it blends two neighbours whose filters lie inside the line.
// There is a weight of 0 before the first, and a vector of them after the last.
INLINE void fold_down(Lines lines, int first, float t, floatN *values) {
    __global const uchar *base = lines.source.base + (size_t)first * lines.step * lines.source.array.itemsize;
    EACH_IN_BUNDLE values[b] = -0.0f;
    for (int k = 0; k < lines.count + (t > 0.0f); k++, base += (size_t)lines.step * lines.source.array.itemsize) {
        float weight = lines.weights[k] + t * (lines.weights[k - 1] - lines.weights[k]);
        fetch_row(base, lines.source.array, lines.starts[0] + lines.later, BUNDLE * LANES);
        EACH_IN_BUNDLE values[b] += weight * load_values(base, lines.source.array, lines.starts[b], LANES);
    }
}

INLINE floatN sums_of_pairs(floatN a, floatN b) { return (floatN)(a.even, b.even) + (floatN)(a.odd, b.odd); }

// Along X, each lane's voxels lie side by side, so it sums whole vectors of them.
INLINE void fold_across(Lines lines, intN first, floatN t, floatN *values) {
    UintLanes starts = {REINTERPRET(first, uint)};
    FloatLanes shares = {t};
    Array floats = known_as(lines.source.array, FLOAT32, 4);
    floatN sums[BUNDLE][LANES];
    for (int lane = 0; lane < LANES; lane++) {
        floatN sum[BUNDLE];
        EACH_IN_BUNDLE sum[b] = 0.0f;
        int count = lines.count + (shares.lane[lane] > 0.0f);
        for (int k = 0; k < count; k += LANES) {
            floatN here = REINTERPRET(LOAD_RUN(uint, lines.weights + k), float);
            floatN weights = here + shares.lane[lane] * (REINTERPRET(LOAD_RUN(uint, lines.weights + k - 1), float) - here);
            EACH_IN_BUNDLE {
                floatN voxels = load_values(lines.source.base, floats, lines.starts[b] + starts.lane[lane] + k, LANES);
                sum[b] += weights * (LANE_INDEX < count - k ? voxels : 0.0f);
            }
        }
        EACH_IN_BUNDLE sums[b][lane] = sum[b];
    }
    EACH_IN_BUNDLE {
        UNROLLED for (int left = LANES / 2; left; left /= 2)
            UNROLLED for (int pair = 0; pair < left; pair++) sums[b][pair] = sums_of_pairs(sums[b][2 * pair], sums[b][2 * pair + 1]);
        values[b] = sums[b][0];
    }
}

// Says whether it could.
INLINE bool fold_lines(const Lines *lines, bool along_x, intN index, floatN t, floatN *values) {
    intN first = index - lines->count / 2;
    if (!every((first >= 0) & (first + (lines->count + LANES * along_x) < lines->length))) return false;
    if (lines->in_runs) WITH_DTYPE(lines->source.array, fold_down(lines_as(*lines, dtype, itemsize), first.s0, t.s0, values))
    else if (along_x && lines->source.array.dtype == FLOAT32) fold_across(*lines, first, t, values);
    else return false;
    return true;
}
#endif
