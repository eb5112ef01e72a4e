// Operations that put values on a new scale. operations.cl says what their headings mean.

// Takes 0..width to to[0]..to[1]. If to[2] is not 0, nothing goes beyond those.
INLINE void spread(floatN *values, int vectors, float width, __global const float *to) {
    float first = to[0], last = to[1], scale = (last - first) / (width > FLT_MIN ? width : 1.0f);
    float low = to[2] != 0.0f ? fmin(first, last) : -INFINITY, high = to[2] != 0.0f ? fmax(first, last) : INFINITY;
    // Rounding must neither miss the top nor pass it.
    float top = width > FLT_MIN ? width : NAN;
    EACH_VECTOR {
        floatN result = values[v] == top ? last : first + values[v] * scale;
        result = result < low ? low : result;  // in this order, NaN stays NaN
        values[v] = result > high ? high : result;
    }
}

OPERATION(remap, row(low, high, to[2], clip), reads()) {
    EACH_VECTOR values[v] -= row[0];
    spread(values, vectors, row[1] - row[0], row + 2);
}

OPERATION(rescale, row(to[2], clip, of_percentiles), reads(statistics)) {
    Statistics s = STATISTICS(0);
    if (s.count == 0.0f) return;
    // A percentile lies between two voxels, where float32 may have no number.
    float past_low = row[3] != 0.0f ? s.pivot : 0.0f, past_high = row[3] != 0.0f ? s.excess : 0.0f;
    EACH_VECTOR values[v] = values[v] - s.low - past_low;
    spread(values, vectors, s.high - s.low + past_high - past_low, row);
}

INLINE intN above_zero(Bits bits, int dtype) {
    if (dtype <= FLOAT32) return decode(bits.low, dtype) > 0.0f;
    intN top = REINTERPRET(dtype == INT32 ? bits.low : bits.high, int);
    intN in_range = dtype == UINT64 ? top == top : (top >= 0) & (top <= (dtype == FLOAT64 ? 0x7ff00000 : 0x7fffffff));
    return in_range & ((bits.low | bits.high) != 0u);
}

// Statistics leave out what these two hide.
OPERATION(hide_zeros, row(), reads()) { EACH_VECTOR values[v] = values[v] != 0.0f ? values[v] : NAN; }

// `shared` neighbouring channels have the same channel of the mask.
INLINE void find_inside(Memory memory, __global const Operation *operation, Place place, float shared, int vectors,
                        intN *inside) {
    Under mask = row_under(memory, operation, place, place.channel / (int)fmin(fmax(shared, 1.0f), 65536.0f));
    EACH_VECTOR inside[v] = above_zero(bits_under(mask, v), mask.array.dtype);
}

OPERATION(hide_outside, row(shared), reads(array)) {
    intN inside[VECTORS];
    find_inside(memory, operation, place, row[0], vectors, inside);
    EACH_VECTOR values[v] = inside[v] ? values[v] : NAN;
}

INLINE floatN standardized(floatN value, Statistics s) {
    return keep_bad(value, centred(value, s) * (s.deviation > FLT_MIN ? 1.0f / s.deviation : 1.0f));
}

OPERATION(standardize_nonzero, row(), reads(statistics)) {
    Statistics s = STATISTICS(0);
    EACH_VECTOR values[v] = values[v] != 0.0f ? standardized(values[v], s) : values[v];
}

OPERATION(standardize_inside, row(shared), reads(array, statistics)) {
    Statistics s = STATISTICS(1);
    intN inside[VECTORS];
    find_inside(memory, operation, place, row[0], vectors, inside);
    EACH_VECTOR values[v] = inside[v] ? standardized(values[v], s) : values[v];
}
