// The CPU's resampling of one axis at a time. A source row is resampled along X once, for all the rows of a unit that read it,
// and one plane of several once for all that blend it. The axes are blended as in any other warp, and in the same order.
//
// A row is a run of elements, of which each voxel has `width`: its interleaved channels, or the halves of eight bytes.

#if LANES > 1

#define PLANE_VECTORS (SEPARABLE_PLANE / LANES)

// What a vector of the unit reads along X. `is_fill` marks the lanes that are fill whatever they read.
typedef struct { intN places[4]; floatN t; Window window; bool meets_fill; intN outside[4], is_fill; } Across;

// What the unit's rows or planes read. An index of -1 is fill. Each lies `t` past the cell `number`.
typedef struct { int index[4][SEPARABLE_ROWS], number[SEPARABLE_ROWS], is_fill[SEPARABLE_ROWS]; float t[SEPARABLE_ROWS]; } Reads;

typedef struct {
    Across across[VECTORS];
    floatN fills[VECTORS];
    Reads down, deep;
    Array source, target;
    Corner corner;
    int method, width, planes, rows, count;
    int first_read, last_read;  // elements of a row
    bool has_fill_across;
} Separable;

// Of a `Four`, the nearest voxel is the second tap, and linear interpolation uses the middle two.
INLINE int first_tap(int method) { return method != CUBIC; }
INLINE int last_tap(int method) { return method == CUBIC ? 3 : method == LINEAR ? 2 : 1; }
#define EACH_TAP UNROLLED for (int n = first_tap(method); n <= last_tap(method); n++)

INLINE floatN between_taps(int method, const floatN *taps, floatN t, bool are_finite) {
    if (method == LINEAR) return are_finite ? lerp(taps[1], taps[2], t) : blend(taps[1], taps[2], t);
    return method != CUBIC ? taps[1] : are_finite ? catmull_rom(taps, t) : blend_cubic(taps, t);
}

INLINE int element_size(Array array) { return lesser(array.itemsize, 4); }

INLINE bool find_separable(uint unit, Array source, Array target, __global const int *box, int method, Separable *work) {
    work->source = source, work->target = target, work->method = method;
    work->width = target.interleaved ? target.channels : target.itemsize / element_size(target);
    target.x *= work->width, target.channels = 1;
    if (!find_box(unit, target, box[0], box[1], box[2], &work->corner)) return false;
    work->planes = lesser(box[0], target.z - work->corner.z);
    work->rows = lesser(box[1], target.y - work->corner.y);
    work->count = lesser(box[2], target.x - work->corner.x);
    return true;
}

// Each lane's voxel along X, and its element of that. A mirrored row is made from its end. Spare lanes repeat the last.
INLINE intN voxels_of(const Separable *work, int v, intN *element) {
    intN at = clamp_index(LANE_INDEX + v * LANES, work->count - 1) + work->corner.x % work->width;
    intN voxel = truncated((to_float(at) + 0.5f) * (1.0f / work->width));
    *element = at - voxel * work->width;
    voxel += work->corner.x / work->width;
    return work->target.mirrored & 4 ? work->target.x - 1 - voxel : voxel;
}

// For each vector in turn.
INLINE void set_across(Separable *work, int v, Four four, intN element, intN is_fill) {
    Across *across = work->across + v;
    int method = work->method, size = element_size(work->source), length = work->source.x * work->width;
    intN least = length, most = 0, outside = 0;
    for (int n = first_tap(method); n <= last_tap(method); n++) {
        across->places[n] = four.tap[n].index * work->width + element;
        least = min(least, across->places[n]), most = max(most, across->places[n]);
        outside |= across->outside[n] = four.tap[n].outside;
    }
    int first = -largest_lane(-least), last = largest_lane(most);
    across->window = window_over(first, last, length, size);
    for (int n = first_tap(method); n <= last_tap(method); n++) across->places[n] = in_window(&across->window, across->places[n], size);
    across->t = four.t, across->is_fill = is_fill, across->meets_fill = some(outside);
    work->has_fill_across = some(is_fill) || (v && work->has_fill_across);
    work->first_read = v ? lesser(first, work->first_read) : first;
    work->last_read = v ? max(last, work->last_read) : last;
}

INLINE void set_reads(Reads *reads, int at, Four four, intN number, intN is_fill) {
    UNROLLED for (int n = 0; n < 4; n++) RUN(reads->index[n] + at) = REINTERPRET(four.tap[n].index | four.tap[n].outside, float);
    RUN(reads->number + at) = REINTERPRET(number, float);
    RUN(reads->is_fill + at) = REINTERPRET(is_fill, float);
    RUN(reads->t + at) = four.t;
}

INLINE void resample_as(const Separable *work, __global const uchar *row, Array array, int method, floatN *values) {
    int vectors = vectors_in(work->count);
    EACH_VECTOR {
        const Across *across = work->across + v;
        floatN taps[4];
#define PICK(parts) EACH_TAP taps[n] = picked(row, array, &across->window, parts, across->places[n])
        if (across->window.parts == 1) PICK(1);
        else if (across->window.parts == 2) PICK(2);
        else if (across->window.parts) PICK(across->window.parts);
        else PICK(0);
        if (across->meets_fill) {
            EACH_TAP taps[n] = across->outside[n] ? work->fills[v] : taps[n];
            values[v] = between_taps(method, taps, across->t, false);
        } else values[v] = between_taps(method, taps, across->t, array.dtype <= INT16);
    }
}

