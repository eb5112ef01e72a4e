// An array's statistics, as a tree of parts with a fixed order, so that results repeat to the bit.

// GROUP neighbouring work-items share a block and interleave their reads, which coalesces them on a GPU.
KERNEL(measure) {
    Memory memory = MEMORY;
    Measure stage = *RECORD(Measure);
    uint channel = UNIT / stage.target.y, number = UNIT % stage.target.y;
    if (channel >= (uint)stage.source.channels) return;

    uint voxels = stage.source.z * stage.source.y * stage.source.x;
    uint block = number / GROUP * (GROUP * MEASURED), start = block + number % GROUP;
    uint stop = min(block + GROUP * MEASURED, voxels), count = start < stop ? (stop - start + GROUP - 1) / GROUP : 0;
    Part part = {channel_start(memory, stage.source, channel), stage.source, start, count, GROUP, 1};
    ((__global Statistics *)channel_start(memory, stage.target, channel))[number] = measured(part);
}

#define SUBTOTALS (TEAM < 8 ? TEAM : 8)

// The sum of the first numbers, the least of the second and the greatest of the third.
INLINE float4 combined(SHARED const float4 *values, int count) {
    float4 all = values[0];
    UNROLLED for (int n = 1; n < count; n++) {
        float4 next = values[n];
        all = (float4)(all.s0 + next.s0, fmin(all.s1, next.s1), fmax(all.s2, next.s2), 0.0f);
    }
    return all;
}

INLINE float4 over_team(float4 own, SHARED float4 *room) {
    room[MEMBER] = own;
    BARRIER;
    SHARED_OUT(n, SUBTOTALS) room[TEAM + n] = combined(room + n * (TEAM / SUBTOTALS), TEAM / SUBTOTALS);
    BARRIER;
    return combined(room + TEAM, SUBTOTALS);
}

enum { FIND_RANGE, FIND_PIVOT, FIND_EXCESS, FIND_SQUARES };

KERNEL(merge) {
    SHARED float4 room[TEAM + SUBTOTALS];
    Memory memory = MEMORY;
    Merge stage = *RECORD(Merge);
    uint group = TEAM_NUMBER / stage.target.y, part = TEAM_NUMBER % stage.target.y;
    if (!IS_IN_TEAM || group >= (uint)stage.groups.count) return;

    int start = part * stage.fan_in, count = lesser(stage.fan_in, stage.source.y - start);
    int channels = stage.source.channels / stage.groups.count, stride = stage.groups.stride;
    Statistics s = NO_VOXELS;
    Scale scale = {1.0f, 1.0f};
    UNROLLED_ON_GPU for (int pass = FIND_RANGE; pass <= FIND_SQUARES; pass++) {
        float sum = 0.0f, low = INFINITY, high = -INFINITY;
        SHARED_OUT(n, channels * count) {
            int nth = n / count, channel = (nth / stride * stage.groups.count + group) * stride + nth % stride;
            Statistics p = ((__global const Statistics *)channel_start(memory, stage.source, channel))[start + n % count];
            float offset = p.pivot * scale.per_unit - s.pivot + p.excess * scale.per_unit - s.excess;
            float spread = p.deviation * scale.per_unit;
            sum += pass == FIND_RANGE ? p.count : p.count * (pass == FIND_SQUARES ? spread * spread + offset * offset : offset);
            low = fmin(low, p.low);
            high = fmax(high, p.high);
        }
        float4 all = over_team((float4)(sum, low, high, 0.0f), room);
        if (pass == FIND_RANGE) {
            s.count = all.s0;
            s.low = all.s1;
            s.high = all.s2;
            scale = scale_of(s);
        } else if (pass == FIND_PIVOT) s.pivot = all.s0 / s.count;
        else if (pass == FIND_EXCESS) s.excess = all.s0 / s.count;
        else s.squares = all.s0;
    }
    Statistics none = NO_VOXELS;
    if (MEMBER == 0)
        ((__global Statistics *)channel_start(memory, stage.target, group))[part] = s.count > 0.0f ? finished(s, scale) : none;
    BARRIER;
}
