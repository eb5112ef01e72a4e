// Samples a layer of the CPU's warp whose source and target are interleaved. A vector then holds one pixel's channels, so they
// share their loads.

#if LANES > 1

#define FEW_CHANNELS 4

typedef union { intN vector; int lane[LANES]; } IntLanes;

INLINE int pixels_in(Pass pass, int v) { return lesser(LANES, pass.layer.target.x - pass.block->x[v]); }

INLINE __global uchar *first_pixel(Pass pass, int v) {
    Plane plane = pass.target;
    return plane.base + (size_t)(plane.first + pass.block->y[v] * plane.row_step + pass.block->x[v] * pass.layer.target.channels) * plane.itemsize;
}

typedef struct __attribute__((packed)) { ushort bytes; } bytes2;
typedef struct __attribute__((packed)) { uint bytes; } bytes4;
typedef struct __attribute__((packed)) { long bytes; } bytes8;
typedef struct __attribute__((packed)) { uint4 bytes; } bytes16;

// The last piece overlaps the one before.
#define COPY_PIXEL(Piece, space, from)                                                                             \
    {                                                                                                              \
        *(__global Piece *)to = *(space const Piece *)(from);                                                      \
        for (int at = sizeof(Piece); sizeof(Piece) == 16 && at + 16 < size; at += 16)                              \
            *(__global Piece *)(to + at) = *(space const Piece *)(from + at);                                      \
        *(__global Piece *)(to + size - sizeof(Piece)) = *(space const Piece *)(from + size - sizeof(Piece));      \
    }
#define COPY_PIXELS(Piece)                                                                                         \
    for (int v = 0; v < pass.block->vectors; v++) {                                                                \
        const Cell *cell = sorted->cells + v;                                                                      \
        __global uchar *to = first_pixel(pass, v);                                                                 \
        IntLanes outside = {REINTERPRET(cell->z, int)};                                                            \
        fetch_ahead(pass, cell);                                                                                   \
        if (pixels_in(pass, v) == LANES && !some(outside.vector))                                                  \
            UNROLLED for (int lane = 0; lane < LANES; lane++, to += size) COPY_PIXEL(Piece, __global, SOURCE_PIXEL) \
        else for (int lane = 0; lane < pixels_in(pass, v); lane++, to += size) {                                   \
            if (outside.lane[lane]) COPY_PIXEL(Piece, __private, fill)                                             \
            else COPY_PIXEL(Piece, __global, SOURCE_PIXEL)                                                         \
        }                                                                                                          \
    }
#define SOURCE_PIXEL pass.source.base + cell->index.lane[lane] * itemsize

INLINE void copy_pixels(Memory memory, Pass pass, const Sorted *sorted) {
    size_t itemsize = pass.source.array.itemsize, size = itemsize * pass.source.array.channels;
    uchar fill[4 * MOST_INTERLEAVED];
    for (int channel = 0; channel < pass.source.array.channels; channel++)
        ((bytes4 *)(fill + channel * itemsize))->bytes = source_of(memory, pass.layer, channel, CONSTANT).fill_bits.x;
    if (size >= 16) COPY_PIXELS(bytes16)
    else if (size >= 8) COPY_PIXELS(bytes8)
    else if (size >= 4) COPY_PIXELS(bytes4)
    else COPY_PIXELS(bytes2)
}

// Of few channels, a vector holds several pixels, in four lanes each.
#define QUARTETS (LANES / FEW_CHANNELS)
#if LANES == 8
#define EACH_QUARTET(name, read) (name##2)(read(0), read(1))
#else
#define EACH_QUARTET(name, read) (name##4)(read(0), read(1), read(2), read(3))
#endif

INLINE floatN quartets(Source source, int offset, const uint *index) {
    int itemsize = source.array.itemsize;
    __global const uchar *start = source.base + (long)offset * itemsize;
#define QUARTET(Piece, n) ((__global const Piece *)(start + (size_t)index[n] * itemsize))->bytes
#define OF_BYTES(n) QUARTET(bytes4, n)
#define OF_SHORTS(n) QUARTET(bytes8, n)
    if (itemsize == 1) return decode(CONVERT(REINTERPRET(EACH_QUARTET(uint, OF_BYTES), uchar), uint), source.array.dtype);
    if (itemsize == 2) return decode(CONVERT(REINTERPRET(EACH_QUARTET(long, OF_SHORTS), ushort), uint), source.array.dtype);
#if LANES == 8
    return REINTERPRET((uintN)(QUARTET(bytes16, 0), QUARTET(bytes16, 1)), float);
#else
    return REINTERPRET((uintN)(QUARTET(bytes16, 0), QUARTET(bytes16, 1), QUARTET(bytes16, 2), QUARTET(bytes16, 3)), float);
#endif
}