static __attribute__((noinline)) void resample_row(const Separable *work, __global const uchar *row, floatN *values) {
    Array array = work->source;
    if (work->method == LINEAR) { WITH_DTYPE(array, resample_as(work, row, known_as(array, dtype, itemsize), LINEAR, values)) }
    else if (work->method == CUBIC) { WITH_DTYPE(array, resample_as(work, row, known_as(array, dtype, itemsize), CUBIC, values)) }
    else WITH_DTYPE(array, resample_as(work, row, known_as(array, dtype, itemsize), NEAREST, values))
}

// Four rows or planes. Neighbouring cells have neighbouring slots, so the taps of one never displace each other.
typedef struct { floatN rows[4][VECTORS]; int index[4]; } HeldRows;
typedef struct { floatN planes[4][PLANE_VECTORS]; int index[4]; } HeldPlanes;

INLINE int slot_of(const Reads *reads, int at, int tap) { return (reads->number[at] + tap) & 3; }
INLINE void forget(int *index) { for (int slot = 0; slot < 4; slot++) index[slot] = -2; }

INLINE const floatN *held_row(const Separable *work, __global const uchar *channel, int z, int y, int tap, HeldRows *held) {
    int slot = slot_of(&work->down, y, tap), index = work->down.index[tap][y];
    if (index < 0) return work->fills;
    if (held->index[slot] == index) return held->rows[slot];
    held->index[slot] = index;
    Array array = work->source;
    int later = y + ROWS_AHEAD < work->rows ? index_of(array, z, work->down.index[tap][y + ROWS_AHEAD], 0) : -1;
    fetch_row(channel + (long)later * array.itemsize, known_as(array, 0, element_size(array)), work->first_read,
              later < 0 ? 0 : lesser(work->last_read - work->first_read + LANES, 2 * TILE_X));
    resample_row(work, channel + (size_t)index_of(array, z, index, 0) * array.itemsize, held->rows[slot]);
    return held->rows[slot];
}

INLINE void blend_rows(int method, const floatN **rows, float t, int vectors, floatN *values) {
    EACH_VECTOR {
        floatN taps[4];
        EACH_TAP taps[n] = rows[n][v];
        values[v] = between_taps(method, taps, t, false);
    }
}

// The unit's row `y` from the source's plane `z`. It is in `room`, unless it is a row that is held already.
INLINE const floatN *row_in_plane(const Separable *work, int method, __global const uchar *channel, int z, int y, HeldRows *held,
                                  floatN *room) {
    if (z < 0) return work->fills;
    if (method == NEAREST || !(work->down.t[y] > 0.0f)) return held_row(work, channel, z, y, 1, held);
    const floatN *rows[4];
    EACH_TAP rows[n] = held_row(work, channel, z, y, n, held);
    blend_rows(method, rows, work->down.t[y], vectors_in(work->count), room);
    return room;
}

INLINE const floatN *held_plane(const Separable *work, int method, __global const uchar *channel, int z, int tap, HeldPlanes *held) {
    int slot = slot_of(&work->deep, z, tap), index = work->deep.index[tap][z], vectors = vectors_in(work->count);
    if (held->index[slot] == index) return held->planes[slot];
    held->index[slot] = index;
    HeldRows rows;
    forget(rows.index);
    for (int y = 0; y < work->rows; y++) {
        floatN *room = held->planes[slot] + y * vectors;
        const floatN *values = row_in_plane(work, method, channel, index, y, &rows, room);
        if (values != room) EACH_VECTOR room[v] = values[v];
    }
    return held->planes[slot];
}

INLINE void resample_channel(Memory memory, const Separable *work, int method, int number) {
    __global const uchar *channel = channel_start(memory, work->source, number);
    int vectors = vectors_in(work->count), itemsize = work->target.itemsize;
    HeldPlanes held;
    forget(held.index);
    for (int z = 0; z < work->planes; z++) {
        bool deep = method != NEAREST && work->deep.t[z] > 0.0f;
        bool holds = deep && work->source.z > 1;  // a unit of a single plane is too large to hold
        const floatN *planes[4];
#pragma unroll 1
        for (int n = first_tap(method); holds && n <= last_tap(method); n++) planes[n] = held_plane(work, method, channel, z, n, &held);
        HeldRows rows;
        forget(rows.index);
        Plane plane = plane_of(memory, work->target, number, work->corner.z + z);
        for (int y = 0; y < work->rows; y++) {
            floatN room[VECTORS];
            const floatN *values = room;
            if (!holds) values = row_in_plane(work, method, channel, deep ? 0 : work->deep.index[1][z], y, &rows, room);
            if (deep) {
                const floatN *taps[4];
                EACH_TAP taps[n] = holds ? planes[n] + y * vectors : work->deep.index[n][z] < 0 ? work->fills : values;
                blend_rows(method, taps, work->deep.t[z], vectors, room);
                values = room;
            }
            if (work->deep.is_fill[z] | work->down.is_fill[y]) values = work->fills;
            else if (work->has_fill_across) {
                EACH_VECTOR room[v] = work->across[v].is_fill ? work->fills[v] : values[v];
                values = room;
            }
            Plane row = {plane.base + (size_t)(plane.first + (work->corner.y + y) * plane.row_step) * itemsize, 0, plane.row_step,
                         work->target.x * work->width, plane.dtype, element_size(work->target), false};
            write_stretch(row, 0, work->corner.x, work->count, values);
        }
    }
}

// Of interleaved channels, the first stands for all.
static __attribute__((noinline)) void resample(Memory memory, const Separable *work, int channel) {
    if (work->method == LINEAR) resample_channel(memory, work, LINEAR, channel);
    else if (work->method == CUBIC) resample_channel(memory, work, CUBIC, channel);
    else resample_channel(memory, work, NEAREST, channel);
}

INLINE int channels_apart(Array array) { return array.interleaved ? 1 : array.channels; }

#endif
