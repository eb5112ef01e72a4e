// Finding arrays and records, and reading and writing elements of any dtype.

typedef struct { float count, low, high, pivot, excess, deviation, squares, unused; } Statistics;

// `exchange` holds inputs and outputs, `scratch` the arrays between stages, `table` the records.
typedef struct { __global uchar *exchange, *scratch; __global const uchar *table; } Memory;

// Every kernel takes these. Dimension 0 counts units of work, and dimension 1 the records of a launch.
#ifndef KERNEL
#define KERNEL(name)                                                                                \
    __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void name(                          \
        __global uchar *exchange, __global uchar *arena, ulong scratch_start, ulong table_start,    \
        uint directory, ulong first_unit)
#endif
#define MEMORY {exchange, arena + scratch_start, arena + table_start}
#define UNIT ((uint)first_unit + (uint)get_global_id(0))
#define IN_TABLE(type, offset) ((__global const type *)(memory.table + (offset)))
#define RECORD(type) IN_TABLE(type, IN_TABLE(uint, directory)[get_group_id(1)])

#define IN_SCRATCH (1UL << 63)

INLINE __global uchar *channel_start(Memory memory, Array array, int channel) {
    __global uchar *buffer = array.place & IN_SCRATCH ? memory.scratch : memory.exchange;
    return buffer + (array.place & ~IN_SCRATCH) + channel * array.channel_step * array.itemsize;
}

INLINE int group_of(Groups groups, int channel) { return groups.count == 1 ? 0 : channel / groups.stride % groups.count; }

INLINE Statistics statistics_of(Memory memory, Array array, int group) {
    return *(__global const Statistics *)channel_start(memory, array, array.channels > 1 ? group : 0);
}

// An element's bits. `high` is zero unless it has eight bytes.
typedef struct { uintN low, high; } Bits;

INLINE Bits gather_bits(__global const uchar *base, int itemsize, intN index) {
    Bits bits = {0, 0};
    if (itemsize == 1) bits.low = GATHER(uchar, base, index);
    else if (itemsize == 4) bits.low = GATHER(uint, base, index);
    else if (itemsize == 2) bits.low = GATHER(ushort, base, index);
    else {
        UintLanes at = {REINTERPRET(index, uint)}, low, high;
        for (int lane = 0; lane < LANES; lane++) {
            uint2 halves = ((__global const uint2 *)base)[at.lane[lane]];
            low.lane[lane] = halves.x;
            high.lane[lane] = halves.y;
        }
        bits.low = low.vector;
        bits.high = high.vector;
    }
    return bits;
}

// Reads `count` neighbours, or LANES if there are more. Spare lanes repeat the last.
INLINE Bits load_bits(__global const uchar *base, int itemsize, int first, int count) {
    __global const uchar *start = base + (size_t)first * itemsize;
    Bits bits = {0, 0};
#ifdef MASKED
    if (count < LANES && count > 0 && itemsize < 8) {
        floatN some_bits = REINTERPRET(load_lanes((size_t)start, itemsize, (1u << count) - 1), float);
        bits.low = REINTERPRET(permuted(some_bits, clamp_index(LANE_INDEX, count - 1)), uint);
        return bits;
    }
#endif
    if (count < LANES || itemsize == 8) return gather_bits(start, itemsize, clamp_index(LANE_INDEX, count - 1));
    if (itemsize == 4) bits.low = LOAD_RUN(uint, start);
    else if (itemsize == 1) bits.low = LOAD_RUN(uchar, start);
    else bits.low = LOAD_RUN(ushort, start);
    return bits;
}

// Writes `count` neighbours from `start` on, or LANES if there are more.
INLINE void store_run(__global uchar *start, int itemsize, int count, bool reversed, Bits bits) {
    if (reversed) {
        bits.low = REVERSED(bits.low);
        bits.high = REVERSED(bits.high);
    }
    if (count >= LANES && itemsize == 4) STORE_RUN(uint, start, bits.low);
    else if (count >= LANES && itemsize == 1) STORE_RUN(uchar, start, bits.low);
    else if (count >= LANES && itemsize == 2) STORE_RUN(ushort, start, bits.low);
#if LANES == 8
    else if (count >= LANES) {
        uint16 both = (uint16)(bits.low, bits.high);
        STORE_RUN(uint, start, both.s08192a3b);
        STORE_RUN(uint, start + 32, both.s4c5d6e7f);
    }
#elif LANES == 16
    else if (count >= LANES) {
        uint16 front = (uint16)(bits.low.lo, bits.high.lo), back = (uint16)(bits.low.hi, bits.high.hi);
        STORE_RUN(uint, start, front.s08192a3b4c5d6e7f);
        STORE_RUN(uint, start + 64, back.s08192a3b4c5d6e7f);
    }
#endif
#ifdef MASKED
    else if (count > 0 && itemsize < 8) {
        int skipped = reversed ? LANES - count : 0;
        store_lanes((size_t)start - skipped * itemsize, itemsize, ((1u << count) - 1) << skipped, bits.low);
    }
#endif
    else {
        UintLanes low = {bits.low}, high = {bits.high};
        int stored = lesser(count, LANES), lane = reversed ? LANES - stored : 0;
#pragma unroll 1
        for (int at = 0; at < stored; at++, lane++) {
            if (itemsize == 4) ((__global uint *)start)[at] = low.lane[lane];
            else if (itemsize == 1) start[at] = low.lane[lane];
            else if (itemsize == 2) ((__global ushort *)start)[at] = low.lane[lane];
            else ((__global uint2 *)start)[at] = (uint2)(low.lane[lane], high.lane[lane]);
        }
    }
}

