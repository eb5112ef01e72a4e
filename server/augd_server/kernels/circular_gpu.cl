// The GPU's circular convolution. A work-item makes TILE_Y neighbours along the axis, so each further term needs only one
// further weight for each fold, and those two lie side by side.

KERNEL(circular) {
    Memory memory = MEMORY;
    Circular stage = *RECORD(Circular);
    Array array = stage.source, folded = folded_source(stage);
    int axis = 1 + stage.along_x;
    Corner corner;
    if (!find_run(UNIT, folded, axis, &corner)) return;

    int2 extent = IN_TABLE(int2, stage.rows)[group_of(stage.groups, corner.channel)];
    __global const float2 *weights = IN_TABLE(float2, (uint)extent.x);
    __global const uchar *source = channel_start(memory, array, corner.channel);
    int length = ALONG(axis, folded), start = ALONG(axis, corner), step = stage.along_x ? 1 : array.row_step;
    int line = index_of(array, corner.z, corner.y, corner.x) - start * step, other = (stage.folds - 1) * length * step;

    float pivot = pivots_of(source, stage, line, 1);
    float gain = IN_TABLE(float, stage.gains)[group_of(stage.groups, corner.channel)];
    float2 sums[TILE_Y], window[TILE_Y];
    EACH_SUM sums[r] = window[r] = 0.0f;
    // The terms before the first only fill the window.
    for (int k = 1 - TILE_Y; k < length && extent.y >= 0; k++) {
        int at = stage.along_x ? length + start - k : length - 1 - start + k;
        at = at > 0 ? at : 0;  // for sums past the end, which are not stored
        UNROLLED for (int r = TILE_Y - 1; r > 0; r--) window[r] = window[r - 1];
        window[0] = weights[at];
        if (k < 0) continue;
        float sum, difference;
        load_folds(source, array, line + k * step, 1, other, pivot, &sum, &difference);
        EACH_SUM sums[r] += window[r] * (float2)(sum, difference);
    }

    Array before = stage.addend.channels ? stage.addend : array;
    __global const uchar *earlier = channel_start(memory, before, corner.channel);
    Plane target = plane_of(memory, stage.target, corner.channel, corner.z);
    for (int part = 0; part < stage.folds; part++)
        EACH_SUM {
            if (start + r >= length) continue;
            Corner at = moved_along(axis, corner, r + part * length);
            float value = gather_values(earlier, before, index_of(array, at.z, at.y, at.x));
            if (extent.y >= 0) value = unfolded(&stage, value, part, sums[r].x + gain * pivot, sums[r].y);
            restore_bad(memory, &stage, at.channel, at.z, at.y, at.x, 1, &value);
            store_row(target, at.y, at.x, 1, &value);
        }
}
