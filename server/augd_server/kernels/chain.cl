// The general map: takes output indices through a chain of links, inverting displacements where asked.

#define CHAINED

typedef struct { Position by_z, by_y, by_x; } Matrix;

#define TOLERANCE 8e-3f  // of the residual, before one last correction
#define GOOD_GAIN 0.1f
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
// from a neighbour, and is only measured again when a step gains too little.
INLINE Position solve(Memory memory, __global const Link *link, Position goal, Position u, Matrix *jacobian) {
    Position best = u, step = {0.0f, 0.0f, 0.0f};
    floatN least = INFINITY, fraction = 1.0f;
    bool measured = false;
    for (int iteration = 0; iteration < MOST_ITERATIONS; iteration++) {
        Position moved = displacement(memory, link, u);
        Position residual = scaled_sum(scaled_sum(u, -1.0f, goal), 1.0f, moved);
        floatN error = inner(residual, residual);
        // Dropped positions are NaN, and so count as solved.
        intN unsolved = error > TOLERANCE * TOLERANCE;
        if (!some(unsolved)) return scaled_sum(u, -1.0f, solve_linear(*jacobian, residual));
        if (some(unsolved & (error > GOOD_GAIN * GOOD_GAIN * least))) {
            *jacobian = slope(memory, link, u, moved);
            // There is no backing off along a step that came from another voxel's Jacobian.
            if (!measured) least = INFINITY;
            measured = true;
        }
        intN better = error < least;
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
    Position offset = zero, change = zero, curve = zero, previous_goal = zero;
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
        if (known == 1) {
            Position advance = scaled_sum(goal, -1.0f, previous_goal);
            change = scaled_sum(solve_linear(jacobian, advance), -1.0f, advance);
        }
        previous_goal = goal;
        Position guess = scaled_sum(scaled_sum(offset, 1.0f, change), 1.0f, curve);
        column[row] = solve(memory, link, goal, scaled_sum(goal, 1.0f, guess), &jacobian);
        Position found = scaled_sum(column[row], -1.0f, goal), latest = scaled_sum(found, -1.0f, offset);
        if (known > 1) curve = scaled_sum(latest, -1.0f, change);
        if (known > 0) change = latest;
        offset = found;
        known = every(inner(found, found) < INFINITY) ? known + 1 : 0;
    }
}

// A field that is read at a run of its own voxels needs no interpolation. Moves the row if that is so, and says whether it is.
INLINE bool move_run(Memory memory, __global const Link *link, Position *row, int vectors) {
    Array field = known_as(link->field, FLOAT32, 4);
    float origin_z = link->numbers[6], origin_y = link->numbers[7], origin_x = link->numbers[8];
    int z = first_lane(truncated(clamp_value(row->z - origin_z, 0.0f, field.z - 1)));
    int y = first_lane(truncated(clamp_value(row->y - origin_y, 0.0f, field.y - 1)));
    int x = first_lane(truncated(clamp_value(row->x - origin_x, 0.0f, field.x - 1)));
    intN is_off = 0;
    EACH_VECTOR is_off |= (row[v].z - origin_z != (float)z) | (row[v].y - origin_y != (float)y) | (row[v].x - origin_x != lane_positions(x + v * LANES));
    if (some(is_off) || x + (vectors - 1) * LANES >= field.x) return false;
    int first = index_of(field, z, y, x);
    for (int channel = 0; channel < field.channels; channel++)
        fetch_row(channel_start(memory, field, channel), field, first + (long)(field.z > 1 ? field.plane_step : ROWS_AHEAD * field.row_step), vectors * LANES);
#define ADD_COMPONENT(axis, channel) \
    EACH_VECTOR row[v].axis += load_values(channel_start(memory, field, channel), field, first + v * LANES, field.x - x - v * LANES)
    if (field.channels == 3) ADD_COMPONENT(z, 0);
    ADD_COMPONENT(y, field.channels - 2);
    ADD_COMPONENT(x, field.channels - 1);
    return true;
}