INLINE void store_bits(__global uchar *base, int itemsize, int first, int count, Bits bits) {
    store_run(base + (size_t)first * itemsize, itemsize, count, false, bits);
}

// Half precision is converted by hand, because vload_half needs the value in memory and not in a lane.
INLINE floatN half_to_float(uintN bits) {
    uintN magnitude = bits & 0x7fffu;
    uintN rebias = magnitude >= 0x7c00u ? (uintN)0x70000000u : (uintN)0x38000000u;
    uintN subnormal = REINTERPRET(to_float(REINTERPRET(magnitude, int)) * 0x1p-24f, uint);
    uintN wide = magnitude < 0x400u ? subnormal : (magnitude << 13) + rebias;
    return REINTERPRET(wide | (bits & 0x8000u) << 16, float);
}

// Drops the low `count` bits, rounding ties to even.
INLINE uintN round_off(uintN bits, uint count) {
    return (bits + ((1u << (count - 1)) - 1u) + (bits >> count & 1u)) >> count;
}

INLINE uintN float_to_half(floatN value) {
    uintN bits = REINTERPRET(value, uint), magnitude = bits & 0x7fffffffu;
    // Adding a half lines the last place up with that of a subnormal.
    uintN subnormal = REINTERPRET(REINTERPRET(magnitude, float) + 0.5f, uint) - 0x3f000000u;
    uintN narrow = magnitude < 0x38800000u ? subnormal : round_off(magnitude - 0x38000000u, 13);
    narrow = magnitude >= 0x47800000u ? (uintN)0x7c00u : narrow;
    return (value != value ? (uintN)0x7e00u : narrow) | (bits >> 16 & 0x8000u);
}

INLINE floatN decode(uintN bits, int dtype) {
    if (dtype == FLOAT32) return REINTERPRET(bits, float);
    if (dtype == FLOAT16) return half_to_float(bits);
    if (dtype == BFLOAT16) return REINTERPRET(bits << 16, float);
    int sign = dtype == INT8 ? 0x80 : dtype == INT16 ? 0x8000 : 0;
    return to_float((REINTERPRET(bits, int) ^ sign) - sign);
}

INLINE int least_of(int dtype) { return dtype == INT8 ? -128 : dtype == INT16 ? -32768 : 0; }

// For a value that is known to fit an integer dtype. The sum has no room for a fraction, and leaves the integer in its low bits.
INLINE Bits rounded(floatN value) {
    Bits bits = {REINTERPRET(value + 0x1.8p23f, uint), 0};
    return bits;
}

// Integers round to nearest, ties to even, and saturate. NaN becomes 0.
INLINE Bits encode(floatN value, int dtype) {
    Bits bits = {REINTERPRET(value, uint), 0};
    if (dtype == FLOAT32) return bits;
    if (dtype == FLOAT16) bits.low = float_to_half(value);
    else if (dtype == BFLOAT16) bits.low = value != value ? (uintN)0x7fc0u : round_off(bits.low, 16);
    else {
        float low = least_of(dtype), span = dtype <= INT8 ? 255 : 65535;
        bits = rounded(clamp_value(value == value ? value : 0.0f, low, low + span));
    }
    return bits;
}

INLINE floatN gather_values(__global const uchar *base, Array array, intN index) {
    return decode(gather_bits(base, lesser(array.itemsize, 4), index).low, array.dtype);
}

INLINE floatN load_values(__global const uchar *base, Array array, int first, int count) {
    return decode(load_bits(base, lesser(array.itemsize, 4), first, count).low, array.dtype);
}