// As `linear_in_square`.
INLINE floatN pixels_in_square(Source source, int channels, int offset, const uint *index, floatN y, floatN x, bool pressed) {
#define IN_ROW(first) between(quartets(source, first, index), quartets(source, first + channels, index), x, pressed)
    return between(IN_ROW(offset), IN_ROW(offset + source.array.row_step), y, pressed);
}

// A vector of pixels, in the order of memory.
typedef union { floatN vectors[FEW_CHANNELS + 1]; float each[(FEW_CHANNELS + 1) * LANES]; } Pixels;

// Where `cover` is under 1, a pixel fades into the fill.
INLINE void pixels_in_cell(Source source, int channels, const Cell *cell, bool deep, bool pressed, floatN cover, floatN fill,
                           Pixels *pixels) {
    for (int first = 0; first < LANES; first += QUARTETS) {
        intN lanes = LANE_INDEX / FEW_CHANNELS + first;
        const uint *index = cell->index.lane + first;
        floatN y = permuted(cell->y, lanes), x = permuted(cell->x, lanes);
        floatN value = pixels_in_square(source, channels, 0, index, y, x, pressed);
        if (deep) value = between(value, pixels_in_square(source, channels, source.array.plane_step, index, y, x, pressed), permuted(cell->z, lanes), pressed);
        if (pressed) value = permuted(cover, lanes) < 1.0f ? lerp(fill, value, permuted(cover, lanes)) : value;
        RUN(pixels->each + first * channels) = permuted(value, (LANE_INDEX / channels * FEW_CHANNELS + LANE_INDEX % channels) & (LANES - 1));
    }
}

// Four channels are always read, which near the array's end would pass it.
INLINE bool has_room(Array array, const Cell *cell, bool deep) {
    int last = (array.z - deep) * array.plane_step - array.row_step - array.channels - FEW_CHANNELS;
    return !some(REINTERPRET(cell->index.vector, int) > last);
}

// Returns the vectors that it has made.
INLINE Set interpolate_few(Pass pass, int channels, const Sorted *sorted, floatN fill, Pixels *pixels) {
    Source source = pass.source;
    Set done = 0;
    EACH_IN(sorted->inner) {
        const Cell *cell = sorted->cells + v;
        if (!has_room(source.array, cell, sorted->deep)) continue;
        fetch_ahead(pass, cell);
        if (sorted->deep) pixels_in_cell(source, channels, cell, true, false, 1.0f, fill, pixels + v);
        else pixels_in_cell(source, channels, cell, false, false, 1.0f, fill, pixels + v);
        done |= 1UL << v;
    }
    EACH_IN(has_edge_cells(source) && source.border != FRAMED ? edge_of(pass, sorted) : 0) {
        Edge edge = edge_at(source, position_in(pass, v));
        bool deep = some(edge.cell.z > 0.0f);
        if (!every(edge.reached) || !has_room(source.array, &edge.cell, deep)) continue;
        pixels_in_cell(source, channels, &edge.cell, deep, true, source.border == CONSTANT ? edge.cover : (floatN)1.0f, fill, pixels + v);
        done |= 1UL << v;
    }
    return done;
}

// Returns those of `set` that it has stored. The general path deals with infinity, and does not read a NaN that has no weight.
INLINE Set store_few(Pass pass, Set set, Set inner, int dtype, int itemsize, const Pixels *pixels) {
    int channels = pass.source.array.channels;
    EACH_IN(set) {
        const floatN *values = pixels[v].vectors;
        floatN spoilt = 0.0f;
        bool fits = inner >> v & 1 && dtype <= INT16 && dtype == pass.source.array.dtype;
        for (int n = 0; n < channels && !fits; n++) spoilt += 0.0f * values[n];
        if (!fits && some(spoilt != 0.0f)) {
            set ^= 1UL << v;
            continue;
        }
        __global uchar *start = first_pixel(pass, v);
        int count = pixels_in(pass, v) * channels;
        if (fits && count == LANES * channels) for (int n = 0; n < channels; n++) store_bits(start, itemsize, n * LANES, LANES, rounded(values[n]));
        else for (int n = 0; n * LANES < count; n++) store_bits(start, itemsize, n * LANES, count - n * LANES, encode(values[n], dtype));
    }
    return set;
}

INLINE Set sample_few(Pass pass, const Sorted *sorted, const float *fills) {
    Array array = pass.source.array;
    Pixels pixels[BLOCK];
    floatN fill = permuted(RUN(fills), LANE_INDEX % FEW_CHANNELS);
    Set done;
    WITH_DTYPE(array, {
        pass.source.array = known_as(array, dtype, itemsize);
        if (array.channels == 2) done = interpolate_few(pass, 2, sorted, fill, pixels);
        else if (array.channels == 3) done = interpolate_few(pass, 3, sorted, fill, pixels);
        else done = interpolate_few(pass, 4, sorted, fill, pixels);
    })
    EACH_IN(sorted->outer) for (int n = 0; n < array.channels; n++) pixels[v].vectors[n] = RUN(fills + n * LANES);
    pass.source.array = array;
    WITH_DTYPE(pass.target, done = store_few(pass, done | sorted->outer, sorted->inner, dtype, itemsize, pixels))
    return done;
}

