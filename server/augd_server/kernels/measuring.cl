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

#if LANES > 1

// Sums of whole numbers are exact, so one pass will do. Those of `wide` hold the squares of MEASURED voxels.
#define MEASURED_WHOLE(type, wide)                                                                  \
    INLINE Statistics measured_##type(Part part) {                                                  \
        type low = ((__global const type *)part.base)[part.first], high = low;                      \
        int sum = 0;                                                                                \
        wide squares = 0;                                                                           \
        for (int run = 0; run < part.runs; run++) {                                                 \
            __global const type *row = (__global const type *)part.base + (part.first + run * part.stride); \
            for (int at = 0; at < part.length; at++) {                                              \
                type value = row[at];                                                               \
                low = value < low ? value : low;                                                    \
                high = value > high ? value : high;                                                 \
                sum += value;                                                                       \
                squares += (uint)value * (uint)value;                                               \
            }                                                                                       \
        }                                                                                           \
        return from_sums(part.runs * part.length, low, high, sum, squares);                         \
    }

INLINE Statistics from_sums(int count, int low, int high, int sum, long squares) {
    long pivot = sum / count, rest = sum - pivot * count;
    // This is `count` times the squares about the mean.
    float spread = (float)(squares * count - (long)sum * sum) / count;
    Statistics s = {count, low, high, pivot, (float)rest / count, sqrt(spread / count), spread, 0.0f};
    return s;
}

MEASURED_WHOLE(uchar, uint)
MEASURED_WHOLE(ushort, ulong)
MEASURED_WHOLE(short, ulong)

#endif

INLINE Statistics measured(Part part) {
#if LANES > 1
    if (part.length == part.stride) {
        part.length *= part.runs;
        part.runs = 1;
    }
    if (part.runs && part.length) {
        if (part.array.dtype == UINT8) return measured_uchar(part);
        if (part.array.dtype == UINT16) return measured_ushort(part);
        if (part.array.dtype == INT16) return measured_short(part);
    }
    if (part.array.dtype == FLOAT32 && part.length % LANES == 0) {
        part.array = known_as(part.array, FLOAT32, 4);
        Statistics s = measured_as(part, true);
        if (s.count >= 0.0f) return s;
    }
#endif
    return measured_as(part, false);
}
