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
