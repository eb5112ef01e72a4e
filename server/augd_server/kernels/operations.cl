// The pointwise operations. Each changes `values`, which are `vectors` vectors of neighbours along X, from `place` on.
//
// A heading is all that the server knows of an operation: its name on the wire, the numbers in its `row`, and the
// arrays that it reads, each `statistics` or any `array`. In a row, `name[n]` is n numbers, and `name[][n]` is any
// number of those, at the end. operations.py reads the headings, and notes which operations use `place`.

// Where the first voxel lies in the whole frame. With a `width`, the voxels run on through rows of that many, from `left`.
typedef struct { int channel, z, y, x, left, width; } Place;

// Those of one vector.
INLINE Position voxels_at(Place place, int vector) {
    Position p = {place.z, place.y, lane_positions(place.x + vector * LANES)};
    if (LANES > 1 && place.width) {
        floatN rows = to_float(truncated((p.x - (float)place.left + 0.5f) * (1.0f / place.width)));
        p.y += rows;
        p.x -= rows * (float)place.width;
    }
    return p;
}

#define OPERATION(name, numbers, arrays)                                                                           \
    INLINE void operate_##name(Memory memory, __global const Operation *operation, int group, const int *frame,    \
                               Place place, __global const float *row, int row_length, floatN *values, int vectors)
#define STATISTICS(number) statistics_of(memory, operation->arrays[number], group)

INLINE floatN centred(floatN value, Statistics s) { return value - s.pivot - s.excess; }

// A constant image has no range or deviation to divide by, and comes out as 0.
INLINE float reciprocal_or_zero(float value) { return value > FLT_MIN ? 1.0f / value : 0.0f; }

// Doubling leaves these values as they are. It keeps clang from making a masked store, which is slow on AMD's processors.
INLINE floatN keep_nan(floatN value, floatN result) { return value != value ? value + value : result; }
INLINE floatN keep_bad(floatN value, floatN result) { return is_finite(value) ? result : value + value; }

OPERATION(linear, row(factor, offset), reads()) { EACH_VECTOR values[v] = values[v] * row[0] + row[1]; }

OPERATION(clip, row(low, high), reads()) {
    EACH_VECTOR values[v] = keep_nan(values[v], clamp_value(values[v], row[0], row[1]));
}

OPERATION(window, row(low, high), reads()) {
    // A GPU's division need not be exact, so the top is set outright.
    EACH_VECTOR {
        floatN unit = values[v] >= row[1] ? 1.0f : (values[v] - row[0]) / (row[1] - row[0]);
        values[v] = keep_nan(values[v], clamp_value(unit, 0.0f, 1.0f));
    }
}

OPERATION(contrast, row(factor, clip), reads(statistics)) {
    Statistics s = STATISTICS(0);
    EACH_VECTOR values[v] = keep_bad(values[v], s.pivot + (s.excess + row[0] * centred(values[v], s)));
    if (row[1] != 0.0f) EACH_VECTOR values[v] = keep_bad(values[v], clamp_value(values[v], s.low, s.high));
}

OPERATION(gamma, row(exponent, invert), reads(statistics)) {
    Statistics s = STATISTICS(0);
    bool invert = row[1] != 0.0f;
    float start = invert ? s.high : s.low, range = s.high - s.low, direction = invert ? -1.0f : 1.0f;
    float scale = direction * reciprocal_or_zero(range), exponent = row[0];
    floatN powers[VECTORS];
    // Short loops let a processor overlap more vectors than one long one does.
    EACH_VECTOR {
        floatN unit = clamp_value((values[v] - start) * scale, 0.0f, 1.0f);
        powers[v] = unit > 0.0f ? exponent * log2_of_fraction(unit) : -INFINITY;
    }
    EACH_VECTOR values[v] = keep_bad(values[v], start + direction * range * exp2(powers[v]));
}

OPERATION(standardize, row(), reads(statistics)) {
    Statistics s = STATISTICS(0);
    float scale = reciprocal_or_zero(s.deviation);
    // Against a constant reference there is no scale, and differences from it are kept as they are.
    if (scale == 0.0f) scale = 1.0f;
    EACH_VECTOR values[v] = keep_bad(values[v], centred(values[v], s) * scale);
}

OPERATION(restore, row(), reads(statistics, statistics)) {
    Statistics present = STATISTICS(0), wanted = STATISTICS(1);
    float scale = reciprocal_or_zero(present.deviation);
    EACH_VECTOR values[v] = keep_bad(values[v], centred(values[v], present) * scale);
    EACH_VECTOR values[v] = keep_bad(values[v], wanted.pivot + (wanted.excess + wanted.deviation * values[v]));
}