// As `sample_linear`, for any number of channels and any position. A vector that `is_inner` reads no fill.
INLINE void sample_each_pixel(Pass pass, int v, bool is_inner, const float *fills) {
    Array array = pass.source.array;
    Position p = position_in(pass, v);
    int border = is_inner ? NEAREST_BORDER : pass.source.border, channels = array.channels;
    Pair z = pair_at(p.z, array.z, border), y = pair_at(p.y, array.y, border), x = pair_at(p.x, array.x, border);
    intN unframed = border == FRAMED ? beyond_frame(array, p) : (intN)0;
    FloatLanes tz = {z.t}, ty = {y.t}, tx = {x.t};
    IntLanes corners[8];  // or -1 for fill
    UNROLLED for (int k = 0; k < 8; k++) {
        Tap deep = z.tap[k >> 2], down = y.tap[k >> 1 & 1], across = x.tap[k & 1];
        corners[k].vector = flat_index(array, deep.index, down.index, across.index) | deep.outside | down.outside | across.outside | unframed;
    }
    int last_whole = array.z * array.plane_step - LANES, stored = lesser(channels, LANES);
    __global uchar *to = first_pixel(pass, v);
    for (int lane = 0; lane < pixels_in(pass, v); lane++, to += channels * pass.target.itemsize)
        for (int next = 0, at; at = lesser(next, channels - stored), next < channels; next += LANES) {
#define CORNER_AT(k) (!is_inner && corners[k].lane[lane] < 0 ? RUN(fills + at)                       \
    : corners[k].lane[lane] + at <= last_whole ? load_values(pass.source.base, array, corners[k].lane[lane] + at, LANES) \
    : load_values(pass.source.base, array, corners[k].lane[lane] + at, stored))
#define ROW_FROM(k) blend(CORNER_AT(k), CORNER_AT(k + 1), tx.lane[lane])
            floatN value = blend(ROW_FROM(0), ROW_FROM(2), ty.lane[lane]);
            if (tz.lane[lane] > 0.0f) value = blend(value, blend(ROW_FROM(4), ROW_FROM(6), ty.lane[lane]), tz.lane[lane]);
            store_bits(to, lesser(pass.target.itemsize, 4), at, stored, encode(value, pass.target.dtype));
        }
}

static __attribute__((noinline)) void sample_any_pixels(const Pass *given, const Sorted *sorted, Set set, const float *fills) {
    Pass pass = *given;
    pass.source.array.interleaved = true;
    WITH_DTYPE(given->source.array, {
        pass.source.array = known_as(pass.source.array, dtype, itemsize);
        EACH_IN(set & sorted->inner) {
            fetch_ahead(pass, sorted->cells + v);
            if (pass.target.dtype == dtype) sample_each_pixel(known_to_be(pass, dtype, itemsize), v, true, fills);
            else sample_each_pixel(pass, v, true, fills);
        }
    })
    pass.source.array = given->source.array;
    EACH_IN(set & ~sorted->inner) sample_each_pixel(pass, v, false, fills);
}

// The layer is linear, or a copy.
static __attribute__((noinline)) void sample_pixels(Memory memory, __global const Layer *record, int border,
                                                    const Block *block, const uint *ahead) {
    Layer layer = *record;
    layer.source.interleaved = true;
    Pass pass = {source_of(memory, layer, 0, border), layer, block, plane_of(memory, layer.target, 0, block->z), 0};
    int channels = layer.source.channels, offset = index_of(layer.source, ahead[0], ahead[1], ahead[2] * channels);
    pass.ahead = (size_t)pass.source.base + (long)offset * layer.source.itemsize;
    Sorted sorted;
    if (layer.method == COPY) {
        if (block->flat) sort_voxels(pass, true, &sorted);
        else sort_voxels(pass, false, &sorted);
        copy_pixels(memory, pass, &sorted);
        return;
    }
    float fills[MOST_INTERLEAVED];  // repeated, for a vector of few channels
    for (int at = 0; at < max(channels, FEW_CHANNELS * LANES); at++)
        fills[at] = at < channels ? source_of(memory, layer, at, border).fill : fills[at - channels];
    if (block->flat) sort_cells(pass, 0, true, &sorted);
    else sort_cells(pass, 0, false, &sorted);
    Set left = all_of(block) & ~(channels <= FEW_CHANNELS ? sample_few(pass, &sorted, fills) : 0);
    if (left) {
        Pass escaping = pass;
        sample_any_pixels(&escaping, &sorted, left, fills);
    }
}

#endif
