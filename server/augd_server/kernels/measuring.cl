// Minimum, maximum, mean and deviation of the finite voxels in a part of an array.
//
// A mean is kept as a float `pivot` near it plus a small `excess`, and squares are summed about the pivot.
// That keeps float32 accurate on faint signal over a large offset.

#define NO_VOXELS {0.0f, INFINITY, -INFINITY, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f}

INLINE float lane_sum(floatN vector) {
    FloatLanes lanes = {vector};
    float sum = 0.0f;
    for (int lane = 0; lane < LANES; lane++) sum += lanes.lane[lane];
    return sum;
}

// Sums are taken in this power of two, near the largest magnitude, so that no square overflows or vanishes.
typedef struct { float unit, per_unit; } Scale;

INLINE Scale scale_of(Statistics s) {
    int exponent = as_int(fmin(fmax(fmax(-s.low, s.high), FLT_MIN), 0x1p126f)) >> 23;
    Scale scale = {as_float(exponent << 23), as_float((254 - exponent) << 23)};
    return scale;
}

// Takes the pivot, excess and squares out of their scale.
INLINE Statistics finished(Statistics s, Scale scale) {
    bool constant_value = s.low == s.high;
    s.squares = s.squares < 0.0f || constant_value ? 0.0f : s.squares;
    s.deviation = sqrt(s.squares / s.count) * scale.unit;
    s.squares = s.squares * scale.unit * scale.unit;
    s.pivot = constant_value ? s.low : s.pivot * scale.unit;
    s.excess = constant_value ? 0.0f : s.excess * scale.unit;
    return s;
}

// `runs` runs of `length` voxels, `stride` apart.
typedef struct { __global const uchar *base; Array array; int first, runs, stride, length; } Part;

#define EACH_VECTOR_OF(part)                   \
    for (int run = 0; run < part.runs; run++)  \
        for (int at = 0; at < (LANES == 1 ? 1 : part.length); at += LANES)

// A `plain` part is taken to be whole vectors of finite values. If one is not finite, the count comes out negative.
INLINE Statistics measured_as(Part part, bool plain) {
    Statistics s = NO_VOXELS;
    FloatLanes low = {(floatN)INFINITY}, high = {(floatN)-INFINITY};
    floatN counted = 0.0f, sum = 0.0f, squares = 0.0f;
    EACH_VECTOR_OF(part) {
        int count = plain ? LANES : lesser(part.length - at, LANES);
        floatN value = load_values(part.base, part.array, part.first + run * part.stride + at, count), kept = value;
        if (!plain) {
            intN counts = (LANE_INDEX < count) & is_finite(value);
            kept = counts ? value : NAN;  // which loses every comparison
            value = counts ? value : 0.0f;
            counted += counts ? (floatN)1.0f : (floatN)0.0f;
        }
        low.vector = kept < low.vector ? kept : low.vector;
        high.vector = kept > high.vector ? kept : high.vector;
        sum += value;
    }
    s.count = !plain ? lane_sum(counted) : every(is_finite(sum)) ? part.runs * part.length : -1.0f;
    if (s.count <= 0.0f) return s;
    for (int lane = 0; lane < LANES; lane++) {
        s.low = low.lane[lane] < s.low ? low.lane[lane] : s.low;
        s.high = high.lane[lane] > s.high ? high.lane[lane] : s.high;
    }
    Scale scale = scale_of(s);
    // If the sum has overflowed, any value in the range will do.
    s.pivot = fmin(fmax(lane_sum(sum) / s.count, s.low), s.high) * scale.per_unit;
    sum = 0.0f;
    EACH_VECTOR_OF(part) {
        int count = plain ? LANES : lesser(part.length - at, LANES);
        floatN value = load_values(part.base, part.array, part.first + run * part.stride + at, count);
        floatN offset = value * scale.per_unit - s.pivot;
        if (!plain) offset = (LANE_INDEX < count) & is_finite(value) ? offset : 0.0f;
        sum += offset;
        squares += offset * offset;
    }
    s.excess = lane_sum(sum) / s.count;
    s.squares = lane_sum(squares) - s.count * s.excess * s.excess;
    return finished(s, scale);
}

INLINE Statistics measured_plainly(Part part, int dtype, int itemsize) {
    part.array = known_as(part.array, dtype, itemsize);
    return measured_as(part, true);
}

INLINE Statistics measured(Part part) {
    if (LANES > 1 && part.length == part.stride) {
        part.length *= part.runs;
        part.runs = 1;
    }
    if (LANES > 1 && part.length % LANES == 0) {
        Statistics s = {-1.0f};
        if (part.array.dtype == FLOAT32) s = measured_plainly(part, FLOAT32, 4);
        else if (part.array.dtype == UINT8) s = measured_plainly(part, UINT8, 1);
        else if (part.array.dtype == UINT16) s = measured_plainly(part, UINT16, 2);
        else if (part.array.dtype == INT16) s = measured_plainly(part, INT16, 2);
        if (s.count >= 0.0f) return s;
    }
    return measured_as(part, false);
}