// `u` has room for VECTORS.
INLINE void uniforms_in_row(__global const Operation *operation, const int *frame, Place place, int vectors, Uniforms *u) {
    uint2 key = (uint2)(operation->key[0], operation->key[1] + (uint)place.channel);
    for (int v = 0; v < vectors; v += STREAMS) {
        uintN x[STREAMS], line[STREAMS];
        EACH_STREAM {
            Position p = voxels_at(place, v + s);
            x[s] = REINTERPRET(truncated(p.x), uint);
            line[s] = (uint)place.z * (uint)frame[1] + REINTERPRET(truncated(p.y), uint);
        }
        uniforms(key, x, line, u + v);
    }
}

OPERATION(noise, row(sigma), reads()) {
    Uniforms u[VECTORS];
    uniforms_in_row(operation, frame, place, vectors, u);
    EACH_VECTOR u[v].first = squared_radius(u[v].first);
    EACH_VECTOR values[v] += row[0] * (sqrt(u[v].first) * cos_of_turn(u[v].second));
}

OPERATION(shot, row(photons), reads()) {
    Uniforms u[VECTORS];
    uniforms_in_row(operation, frame, place, vectors, u);
    EACH_VECTOR {
        floatN light = (values[v] > 0.0f) & is_finite(values[v]) ? values[v] : 0.0f;
        values[v] = values[v] - light + poisson(light * row[0], u[v]) / row[0];
    }
}

INLINE float unit_scale(int length) { return length > 1 ? 1.0f / (length - 1) : 0.0f; }

// A cubic in (z, y, x), each from -1 to 1 across the frame.
OPERATION(bias, row(terms[20]), reads()) {
    float z = (2 * place.z - (frame[0] - 1)) * unit_scale(frame[0]), z_power = 1.0f, c[4][4] = {{0.0f}};
    UNROLLED for (int i = 0; i < 4; i++, z_power *= z)
        UNROLLED for (int j = 0; i + j < 4; j++)
            UNROLLED for (int k = 0; i + j + k < 4; k++) c[j][k] += *row++ * z_power;
    EACH_VECTOR {
        Position p = voxels_at(place, v);
        floatN y = (2.0f * p.y - (float)(frame[1] - 1)) * unit_scale(frame[1]);
        floatN x = (2.0f * p.x - (float)(frame[2] - 1)) * unit_scale(frame[2]);
        floatN level = c[0][0] + y * (c[1][0] + y * (c[2][0] + y * c[3][0])), slope = c[0][1] + y * (c[1][1] + y * c[2][1]);
        values[v] *= exp(level + x * (slope + x * (c[0][2] + y * c[1][2] + x * c[0][3])));
    }
}

OPERATION(erase, row(value, boxes[][6]), reads()) {
    int last_y = place.y + (LANES > 1 && place.width ? TILE_X / place.width + 1 : 0);
    for (__global const float *box = row + 1; box < row + row_length; box += 6) {
        if (place.z < box[0] || last_y < box[1] || place.z >= box[3] || place.y >= box[4]) continue;
        EACH_VECTOR {
            Position p = voxels_at(place, v);
            values[v] = (p.x >= box[2]) & (p.x < box[5]) & (p.y >= box[1]) & (p.y < box[4]) ? row[0] : values[v];
        }
    }
}

// The row of another array that lies under a row of the frame.
typedef struct { __global const uchar *base; Array array; int first, x; } Under;

INLINE Under row_under(Memory memory, __global const Operation *operation, Place place, int channel) {
    Array array = operation->arrays[0];
    int z = clamp(place.z - operation->origin[0], 0, array.z - 1), y = clamp(place.y - operation->origin[1], 0, array.y - 1);
    Under under = {channel_start(memory, array, channel % array.channels), array, index_of(array, z, y, 0),
                   place.x - operation->origin[2]};
    if (LANES > 1 && place.width) under.array.x *= array.y - y;  // its rows are as wide, and have no gaps
    return under;
}

// Beyond either end of the row, its end voxel is repeated.
INLINE Bits bits_under(Under under, int vector) {
    int x = lesser(under.x + vector * LANES, under.array.x - 1);
    if (x < 0) return gather_bits(under.base, under.array.itemsize, under.first + clamp_index(LANE_INDEX + x, under.array.x - 1));
    return load_bits(under.base, under.array.itemsize, under.first + x, under.array.x - x);
}

OPERATION(mask, row(), reads(array)) {
    Under mask = row_under(memory, operation, place, 0);
    Bits id = {operation->bits[0], operation->bits[1]};
    EACH_VECTOR values[v] = same_bits(as_id(bits_under(mask, v), mask.array), id) ? 0.0f : values[v];
}
