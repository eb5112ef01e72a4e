// The general map: takes each output index through a chain of links and writes the dense positions.

enum { AFFINE_LINK, BOUNDS_LINK, SPLINE_LINK, FIELD_LINK };

// `numbers` is a matrix, or a box (low, high). For a displacement it is the box wanted, then the origin.
typedef struct { Array field; float numbers[12]; Spline spline; int kind, inverse; } Link;

// The links follow it. The first index is `start` on every axis.
typedef struct { Array target; int links, start; } Positions;

typedef struct { Position by_z, by_y, by_x; } Matrix;

#define TOLERANCE 4e-3f  // of the residual, before one last correction
#define MOST_ITERATIONS 48
#define PROBE 0.125f

INLINE Position scaled_sum(Position a, floatN factor, Position b) {
    Position sum = {a.z + factor * b.z, a.y + factor * b.y, a.x + factor * b.x};
    return sum;
}

INLINE Position either(intN mask, Position a, Position b) {
    Position chosen = {mask ? a.z : b.z, mask ? a.y : b.y, mask ? a.x : b.x};
    return chosen;
}

INLINE floatN inner(Position a, Position b) { return a.z * b.z + a.y * b.y + a.x * b.x; }

INLINE Position cross_product(Position a, Position b) {
    Position product = {a.y * b.x - a.x * b.y, a.x * b.z - a.z * b.x, a.z * b.y - a.y * b.z};
    return product;
}

// The v for which m v = b, by Cramer's rule.
INLINE Position solve_linear(Matrix m, Position b) {
    Position first = cross_product(m.by_y, m.by_x);
    floatN scale = 1.0f / inner(m.by_z, first);
    Position v = {scale * inner(b, first), scale * inner(b, cross_product(m.by_x, m.by_z)),
                  scale * inner(b, cross_product(m.by_z, m.by_y))};
    return v;
}

INLINE intN in_box(__global const float *box, Position p) {
    return (p.z >= box[0]) & (p.y >= box[1]) & (p.x >= box[2]) & (p.z < box[3]) & (p.y < box[4]) & (p.x < box[5]);
}

static __attribute__((noinline)) Position displacement(Memory memory, __global const Link *link, Position p) {
    if (link->kind == SPLINE_LINK) return spline_at(memory, link->spline, p);
    Array field = link->field;
    field.dtype = FLOAT32;
    field.itemsize = 4;
    Position local_position = {p.z - link->numbers[6], p.y - link->numbers[7], p.x - link->numbers[8]};
    floatN components[3] = {0.0f, 0.0f, 0.0f};
#pragma unroll 1
    for (int channel = 0; channel < field.channels; channel++) {
        Source source = {channel_start(memory, field, channel), field, NEAREST_BORDER, 0.0f, (uint2)0};
        components[channel + 3 - field.channels] = sample_linear(source, local_position);
    }
    Position moved = {components[0], components[1], components[2]};
    return moved;
}

// The Jacobian of p + displacement(p), given the displacement at p.
INLINE Matrix slope(Memory memory, __global const Link *link, Position p, Position here) {
    Position columns[3];
#pragma unroll 1
    for (int axis = 0; axis < 3; axis++) {
        Position unit = {(floatN)(axis == 0), (floatN)(axis == 1), (floatN)(axis == 2)};
        Position there = displacement(memory, link, scaled_sum(p, PROBE, unit));
        columns[axis] = scaled_sum(unit, 1.0f / PROBE, scaled_sum(there, -1.0f, here));
    }
    Matrix m = {columns[0], columns[1], columns[2]};
    return m;
}

// The u for which u + displacement(u) = goal, by Newton's method with backtracking. `jacobian` carries over
// from a neighbour, and is only measured again when the first step falls short.
INLINE Position solve(Memory memory, __global const Link *link, Position goal, Position u, Matrix *jacobian) {
    Position best = u, step = {0.0f, 0.0f, 0.0f};
    floatN least = INFINITY, fraction = 1.0f;
    for (int iteration = 0; iteration < MOST_ITERATIONS; iteration++) {
        Position moved = displacement(memory, link, u);
        Position residual = scaled_sum(scaled_sum(u, -1.0f, goal), 1.0f, moved);
        floatN error = inner(residual, residual);
        // Dropped positions are NaN, and so count as solved.
        if (!some(error > TOLERANCE * TOLERANCE)) return scaled_sum(u, -1.0f, solve_linear(*jacobian, residual));
        if (iteration > 0) *jacobian = slope(memory, link, u, moved);
        // The second iteration starts afresh, since the first step came from another voxel's Jacobian.
        intN better = (error < least) | (intN)(iteration == 1 ? -1 : 0);
        best = either(better, u, best);
        least = better ? error : least;
        step = either(better, solve_linear(*jacobian, residual), step);
        fraction = better ? 1.0f : 0.5f * fraction;
        u = scaled_sum(best, -fraction, step);
    }
    return best;
}

