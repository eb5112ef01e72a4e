// A run of per-voxel operations in one pass, and the replacement of ids.

enum { SCALE_AND_OFFSET, CONTRAST, GAMMA, STANDARDIZE, RESTORE, WINDOW, NOISE, SHOT, BIAS, ERASE, MASK };

// `rows` finds a (start, length) for each group. A negative length leaves the group alone.
typedef struct { Array arrays[2]; Groups groups; int kind; uint rows, key[2], bits[2]; int origin[3], unused; } Operation;

// The operations follow it.
typedef struct { Array source, target; int frame[3], origin[3], operations, unused; } Pointwise;

// Where a row of voxels lies in the whole frame.
typedef struct { int channel, z, y, x; } Place;

#define VECTORS (TILE_X / LANES)
#define EACH_VECTOR for (int v = 0; v < vectors; v++)

INLINE floatN centred(floatN value, Statistics s) { return value - s.pivot - s.excess; }

// A constant image has no range or deviation to divide by, and comes out as 0.
INLINE float reciprocal_or_zero(float value) { return value > FLT_MIN ? 1.0f / value : 0.0f; }

INLINE floatN keep_nan(floatN value, floatN result) { return value != value ? value : result; }

INLINE floatN keep_bad(floatN value, floatN result) { return is_finite(value) ? result : value; }

INLINE floatN apply_gamma(floatN value, float gamma, bool invert, Statistics s) {
    float start = invert ? s.high : s.low, range = s.high - s.low, direction = invert ? -1.0f : 1.0f;
    floatN unit = clamp_value(direction * (value - start) * reciprocal_or_zero(range), 0.0f, 1.0f);
    return keep_bad(value, start + direction * range * (unit > 0.0f ? exp2(gamma * log2(unit)) : 0.0f));
}

INLINE float unit_scale(int length) { return length > 1 ? 1.0f / (length - 1) : 0.0f; }

// Reduces a cubic in (z, y, x), each from -1 to 1 across the frame, to a cubic in x.
INLINE void bias_in_row(__global const float *terms, const int *frame, Place place, float *cubic) {
    float z = (2 * place.z - (frame[0] - 1)) * unit_scale(frame[0]);
    float y = (2 * place.y - (frame[1] - 1)) * unit_scale(frame[1]);
    for (int k = 0; k < 4; k++) cubic[k] = 0.0f;
    float z_power = 1.0f;
    for (int i = 0; i < 4; i++, z_power *= z) {
        float power = z_power;
        for (int j = 0; i + j < 4; j++, power *= y)
            for (int k = 0; i + j + k < 4; k++) cubic[k] += *terms++ * power;
    }
}

