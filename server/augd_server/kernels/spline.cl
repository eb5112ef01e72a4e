// Cubic B-spline displacement fields. Control points are (z, y, x, 0) vectors in the table.

// The four control points around some positions along one axis. An axis with one control point repeats it.
typedef struct { intN first; floatN weight[4]; } Basis;

INLINE floatN knot_coordinate(Spline spline, int axis, floatN position) {
    int spans = spline.shape[axis] > 3 ? spline.shape[axis] - 3 : 0;
    return clamp_value(position * spline.scale[axis] + spline.offset[axis], 0.0f, spans);
}

INLINE intN span_of(Spline spline, int axis, floatN knot) {
    return clamp_index(truncated(knot), spline.shape[axis] > 3 ? spline.shape[axis] - 4 : 0);
}

INLINE int control_stride(Spline spline, int axis) {
    if (spline.shape[axis] == 1) return 0;
    return axis == 2 ? 1 : axis == 1 ? spline.shape[2] : spline.shape[1] * spline.shape[2];
}

#define BSPLINE_WEIGHTS(weight, t)                                     \
    weight[0] = (1.0f - t) * (1.0f - t) * (1.0f - t) * (1.0f / 6);     \
    weight[1] = (4.0f / 6) + t * t * (0.5f * t - 1.0f);                \
    weight[3] = t * t * t * (1.0f / 6);                                \
    weight[2] = 1.0f - weight[0] - weight[1] - weight[3]

INLINE Basis basis_at(Spline spline, int axis, floatN position) {
    floatN knot = knot_coordinate(spline, axis, position);
    intN span = span_of(spline, axis, knot);
    floatN t = knot - to_float(span);
    Basis basis;
    basis.first = span * control_stride(spline, axis);
    BSPLINE_WEIGHTS(basis.weight, t);
    return basis;
}

// The field at scattered positions. Lanes mostly share a cell, so each distinct cell is read once.
INLINE Position spline_at(Memory memory, Spline spline, Position p) {
    Basis z = basis_at(spline, 0, p.z), y = basis_at(spline, 1, p.y), x = basis_at(spline, 2, p.x);
    int z_stride = control_stride(spline, 0), y_stride = control_stride(spline, 1);
    int x_stride = control_stride(spline, 2), planes = z_stride ? 4 : 1;
    if (!z_stride) z.weight[0] = 1.0f;
    intN pending = z.first + y.first + x.first;
    Position field = {0.0f, 0.0f, 0.0f};
    for (int cell = largest_lane(pending); cell >= 0; cell = largest_lane(pending)) {
        Position sum = {0.0f, 0.0f, 0.0f};
        UNROLLED_ON_GPU for (int k = 0; k < 4; k++) {
            if (k == planes) break;
#pragma unroll
            for (int j = 0; j < 4; j++) {
                Position row = {0.0f, 0.0f, 0.0f};
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    float4 point = IN_TABLE(float4, spline.control)[cell + k * z_stride + j * y_stride + i * x_stride];
                    row.z += x.weight[i] * point.s0;
                    row.y += x.weight[i] * point.s1;
                    row.x += x.weight[i] * point.s2;
                }
                floatN weight = z.weight[k] * y.weight[j];
                sum.z += weight * row.z;
                sum.y += weight * row.y;
                sum.x += weight * row.x;
            }
        }
        intN here = pending == cell;
        field.z = here ? sum.z : field.z;
        field.y = here ? sum.y : field.y;
        field.x = here ? sum.x : field.x;
        pending = here ? -1 : pending;
    }
    return field;
}

// The field along a line of the output grid. With two axes fixed it is one cubic for each span of the third,
// so a voxel costs 9 multiplications in place of 192.
typedef struct {
    __global const float4 *control;
    int strides[2], stride, span;
    float weights[2][4];
    float4 points[4], cubic[4];
} Line;

