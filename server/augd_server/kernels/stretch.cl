// The CPU warp for a matrix that only scales and shifts each axis. A source row is resampled along X once, for all the rows
// of the tile that read it, and the rest is arithmetic on whole vectors. The positions, and the order in which the axes are
// blended, are those of any other warp.

#if LANES > 1

// What a vector of the tile reads along X. If all of it lies in 1 or 2 `runs` of LANES voxels, its taps count from their `start`.
typedef struct { Four four; intN is_fill; int start, runs; } Across;

// A row of the tile lies `t` past the source's row `number`, which may be beyond the source.
typedef struct { int number; float t; bool is_fill; } Down;

typedef struct { Across across[VECTORS]; Down down[TILE_Y]; Four deep; Tile tile; } Stretch;

// A source row, resampled along X, from each plane that the tile reads.
typedef struct { floatN planes[4][VECTORS]; int number; } Resampled;

INLINE bool keeps_to_axes(Warp warp) {
    const float *m = warp.matrix;
    return !has_spline(warp) && m[1] == 0 && m[2] == 0 && m[4] == 0 && m[6] == 0 && m[8] == 0 && m[9] == 0;
}

INLINE bool can_stretch(__global const Layer *layer) {
    if (layer->source.interleaved) return false;
    return layer->method == LINEAR || layer->method == CUBIC || (layer->method == COPY && layer->source.itemsize <= 4);
}

// Of a `Four`, a copy uses the second tap, and linear interpolation the middle two.
INLINE int first_tap(int method) { return method != CUBIC; }
INLINE int last_tap(int method) { return method == COPY ? 1 : method == LINEAR ? 2 : 3; }
#define EACH_TAP UNROLLED for (int n = first_tap(method); n <= last_tap(method); n++)

INLINE floatN between_taps(int method, const floatN *taps, floatN t) {
    return method == COPY ? taps[1] : method == LINEAR ? lerp(taps[1], taps[2], t) : catmull_rom(taps, t);
}

INLINE floatN snapped(int method, floatN position) {
    return method == COPY ? to_float(floor_index(tame(position) + 0.5f)) : tame(position);
}

INLINE void resample_row(Source source, Array array, int method, int first, const Across *across, int vectors, floatN *row) {
    int from = lesser(across[0].start, across[vectors - 1].start);
    fetch_later(source.base, array, first + from, lesser(across[0].start + across[vectors - 1].start - 2 * from + LANES, 2 * TILE_X));
    EACH_VECTOR {
        const Tap *tap = across[v].four.tap;
        floatN taps[4];
        if (!across[v].runs) EACH_TAP taps[n] = gather_values(source.base, array, first + tap[n].index);
        else {
            floatN left = load_values(source.base, array, first + across[v].start, LANES);
            EACH_TAP taps[n] = permuted(left, tap[n].index);
            if (across[v].runs == 2) {
                floatN right = load_values(source.base, array, first + across[v].start + LANES, LANES);
                EACH_TAP taps[n] = tap[n].index < LANES ? taps[n] : permuted(right, tap[n].index);
            }
        }
        if (source.border == CONSTANT) EACH_TAP taps[n] = tap[n].outside ? source.fill : taps[n];
        row[v] = between_taps(method, taps, across[v].four.t);
    }
}

INLINE floatN between_rows(int method, const Resampled **rows, int plane, int v, float t) {
    floatN taps[4];
    EACH_TAP taps[n] = rows[n]->planes[plane][v];
    return between_taps(method, taps, t);
}

