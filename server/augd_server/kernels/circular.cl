// A circular convolution over a whole axis, which is what a mask along one axis of k-space comes to. Z is Y of an array
// whose planes are taken as rows.
//
// An axis of even length is folded, which halves the work: the sum of its two halves is convolved with one set of
// weights, and their difference with another. The sum and difference of the two results are the halves of the target.
// Each fold's weights are those for every distance from -length on. They are reversed, unless along X.
//
// The sums are of differences from one of a line's voxels, its pivot, so that a blank line stays exactly blank.

INLINE Array folded_source(Circular stage) {
    if (stage.along_x) stage.source.x /= stage.folds;
    else stage.source.y /= stage.folds;
    return stage.source;
}

// The target's voxel in one half, from the addend's or else the source's.
INLINE floatN unfolded(const Circular *stage, floatN before, int half_number, floatN of_sum, floatN of_difference) {
    floatN sum = of_sum + (half_number ? -of_difference : of_difference);
    sum = stage->addend.channels ? before + sum : sum;
    return stage->keeps_bad ? (is_finite(before) ? sum : before) : sum;
}

// Puts back the original's voxels that are not finite.
INLINE void restore_bad(Memory memory, const Circular *stage, int channel, int z, int y, int x, int count, floatN *values) {
    Array array = stage->original;
    if (!array.channels) return;
    floatN original[VECTORS];
    int vectors = vectors_in(count);
    load_row(channel_start(memory, array, channel), array, index_of(array, z, y, x), count, original);
    EACH_VECTOR values[v] = is_finite(original[v]) ? values[v] : original[v];
}

// Of `count` lines from `first` on. It is the smaller of two voxels, since a huge one's rounding would swamp the others.
INLINE floatN pivots_of(__global const uchar *base, Circular stage, int first, int count) {
    int middle = stage.along_x ? stage.source.x / 2 : stage.source.y / 2 * stage.source.row_step;
    floatN a = finite_or_zero(load_values(base, stage.source, first, count));
    floatN b = finite_or_zero(load_values(base, stage.source, first + middle, count));
    return fabs(a) < fabs(b) ? a : b;
}

// The halves' sum and difference. An axis that is not folded has no `other` half.
INLINE void load_folds(__global const uchar *base, Array array, int first, int count, int other, floatN pivot,
                       floatN *sum, floatN *difference) {
    floatN a, b = 0.0f;
    if (LANES > 1 && array.dtype == FLOAT32 && count >= LANES) {
        a = REINTERPRET(LOAD_RUN(uint, (__global const uint *)base + first), float);
        if (other) b = REINTERPRET(LOAD_RUN(uint, (__global const uint *)base + (first + other)), float);
    } else {
        a = load_values(base, array, first, count);
        if (other) b = load_values(base, array, first + other, count);
    }
    a = finite_or_zero(a) - pivot;
    if (other) b = finite_or_zero(b) - pivot;
    *sum = a + b;
    *difference = a - b;
}
