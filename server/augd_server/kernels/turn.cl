// Turns vectors by a map's Jacobian, which for a chain comes from differences of its positions.

KERNEL(positions) {
    Memory memory = MEMORY;
    Positions stage = *RECORD(Positions);
    Tile tile;
    if (!find_tile(UNIT, stage.target, 1, &tile)) return;

    for (int x = tile.x; x < tile.x_stop; x += LANES) {
        Position column[TILE_Y];
        map_column(memory, stage.chain, tile.z - 1, tile.y - 1, x - 1, column, tile.y_stop - tile.y);
        for (int y = tile.y; y < tile.y_stop; y++) {
            int first = index_of(stage.target, tile.z, y, x), count = tile.x_stop - x;
            Position p = column[y - tile.y];
            store_bits(channel_start(memory, stage.target, 0), 4, first, count, encode(p.z, FLOAT32));
            store_bits(channel_start(memory, stage.target, 1), 4, first, count, encode(p.y, FLOAT32));
            store_bits(channel_start(memory, stage.target, 2), 4, first, count, encode(p.x, FLOAT32));
        }
    }
}

// Central, but one-sided at the ends, where a field stops. Only an axis of length 1 needs the margin.
INLINE Position difference(Memory memory, Array positions, int centre, int stride, int count, intN index, int length) {
    floatN change[3];
    for (int axis = 0; axis < 3; axis++) {
        __global const uchar *base = channel_start(memory, positions, axis);
        floatN here = decode(load_bits(base, 4, centre, count).low, FLOAT32);
        floatN ahead = decode(load_bits(base, 4, centre + stride, count).low, FLOAT32) - here;
        floatN behind = here - decode(load_bits(base, 4, centre - stride, count).low, FLOAT32);
        change[axis] = index == 0 ? ahead : index == length - 1 ? behind : 0.5f * (ahead + behind);
    }
    Position column = {change[0], change[1], change[2]};
    return column;
}

// Scaled first, so that no square overflows or vanishes.
INLINE Position turned_at_its_length(Matrix jacobian, Position v) {
    floatN size = fabs(v.z) + fabs(v.y) + fabs(v.x);
    Position unit = {v.z / size, v.y / size, v.x / size}, turned = solve_linear(jacobian, unit);
    floatN gain = sqrt(inner(unit, unit) / inner(turned, turned));
    Position kept = {size * (gain * turned.z), size * (gain * turned.y), size * (gain * turned.x)};
    return kept;
}

// Whether a position lies in a mirror image of the grid. Those of MIRROR share their end voxels.
INLINE intN is_mirrored(floatN position, float low, float high, int border) {
    float inset = border == MIRROR ? 0.5f : 0.0f;
    intN image = floor_index(tame((position - low - inset) / (high - low - 2 * inset)));
    return ((position < low) | (position >= high)) & ((image & 1) != 0);
}

KERNEL(turn) {
    Memory memory = MEMORY;
    Turn turn = *RECORD(Turn);
    Tile tile;
    if (!find_tile(UNIT, turn.target, turn.target.channels / turn.components, &tile)) return;

    const float *m = turn.matrix;
    Matrix jacobian = {{m[0], m[4], m[8]}, {m[1], m[5], m[9]}, {m[2], m[6], m[10]}};
    int first_axis = 3 - turn.components, first_channel = tile.channel * turn.components - first_axis;
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x; x < tile.x_stop; x += LANES) {
            int first = index_of(turn.target, tile.z, y, x), count = tile.x_stop - x;
            Position index = {(floatN)tile.z, (floatN)y, lane_positions(x)}, read = moved_by(m, index);
            floatN at[3] = {read.z, read.y, read.x};
            if (turn.positions.channels) {
                Array positions = turn.positions;
                int centre = index_of(positions, tile.z + 1, y + 1, x + 1);
                for (int axis = 0; axis < 3; axis++) at[axis] = decode(load_bits(channel_start(memory, positions, axis), 4, centre, count).low, FLOAT32);
                jacobian.by_z = difference(memory, positions, centre, positions.y * positions.x, count, tile.z, turn.target.z);
                jacobian.by_y = difference(memory, positions, centre, positions.x, count, y, turn.target.y);
                jacobian.by_x = difference(memory, positions, centre, 1, count, LANE_INDEX + x, turn.target.x);
            }
            floatN v[3] = {0.0f, 0.0f, 0.0f};
            for (int axis = first_axis; axis < 3; axis++)
                v[axis] = load_values(channel_start(memory, turn.source, first_channel + axis), turn.source, first, count);
            for (int axis = first_axis; axis < 3 && (turn.border == REFLECT || turn.border == MIRROR); axis++)
                v[axis] = is_mirrored(at[axis], turn.low[axis], turn.high[axis], turn.border) ? -v[axis] : v[axis];
            Position vector = {v[0], v[1], v[2]};
            Position moved = turn.keep_length ? turned_at_its_length(jacobian, vector) : solve_linear(jacobian, vector);
            // Fill is a zero vector, and stays one where the map is undefined.
            vector = either((v[0] == 0.0f) & (v[1] == 0.0f) & (v[2] == 0.0f), vector, moved);
            floatN turned[3] = {vector.z, vector.y, vector.x};
            for (int axis = first_axis; axis < 3; axis++)
                store_values(channel_start(memory, turn.target, first_channel + axis), turn.target, first, count,
                             turned[axis]);
        }
}