// The span that an index lies in, and the weights of its four control points.
INLINE int weights_at(Spline spline, int axis, int index, float *weights) {
    int spans = spline.shape[axis] > 3 ? spline.shape[axis] - 3 : 0;
    float knot = index * spline.scale[axis] + spline.offset[axis];
    knot = knot > 0.0f ? knot : 0.0f;
    knot = knot < spans ? knot : spans;
    int span = lesser((int)knot, spans ? spans - 1 : 0);
    float t = knot - span;
    BSPLINE_WEIGHTS(weights, t);
    return span;
}

INLINE void fix_axis(Line *line, Spline spline, int slot, int axis, int index) {
    line->strides[slot] = control_stride(spline, axis);
    line->control += weights_at(spline, axis, index, line->weights[slot]) * line->strides[slot];
}

// The line through plane z that runs along `axis` (1 or 2), at `index` on the remaining axis.
INLINE Line line_along(Memory memory, Spline spline, int axis, int z, int index) {
    Line line;
    line.control = IN_TABLE(float4, spline.control);
    line.stride = control_stride(spline, axis);
    line.span = -2;
    fix_axis(&line, spline, 0, 0, z);
    fix_axis(&line, spline, 1, 3 - axis, index);
    return line;
}

// The line through plane z that runs along X, on one row of control points.
INLINE Line control_row(Memory memory, Spline spline, int z, int number) {
    Line line;
    line.control = IN_TABLE(float4, spline.control) + number * control_stride(spline, 1);
    line.stride = control_stride(spline, 2);
    line.span = -2;
    line.strides[0] = 0;
    fix_axis(&line, spline, 1, 0, z);
    return line;
}

INLINE float4 blend_four(__global const float4 *first, int stride, const float *weight) {
    return weight[0] * first[0] + weight[1] * first[stride] + weight[2] * first[2 * stride] +
           weight[3] * first[3 * stride];
}

INLINE float4 line_point(const Line *line, int number) {
    __global const float4 *first = line->control + number * line->stride;
    if (!line->strides[0]) return blend_four(first, line->strides[1], line->weights[1]);
    float4 sum = 0.0f;
#pragma unroll
    for (int k = 0; k < 4; k++)
        sum += line->weights[0][k] * blend_four(first + k * line->strides[0], line->strides[1], line->weights[1]);
    return sum;
}

INLINE void enter_span(Line *line, int span) {
    float4 *p = line->points;
#pragma unroll 1
    for (int number = span == line->span + 1 ? 3 : 0; number < 4; number++) {
        p[0] = p[1];
        p[1] = p[2];
        p[2] = p[3];
        p[3] = line_point(line, span + number);
    }
    line->span = span;
    line->cubic[0] = (p[0] + 4.0f * p[1] + p[2]) * (1.0f / 6);
    line->cubic[1] = 0.5f * (p[2] - p[0]);
    line->cubic[2] = 0.5f * (p[0] + p[2]) - p[1];
    line->cubic[3] = (p[3] - p[0]) * (1.0f / 6) + 0.5f * (p[1] - p[2]);
}

INLINE Position in_span(const Line *line, floatN knot) {
    const float4 *c = line->cubic;
    floatN t = knot - (float)line->span;
    Position field = {c[0].s0 + t * (c[1].s0 + t * (c[2].s0 + t * c[3].s0)),
                      c[0].s1 + t * (c[1].s1 + t * (c[2].s1 + t * c[3].s1)),
                      c[0].s2 + t * (c[1].s2 + t * (c[2].s2 + t * c[3].s2))};
    return field;
}

// The field at increasing indices along the line, whose lanes may straddle any number of knots.
INLINE Position field_on_line(Line *line, Spline spline, int axis, floatN index) {
    floatN knot = knot_coordinate(spline, axis, index);
    intN span = span_of(spline, axis, knot);
    if (first_lane(span) != line->span) enter_span(line, first_lane(span));
    Position field = in_span(line, knot);
    while (some(span > line->span)) {
        enter_span(line, line->span + 1);
        Position next = in_span(line, knot);
        intN here = span == line->span;
        field.z = here ? next.z : field.z;
        field.y = here ? next.y : field.y;
        field.x = here ? next.x : field.x;
    }
    return field;
}
