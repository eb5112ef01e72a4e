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
