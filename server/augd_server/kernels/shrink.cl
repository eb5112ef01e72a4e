// Filters one axis and resamples it, working out only the filtered voxels that the interpolation reads.

INLINE void resample_lines(const Lines *lines, bool along_x, bool cubic, const Four *four, floatN *values) {
    floatN sums[2 * BUNDLE], taps[BUNDLE][4];
    bool are_neighbours = !cubic && every(four->tap[2].index == four->tap[1].index + 1);
#if LANES > 1
    if (are_neighbours && fold_lines(lines, along_x, four->tap[1].index, four->t, values)) return;
#endif
    intN filtered = -2;
#pragma unroll 1
    for (int n = !cubic; n < 3 + cubic; n++) {
        intN index = four->tap[n].index;
        if (some((index != filtered) & (index != filtered + 1))) filter_twice(lines, filtered = index, sums);
        if (are_neighbours) {
            EACH_IN_BUNDLE values[b] = blend(sums[b], sums[BUNDLE + b], four->t);
            return;
        }
        EACH_IN_BUNDLE taps[b][n] = index == filtered ? sums[b] : sums[BUNDLE + b];
    }
    EACH_IN_BUNDLE values[b] = cubic ? blend_cubic(taps[b], four->t) : blend(taps[b][1], taps[b][2], four->t);
}

INLINE Position position_of(const Shrink *stage, int z, int y, int x, int x_stop) {
    return within_layer(stage->layer, map_affine(stage->matrix, z, y, to_float(clamp_index(LANE_INDEX + x, x_stop - 1))));
}

KERNEL(shrink) {
    Memory memory = MEMORY;
    Shrink stage = *RECORD(Shrink);
    Array array = stage.layer.source, grid = stage.layer.target, frame = array;
    Corner corner;
    if (!find_box(UNIT, grid, 1, stage.rows, stage.span, &corner)) return;
#if LANES > 1
    if (stage.positions.channels) {
        sample_filtered(memory, &stage, corner);
        return;
    }
#endif

    int axis = stage.axis, x_stop = lesser(corner.x + stage.span, grid.x), y_stop = lesser(corner.y + stage.rows, grid.y);
    Lines lines = {source_of(memory, stage.layer, corner.channel, stage.border), IN_TABLE(float, stage.weights), stage.count,
                   ALONG(axis, array), axis == 0 ? array.plane_step : axis == 1 ? array.row_step : 1};
    lines.in_runs = LANES == 1 || (axis < 2 && x_stop - corner.x >= LANES);
    lines.across = axis == 2 ? (intN)0 : clamp_index(LANE_INDEX, x_stop - corner.x - 1);
    lines.later = (long)first_lane(truncated(tame(axis == 1 ? 2 * stage.matrix[5] : ROWS_AHEAD))) * array.row_step;
    Plane target = plane_of(memory, grid, corner.channel, corner.z);
    frame.z = stage.frame[0], frame.y = stage.frame[1], frame.x = stage.frame[2];
    // The last vectors of a row overlap, so that all are whole.
    int last_x = x_stop - lesser(LANES, x_stop - corner.x);
    bool down = axis == 2;
    for (int outer = 0; outer < (down ? x_stop - corner.x : y_stop - corner.y); outer += down ? LANES : 1) {
        Position p = position_of(&stage, corner.z, corner.y + (down ? 0 : outer), lesser(corner.x + outer, last_x), x_stop);
        Four four = four_at(ALONG(axis, p), lines.length, stage.border);
        for (int inner = 0; inner < (down ? y_stop - corner.y : x_stop - corner.x); inner += down ? BUNDLE : BUNDLE * LANES) {
            int y[BUNDLE], x[BUNDLE];
            EACH_IN_BUNDLE {
                y[b] = lesser(corner.y + (down ? inner + b : outer), y_stop - 1);
                x[b] = lesser(corner.x + (down ? outer : inner + b * LANES), last_x);
                lines.starts[b] = index_of(array, axis == 0 ? 0 : corner.z, axis == 1 ? 0 : y[b], down ? 0 : x[b]);
            }
            floatN values[BUNDLE];
            resample_lines(&lines, down, stage.layer.method == CUBIC, &four, values);
            settle(&lines, four.tap[1].index, values);
            if (frame.x)
                EACH_IN_BUNDLE values[b] = beyond_frame(frame, position_of(&stage, corner.z, y[b], x[b], x_stop)) ? lines.source.fill : values[b];
            if (target.dtype == FLOAT32) {
                target.itemsize = 4;
                EACH_IN_BUNDLE store_in_plane(target, y[b], x[b], encode(values[b], FLOAT32));
            } else EACH_IN_BUNDLE store_in_plane(target, y[b], x[b], encode(values[b], target.dtype));
        }
    }
}