// Solves down a column, starting each row from the parabola through the three rows before it.
INLINE void invert_column(Memory memory, __global const Link *link, Position *column, int rows) {
    const Position zero = {0.0f, 0.0f, 0.0f}, dropped = {NAN, NAN, NAN};
    const Matrix identity = {{1.0f, 0.0f, 0.0f}, {0.0f, 1.0f, 0.0f}, {0.0f, 0.0f, 1.0f}};
    Matrix jacobian = identity;
    Position offset = zero, change = zero, curve = zero;
    int known = 0;
    for (int row = 0; row < rows; row++) {
        Position goal = column[row];
        intN wanted = in_box(link->numbers, goal);
        if (!some(wanted)) {
            column[row] = dropped;
            known = 0;
            continue;
        }
        if (known == 0) {
            offset = change = curve = zero;
            jacobian = identity;
        }
        Position guess = scaled_sum(scaled_sum(offset, 1.0f, change), 1.0f, curve);
        column[row] = solve(memory, link, goal, scaled_sum(goal, 1.0f, guess), &jacobian);
        Position found = scaled_sum(column[row], -1.0f, goal), latest = scaled_sum(found, -1.0f, offset);
        if (known > 1) curve = scaled_sum(latest, -1.0f, change);
        if (known > 0) change = latest;
        offset = found;
        known = every(inner(found, found) < INFINITY) ? known + 1 : 0;
    }
}

INLINE Position follow(Memory memory, __global const Link *link, Position p) {
    __global const float *m = link->numbers;
    if (link->kind == AFFINE_LINK) {
        Position moved = {m[0] * p.z + m[1] * p.y + m[3] + m[2] * p.x, m[4] * p.z + m[5] * p.y + m[7] + m[6] * p.x,
                          m[8] * p.z + m[9] * p.y + m[11] + m[10] * p.x};
        return moved;
    }
    const Position dropped = {NAN, NAN, NAN};
    if (link->kind == BOUNDS_LINK) return either(in_box(m, p), p, dropped);
    return scaled_sum(p, 1.0f, displacement(memory, link, p));
}

KERNEL(positions) {
    Memory memory = MEMORY;
    __global const Positions *record = RECORD(Positions);
    __global const Link *links = (__global const Link *)(record + 1);
    Array target = record->target;
    Tile tile;
    if (!find_tile(UNIT, target, 1, &tile)) return;

    int rows = tile.y_stop - tile.y, start = record->start;
    for (int x = tile.x; x < tile.x_stop; x += LANES) {
        Position column[TILE_Y];
        for (int row = 0; row < rows; row++) {
            Position p = {(floatN)(start + tile.z), (floatN)(start + tile.y + row), lane_positions(start + x)};
            column[row] = p;
        }
        for (int number = 0; number < record->links; number++) {
            if (links[number].inverse) invert_column(memory, links + number, column, rows);
            else for (int row = 0; row < rows; row++) column[row] = follow(memory, links + number, column[row]);
        }
        for (int row = 0; row < rows; row++) {
            int first = index_of(target, tile.z, tile.y + row, x), count = tile.x_stop - x;
            store_bits(channel_start(memory, target, 0), 4, first, count, encode(column[row].z, FLOAT32));
            store_bits(channel_start(memory, target, 1), 4, first, count, encode(column[row].y, FLOAT32));
            store_bits(channel_start(memory, target, 2), 4, first, count, encode(column[row].x, FLOAT32));
        }
    }
}

// Turning vectors. Without `positions` the map is the matrix; with them, they have a margin of one voxel.
typedef struct { Array source, target, positions; float matrix[12]; int components, unused; } Turn;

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
            if (turn.positions.channels) {
                Array positions = turn.positions;
                int centre = index_of(positions, tile.z + 1, y + 1, x + 1);
                jacobian.by_z = difference(memory, positions, centre, positions.y * positions.x, count, tile.z, turn.target.z);
                jacobian.by_y = difference(memory, positions, centre, positions.x, count, y, turn.target.y);
                jacobian.by_x = difference(memory, positions, centre, 1, count, LANE_INDEX + x, turn.target.x);
            }
            floatN v[3] = {0.0f, 0.0f, 0.0f};
            for (int axis = first_axis; axis < 3; axis++)
                v[axis] = load_values(channel_start(memory, turn.source, first_channel + axis), turn.source, first, count);
            Position vector = {v[0], v[1], v[2]};
            // Fill is a zero vector, and stays one where the map is undefined.
            vector = either((v[0] == 0.0f) & (v[1] == 0.0f) & (v[2] == 0.0f), vector, solve_linear(jacobian, vector));
            floatN turned[3] = {vector.z, vector.y, vector.x};
            for (int axis = first_axis; axis < 3; axis++)
                store_values(channel_start(memory, turn.target, first_channel + axis), turn.target, first, count,
                             turned[axis]);
        }
}