INLINE void apply(Memory memory, __global const Operation *operation, const int *frame, Place place,
                  floatN *values, int vectors) {
    int group = group_of(operation->groups, place.channel);
    int2 extent = IN_TABLE(int2, operation->rows)[group];
    if (extent.y < 0) return;
    __global const float *row = IN_TABLE(float, (uint)extent.x);
    int kind = operation->kind;

    if (kind == SCALE_AND_OFFSET) {
        EACH_VECTOR values[v] = values[v] * row[0] + row[1];
    } else if (kind == WINDOW) {
        // A GPU's division need not be exact, so the top is set outright.
        EACH_VECTOR {
            floatN unit = values[v] >= row[1] ? 1.0f : (values[v] - row[0]) / (row[1] - row[0]);
            values[v] = keep_nan(values[v], clamp_value(unit, 0.0f, 1.0f));
        }
    } else if (kind == CONTRAST) {
        Statistics s = statistics_of(memory, operation->arrays[0], group);
        EACH_VECTOR values[v] = keep_bad(values[v], s.pivot + (s.excess + row[0] * centred(values[v], s)));
        if (row[1] != 0.0f) EACH_VECTOR values[v] = keep_bad(values[v], clamp_value(values[v], s.low, s.high));
    } else if (kind == GAMMA) {
        Statistics s = statistics_of(memory, operation->arrays[0], group);
        EACH_VECTOR values[v] = apply_gamma(values[v], row[0], row[1] != 0.0f, s);
    } else if (kind == STANDARDIZE || kind == RESTORE) {
        Statistics s = statistics_of(memory, operation->arrays[0], group);
        float scale = reciprocal_or_zero(s.deviation);
        // Against a constant reference there is no scale, and differences from it are kept as they are.
        if (kind == STANDARDIZE && scale == 0.0f) scale = 1.0f;
        EACH_VECTOR values[v] = keep_bad(values[v], centred(values[v], s) * scale);
        if (kind == RESTORE) {
            Statistics wanted = statistics_of(memory, operation->arrays[1], group);
            EACH_VECTOR values[v] = keep_bad(values[v], wanted.pivot + (wanted.excess + wanted.deviation * values[v]));
        }
    } else if (kind == NOISE || kind == SHOT) {
        uint2 key = (uint2)(operation->key[0], operation->key[1] + (uint)place.channel);
        uintN line = (uint)place.z * (uint)frame[1] + (uint)place.y;
        EACH_VECTOR {
            Uniforms u = uniforms(key, REINTERPRET(LANE_INDEX + (place.x + v * LANES), uint), line);
            floatN light = (values[v] > 0.0f) & is_finite(values[v]) ? values[v] : 0.0f;
            if (kind == NOISE) values[v] += row[0] * gaussian(u);
            else values[v] = values[v] - light + poisson(light * row[0], u) / row[0];
        }
    } else if (kind == BIAS) {
        float c[4];
        bias_in_row(row, frame, place, c);
        EACH_VECTOR {
            floatN x = (2.0f * lane_positions(place.x + v * LANES) - (float)(frame[2] - 1)) * unit_scale(frame[2]);
            values[v] *= exp(c[0] + x * (c[1] + x * (c[2] + x * c[3])));
        }
    } else if (kind == ERASE) {
        for (__global const float *box = row + 1; box < row + extent.y; box += 6) {
            if (place.z < box[0] || place.y < box[1] || place.z >= box[3] || place.y >= box[4]) continue;
            EACH_VECTOR {
                floatN x = lane_positions(place.x + v * LANES);
                values[v] = (x >= box[2]) & (x < box[5]) ? row[0] : values[v];
            }
        }
    } else {
        Array mask = operation->arrays[0];
        Bits id = {operation->bits[0], operation->bits[1]};
        intN z = clamp_index(place.z - operation->origin[0], mask.z - 1);
        intN y = clamp_index(place.y - operation->origin[1], mask.y - 1);
        EACH_VECTOR {
            intN x = clamp_index(LANE_INDEX + (place.x + v * LANES - operation->origin[2]), mask.x - 1);
            Bits found = gather_bits(channel_start(memory, mask, 0), mask.itemsize, flat_index(mask, z, y, x));
            values[v] = same_bits(found, id) ? 0.0f : values[v];
        }
    }
}

KERNEL(pointwise) {
    Memory memory = MEMORY;
    __global const Pointwise *record = RECORD(Pointwise);
    __global const Operation *operations = (__global const Operation *)(record + 1);
    Pointwise stage = *record;
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    __global uchar *target = channel_start(memory, stage.target, tile.channel);
    int count = tile.x_stop - tile.x, vectors = VECTORS == 1 ? 1 : (count + LANES - 1) / LANES;
    for (int y = tile.y; y < tile.y_stop; y++) {
        floatN values[VECTORS];
        int first = index_of(stage.target, tile.z, y, tile.x);
        Place place = {tile.channel, stage.origin[0] + tile.z, stage.origin[1] + y, stage.origin[2] + tile.x};
        EACH_VECTOR values[v] = load_values(source, stage.source, first + v * LANES, count - v * LANES);
        for (int number = 0; number < stage.operations; number++)
            apply(memory, operations + number, stage.frame, place, values, vectors);
        EACH_VECTOR store_values(target, stage.target, first + v * LANES, count - v * LANES, values[v]);
    }
}

// `table` finds the pairs: old bits, then new bits.
typedef struct { Array source, target; uint table; int pairs; } Relabel;

KERNEL(relabel) {
    Memory memory = MEMORY;
    Relabel stage = *RECORD(Relabel);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    __global uchar *target = channel_start(memory, stage.target, tile.channel);
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x; x < tile.x_stop; x += LANES) {
            int first = index_of(stage.target, tile.z, y, x), count = tile.x_stop - x;
            Bits id = load_bits(source, stage.source.itemsize, first, count), result = id;
            for (int number = 0; number < stage.pairs; number++) {
                uint4 pair = IN_TABLE(uint4, stage.table)[number];
                intN matches = (id.low == pair.s0) & (id.high == pair.s1);
                result.low = matches ? (uintN)pair.s2 : result.low;
                result.high = matches ? (uintN)pair.s3 : result.high;
            }
            store_bits(target, stage.target.itemsize, first, count, result);
        }
}
