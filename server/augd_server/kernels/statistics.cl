// Minimum, maximum, mean and deviation, as a tree with a fixed order, so that results repeat to the bit.
//
// A mean is kept as a float `pivot` near it plus a small `excess`, and squares are summed about the pivot.
// That keeps float32 accurate on faint signal over a large offset.

// The target has a row of partial results for each channel.
typedef struct { Array source, target; } Measure;

INLINE float lane_sum(floatN vector) {
    FloatLanes lanes = {vector};
    float sum = 0.0f;
    for (int lane = 0; lane < LANES; lane++) sum += lanes.lane[lane];
    return sum;
}

INLINE Statistics finished(Statistics s) {
    s.squares = s.squares < 0.0f || s.low == s.high ? 0.0f : s.squares;
    s.deviation = sqrt(s.squares / s.count);
    if (s.low == s.high && s.pivot == s.pivot) {
        s.pivot = s.low;
        s.excess = 0.0f;
    }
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

    Statistics s = {0.0f, INFINITY, -INFINITY, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
    FloatLanes low = {(floatN)INFINITY}, high = {(floatN)-INFINITY};
    floatN sum = 0.0f, squares = 0.0f;
    for (uint first = start; first < stop; first += stride) {
        int count = lesser(stop - first, LANES);
        floatN value = load_values(base, stage.source, first, count);
        low.vector = value < low.vector ? value : low.vector;
        high.vector = value > high.vector ? value : high.vector;
        sum += LANE_INDEX < count ? value : 0.0f;
        s.count += count;
    }
    if (s.count > 0.0f) {
        s.pivot = lane_sum(sum) / s.count;
        sum = 0.0f;
        for (uint first = start; first < stop; first += stride) {
            int count = lesser(stop - first, LANES);
            floatN offset = LANE_INDEX < count ? load_values(base, stage.source, first, count) - s.pivot : 0.0f;
            sum += offset;
            squares += offset * offset;
        }
        for (int lane = 0; lane < LANES; lane++) {
            s.low = fmin(s.low, low.lane[lane]);
            s.high = fmax(s.high, high.lane[lane]);
        }
        s.excess = lane_sum(sum) / s.count;
        s.squares = lane_sum(squares) - s.count * s.excess * s.excess;
        s = finished(s);
    }
    ((__global Statistics *)channel_start(memory, stage.target, channel))[part] = s;
}

// Each target entry merges up to `fan_in` partial results from each channel of its group.
typedef struct { Array source, target; Groups groups; int fan_in, unused; } Merge;

KERNEL(merge) {
    Memory memory = MEMORY;
    Merge stage = *RECORD(Merge);
    uint group = UNIT / stage.target.y, part = UNIT % stage.target.y;
    if (group >= (uint)stage.groups.count) return;

    int start = part * stage.fan_in, stop = lesser(start + stage.fan_in, stage.source.y);
    int members = stage.source.channels / stage.groups.count, stride = stage.groups.stride;
    Statistics s = {0.0f, INFINITY, -INFINITY, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
    // Three passes: a pivot, the mean's excess over it, and the squares about that mean.
    for (int pass = 0; pass < 3; pass++) {
        float sum = 0.0f;
        for (int member = 0; member < members; member++) {
            int channel = (member / stride * stage.groups.count + group) * stride + member % stride;
            __global const Statistics *parts = (__global const Statistics *)channel_start(memory, stage.source, channel);
            for (int k = start; k < stop; k++) {
                Statistics p = parts[k];
                if (p.count == 0.0f) continue;
                float offset = p.pivot - s.pivot + p.excess - s.excess;
                sum += pass < 2 ? p.count * offset : p.squares + p.count * offset * offset;
                if (pass > 0) continue;
                s.count += p.count;
                s.low = fmin(s.low, p.low);
                s.high = fmax(s.high, p.high);
            }
        }
        if (s.count == 0.0f) break;
        if (pass == 0) s.pivot = sum / s.count;
        else if (pass == 1) s.excess = sum / s.count;
        else s.squares = sum;
    }
    ((__global Statistics *)channel_start(memory, stage.target, group))[part] = s.count > 0.0f ? finished(s) : s;
}