// As `gather_values`, for indices in a row from `first` to `last`. If those are close, AVX-512 picks them from two whole reads.
INLINE floatN gather_near(__global const uchar *row, Array array, intN index, int first, int last) {
#ifdef MASKED
    if ((uint)(last - first) < 2 * LANES) {
        int itemsize = lesser(array.itemsize, 4);
        size_t start = (size_t)row + (size_t)first * itemsize;
        uint lanes = ~0u >> (31 - (last - first));
        LaneWords left = __builtin_astype(load_lanes(start, itemsize, lanes), LaneWords);
        LaneWords right = __builtin_astype(load_lanes(start + LANES * itemsize, itemsize, lanes >> LANES), LaneWords);
        return decode(REINTERPRET(OF_WORDS(vpermi2vard, )(left, index - first, right), uint), array.dtype);
    }
#endif
    return gather_values(row, array, index);
}

INLINE void store_values(__global uchar *base, Array array, int first, int count, floatN values) {
    store_bits(base, lesser(array.itemsize, 4), first, count, encode(values, array.dtype));
}

// A unit of work: up to TILE_Y rows of up to TILE_X voxels, in one plane of one channel.
typedef struct { int channel, z, y, y_stop, x, x_stop; } Tile;

// Units run along X, then Z, then Y. A turned tile reads a slanted sheet of cache lines, and the next plane's
// tile finds most of them still cached, which it would not a whole plane later.
INLINE bool find_tile(uint unit, Array array, int channels, Tile *tile) {
    uint across = (array.x + TILE_X - 1) / TILE_X, down = (array.y + TILE_Y - 1) / TILE_Y;
    uint strip = unit / across, stack = strip / array.z;
    tile->channel = stack / down;
    tile->z = strip % array.z;
    tile->y = stack % down * TILE_Y;
    tile->y_stop = lesser(tile->y + TILE_Y, array.y);
    tile->x = unit % across * TILE_X;
    tile->x_stop = lesser(tile->x + TILE_X, array.x);
    return stack / down < (uint)channels;
}

INLINE int index_of(Array array, int z, int y, int x) { return z * array.plane_step + y * array.row_step + x; }

#define ALONG(axis, holder) ((axis) == 0 ? (holder).z : (axis) == 1 ? (holder).y : (holder).x)
#define VECTORS (TILE_X / LANES)
#define EACH_VECTOR for (int v = 0; v < vectors; v++)

INLINE int vectors_in(int count) { return VECTORS == 1 ? 1 : (count + LANES - 1) / LANES; }

// Restating what a branch has just tested lets the compiler drop the dtype switches from that branch's loop.
INLINE Array known_as(Array array, int dtype, int itemsize) {
    array.dtype = dtype;
    array.itemsize = itemsize;
    return array;
}

// One plane of one channel of a target, which may be mirrored. A flip after a stage then costs no pass of its own.
typedef struct { __global uchar *base; int first, row_step, length, dtype, itemsize; bool reversed; } Plane;

INLINE Plane plane_of(Memory memory, Array array, int channel, int z) {
    int first = index_of(array, array.mirrored & 1 ? array.z - 1 - z : z, array.mirrored & 2 ? array.y - 1 : 0, 0);
    Plane plane = {channel_start(memory, array, channel), first, array.mirrored & 2 ? -array.row_step : array.row_step,
                   array.x, array.dtype, array.itemsize, array.mirrored & 4};
    return plane;
}

// Writes a vector from (y, x) on, as far as the row's end.
INLINE void store_in_plane(Plane plane, int y, int x, Bits bits) {
    int count = LANES == 1 ? 1 : plane.length - x, mirrored_x = plane.length - x - lesser(count, LANES);
    size_t first = plane.first + y * plane.row_step + (plane.reversed ? mirrored_x : x);
    store_run(plane.base + first * plane.itemsize, plane.itemsize, count, plane.reversed, bits);
}

INLINE void store_row(Plane plane, int y, int x, int count, const floatN *values) {
    int whole = VECTORS > 1 && plane.dtype == FLOAT32 ? count / LANES : 0;
    __global uint *row = (__global uint *)plane.base + (plane.first + y * plane.row_step);
    if (plane.reversed)
        for (int v = 0; v < whole; v++)
            STORE_RUN(uint, row + (plane.length - x - (v + 1) * LANES), REVERSED(REINTERPRET(values[v], uint)));
    else for (int v = 0; v < whole; v++) STORE_RUN(uint, row + (x + v * LANES), REINTERPRET(values[v], uint));
    plane.itemsize = lesser(plane.itemsize, 4);
    for (int v = whole; v < vectors_in(count); v++) store_in_plane(plane, y, x + v * LANES, encode(values[v], plane.dtype));
}

INLINE void load_row(__global const uchar *base, Array array, int first, int count, floatN *values) {
    int whole = VECTORS > 1 && array.dtype == FLOAT32 ? count / LANES : 0;
    for (int v = 0; v < whole; v++)
        values[v] = REINTERPRET(LOAD_RUN(uint, (__global const uint *)base + (first + v * LANES)), float);
    for (int v = whole; v < vectors_in(count); v++)
        values[v] = load_values(base, array, first + v * LANES, count - v * LANES);
}