INLINE Position moved_by(const float *m, Position p) {
    Position moved = {m[0] * p.z + m[1] * p.y + m[3] + m[2] * p.x, m[4] * p.z + m[5] * p.y + m[7] + m[6] * p.x,
                      m[8] * p.z + m[9] * p.y + m[11] + m[10] * p.x};
    return moved;
}

INLINE void move_all_by(__global const float *numbers, Position *row, int vectors) {
    float m[12];
    UNROLLED for (int k = 0; k < 12; k++) m[k] = numbers[k];
    EACH_VECTOR row[v] = moved_by(m, row[v]);
}

INLINE floatN row_in_each_lane(__global const float *m, intN first, Position p) {
#define NUMBER(k) REINTERPRET(GATHER(uint, m, first + k), float)
    return NUMBER(0) * p.z + NUMBER(1) * p.y + NUMBER(3) + NUMBER(2) * p.x;
}

INLINE Position follow(Memory memory, __global const Link *link, Position p) {
    __global const float *m = link->numbers;
    if (link->kind == PLANES_LINK) {
        // The numbers are the protocol's PLANE_TIE and PLANE_REACH.
        floatN along = ALONG(link->axis, p);
        intN nearest = floor_index(tame(along - m[0]) + (0.5f + 0x1p-14f));
        floatN middle = CONVERT(nearest, float) + m[0];
        along = along < middle - 0.498f ? middle - 0.498f : along > middle + 0.498f ? middle + 0.498f : along;
        if (link->axis == 0) p.z = along;
        else if (link->axis == 1) p.y = along;
        else p.x = along;
        intN first = 12 * clamp_index(nearest, link->count - 1);
        m = IN_TABLE(float, link->matrices);
        if (some(first != first_lane(first))) {
            Position moved = {row_in_each_lane(m, first, p), row_in_each_lane(m + 4, first, p), row_in_each_lane(m + 8, first, p)};
            return moved;
        }
        m += first_lane(first);
    }
    const Position dropped = {NAN, NAN, NAN};
    if (link->kind == AFFINE_LINK || link->kind == PLANES_LINK) move_all_by(m, &p, 1);
    else if (link->kind == BOUNDS_LINK) p = either(in_box(m, nudged(p, nudge_for(fmax(fmax(m[3] - m[0], m[4] - m[1]), m[5] - m[2])))), p, dropped);
    else if (link->kind != FIELD_LINK || !move_run(memory, link, &p, 1)) p = scaled_sum(p, 1.0f, displacement(memory, link, p));
    return p;
}

// Maps `rows` vectors, from the index (z, y, x) down.
INLINE void map_column(Memory memory, Chain chain, int z, int y, int x, Position *column, int rows) {
    __global const Link *links = IN_TABLE(Link, chain.links);
    for (int row = 0; row < rows; row++) {
        Position p = {(floatN)z, (floatN)(y + row), lane_positions(x)};
        column[row] = p;
    }
    for (int number = 0; number < chain.count; number++) {
        if (links[number].inverse) invert_column(memory, links + number, column, rows);
        else for (int row = 0; row < rows; row++) column[row] = follow(memory, links + number, column[row]);
    }
}

INLINE bool inverts(Memory memory, Chain chain) {
    bool any_inverse = false;
    for (int number = 0; number < chain.count; number++) any_inverse |= (IN_TABLE(Link, chain.links))[number].inverse;
    return any_inverse;
}

// Maps `vectors` from the index (z, y, x) on, by a chain that inverts nothing.
INLINE void map_along(Memory memory, Chain chain, int z, int y, int x, Position *row, int vectors) {
    EACH_VECTOR {
        Position p = {(floatN)z, (floatN)y, lane_positions(x + v * LANES)};
        row[v] = p;
    }
    for (int number = 0; number < chain.count; number++) {
        __global const Link *link = IN_TABLE(Link, chain.links) + number;
        if (link->kind == AFFINE_LINK) move_all_by(link->numbers, row, vectors);
        else if (link->kind != FIELD_LINK || !move_run(memory, link, row, vectors)) EACH_VECTOR row[v] = follow(memory, link, row[v]);
    }
}