// Returns whether every value was finite.
INLINE bool stretch_channel(Source source, int method, const Stretch *stretch, Plane target) {
    Array array = source.array;
    Tile tile = stretch->tile;
    int count = tile.x_stop - tile.x, vectors = vectors_in(count);
    bool deep = method != COPY && stretch->deep.t.s0 > 0.0f;
    bool may_spoil = method != COPY && (array.dtype > INT16 || !(source.fill > -0x1p100f && source.fill < 0x1p100f));
    intN spoilt = 0;
    Resampled held[4];
    for (int slot = 0; slot < 4; slot++) held[slot].number = 1 << 30;
    for (int y = tile.y; y < tile.y_stop; y++) {
        Down down = stretch->down[y - tile.y];
        int step = down.t > 0.0f;
        for (int number = down.number + step * (first_tap(method) - 1); number <= down.number + step * (last_tap(method) - 1); number++) {
            Resampled *row = held + (number & 3);
            if (row->number == number) continue;
            row->number = number;
            Tap tap = {number, 0};
            if ((uint)number >= (uint)array.y) tap = tap_at(number, array.y, source.border);
            for (int k = deep ? first_tap(method) : 1; k <= (deep ? last_tap(method) : 1); k++) {
                int first = index_of(array, stretch->deep.tap[k].index.s0, tap.index.s0, 0);
                if (tap.outside.s0 | stretch->deep.tap[k].outside.s0) EACH_VECTOR row->planes[k][v] = source.fill;
                else WITH_DTYPE(array, resample_row(source, known_as(array, dtype, itemsize), method, first, stretch->across, vectors, row->planes[k]))
            }
        }
        const Resampled *rows[4];
        EACH_TAP rows[n] = held + ((down.number + step * (n - 1)) & 3);
        floatN values[VECTORS], planes[4];
        if (!deep) EACH_VECTOR values[v] = between_rows(method, rows, 1, v, down.t);
        else EACH_VECTOR {
            EACH_TAP planes[n] = between_rows(method, rows, n, v, down.t);
            values[v] = between_taps(method, planes, stretch->deep.t);
        }
        if (may_spoil) EACH_VECTOR spoilt |= !is_finite(values[v]);
        // Positions rise or fall along a row, so any fill shows at an end.
        if (down.is_fill || some(stretch->across[0].is_fill | stretch->across[vectors - 1].is_fill))
            EACH_VECTOR values[v] = stretch->across[v].is_fill | -(int)down.is_fill ? source.fill : values[v];
        write_stretch(target, y, tile.x, count, values);
    }
    return !some(spoilt);
}

INLINE void find_across(Array array, int method, int border, floatN position, Across *across) {
    Position in_row = {0.0f, 0.0f, position};
    across->is_fill = border == FRAMED ? beyond_frame(array, in_row) : (intN)0;
    across->four = four_at(snapped(method, position), array.x, border);
    intN least = array.x, most = 0;
    for (int n = first_tap(method); n <= last_tap(method); n++) {
        least = min(least, across->four.tap[n].index);
        most = max(most, across->four.tap[n].index);
    }
    int first = -largest_lane(-least), runs = (largest_lane(most) - first) / LANES + 1;
    across->runs = runs <= 2 && runs * LANES <= array.x ? runs : 0;
    across->start = lesser(first, array.x - across->runs * LANES);
    if (across->runs) for (int n = 0; n < 4; n++) across->four.tap[n].index -= across->start;
}

static __attribute__((noinline)) bool stretch_layer(Memory memory, __global const Warp *record, int number, Tile tile) {
    Warp warp = warp_of_plane(memory, record, tile.z);
    Layer layer = layers_of(record)[number];
    int method = layer.method, border = method == COPY && warp.border == FRAMED ? CONSTANT : warp.border;
    // As these dtypes, any bits come through a float unchanged.
    if (method == COPY) layer.source.dtype = layer.target.dtype = layer.source.itemsize == 1 ? UINT8 : layer.source.itemsize == 2 ? UINT16 : FLOAT32;
    Stretch stretch;
    stretch.tile = tile;
    for (int v = 0; tile.x + v * LANES < tile.x_stop; v++) {
        floatN x = to_float(clamp_index(LANE_INDEX + (tile.x + v * LANES), tile.x_stop - 1));
        find_across(layer.source, method, border, within_layer(layer, map_affine(warp.matrix, tile.z, tile.y, x)).x, stretch.across + v);
    }
    Position p;
    for (int y = tile.y; y < tile.y_stop; y++) {
        p = within_layer(layer, map_affine(warp.matrix, tile.z, y, 0.0f));
        p.x = 0.0f;
        floatN position = snapped(method, p.y);
        int before = floor_index(position).s0;
        Down down = {before, position.s0 - before, border == FRAMED && beyond_frame(layer.source, p).s0};
        stretch.down[y - tile.y] = down;
    }
    stretch.deep = four_at(snapped(method, p.z), layer.source.z, border);
    bool all_finite = true;
    for (int channel = 0; channel < layer.source.channels && all_finite; channel++) {
        Source source = source_of(memory, layer, channel, border);
        Plane target = plane_of(memory, layer.target, channel, tile.z);
        if (method == COPY) source.fill = decode(source.fill_bits.x, target.dtype).s0;
        if (method == COPY) stretch_channel(source, COPY, &stretch, target);
        else if (method == LINEAR) all_finite = stretch_channel(source, LINEAR, &stretch, target);
        else all_finite = stretch_channel(source, CUBIC, &stretch, target);
    }
    return all_finite;
}

// Returns a bit for each of the first layers that is done. The general warp takes the rest, and deals with infinity.
INLINE ulong stretch_layers(Memory memory, __global const Warp *record, Tile tile) {
    ulong done = 0;
    for (int number = 0; number < lesser(record->layers, 63); number++)
        done |= (ulong)(can_stretch(layers_of(record) + number) && stretch_layer(memory, record, number, tile)) << number;
    return done;
}

#endif
