// Minimum, maximum, mean and deviation of the finite voxels, as a tree with a fixed order, so that results repeat
// to the bit.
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

// GROUP neighbouring work-items share a block and interleave their reads, which coalesces them on a GPU.
KERNEL(measure) {
    Memory memory = MEMORY;
    Measure stage = *RECORD(Measure);
    uint channel = UNIT / stage.target.y, part = UNIT % stage.target.y;
    if (channel >= (uint)stage.source.channels) return;

    uint voxels = stage.source.z * stage.source.y * stage.source.x, stride = GROUP * LANES;
    uint block = part / GROUP * (GROUP * MEASURED), start = block + part % GROUP * LANES;
    uint stop = min(block + GROUP * MEASURED, voxels);
    __global const uchar *base = channel_start(memory, stage.source, channel);

    Statistics s = NO_VOXELS;
    FloatLanes low = {(floatN)INFINITY}, high = {(floatN)-INFINITY};
    floatN counted = 0.0f, sum = 0.0f, squares = 0.0f;
    for (uint first = start; first < stop; first += stride) {
        int count = lesser(stop - first, LANES);
        floatN value = load_values(base, stage.source, first, count);
        intN counts = (LANE_INDEX < count) & is_finite(value);
        floatN kept = counts ? value : NAN;  // which loses every comparison
        low.vector = kept < low.vector ? kept : low.vector;
        high.vector = kept > high.vector ? kept : high.vector;
        sum += counts ? value : 0.0f;
        counted += counts ? (floatN)1.0f : (floatN)0.0f;
    }
    s.count = lane_sum(counted);
    if (s.count > 0.0f) {
        for (int lane = 0; lane < LANES; lane++) {
            s.low = fmin(s.low, low.lane[lane]);
            s.high = fmax(s.high, high.lane[lane]);
        }
        Scale scale = scale_of(s);
        // If the sum has overflowed, any value in the range will do.
        s.pivot = fmin(fmax(lane_sum(sum) / s.count, s.low), s.high) * scale.per_unit;
        sum = 0.0f;
        for (uint first = start; first < stop; first += stride) {
            int count = lesser(stop - first, LANES);
            floatN value = load_values(base, stage.source, first, count);
            floatN offset = (LANE_INDEX < count) & is_finite(value) ? value * scale.per_unit - s.pivot : 0.0f;
            sum += offset;
            squares += offset * offset;
        }
        s.excess = lane_sum(sum) / s.count;
        s.squares = lane_sum(squares) - s.count * s.excess * s.excess;
        s = finished(s, scale);
    }
    ((__global Statistics *)channel_start(memory, stage.target, channel))[part] = s;
}

enum { FIND_RANGE, FIND_PIVOT, FIND_EXCESS, FIND_SQUARES };

KERNEL(merge) {
    Memory memory = MEMORY;
    Merge stage = *RECORD(Merge);
    uint group = UNIT / stage.target.y, part = UNIT % stage.target.y;
    if (group >= (uint)stage.groups.count) return;

    int start = part * stage.fan_in, stop = lesser(start + stage.fan_in, stage.source.y);
    int members = stage.source.channels / stage.groups.count, stride = stage.groups.stride;
    Statistics s = NO_VOXELS;
    Scale scale = {1.0f, 1.0f};
    for (int pass = FIND_RANGE; pass <= FIND_SQUARES; pass++) {
        float sum = 0.0f;
        for (int member = 0; member < members; member++) {
            int channel = (member / stride * stage.groups.count + group) * stride + member % stride;
            __global const Statistics *parts = (__global const Statistics *)channel_start(memory, stage.source, channel);
            for (int k = start; k < stop; k++) {
                Statistics p = parts[k];
                if (pass == FIND_RANGE) {
                    s.count += p.count;
                    s.low = fmin(s.low, p.low);
                    s.high = fmax(s.high, p.high);
                    continue;
                }
                float offset = p.pivot * scale.per_unit - s.pivot + p.excess * scale.per_unit - s.excess;
                float spread = p.deviation * scale.per_unit;
                sum += p.count * (pass == FIND_SQUARES ? spread * spread + offset * offset : offset);
            }
        }
        if (s.count == 0.0f) break;
        if (pass == FIND_RANGE) scale = scale_of(s);
        else if (pass == FIND_PIVOT) s.pivot = sum / s.count;
        else if (pass == FIND_EXCESS) s.excess = sum / s.count;
        else s.squares = sum;
    }
    ((__global Statistics *)channel_start(memory, stage.target, group))[part] = s.count > 0.0f ? finished(s, scale) : s;
}
