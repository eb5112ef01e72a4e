// The CPU's warp of one layer, for a matrix that only scales and shifts each axis. A GPU takes the general warp.

#if LANES > 1

INLINE Four taps_along(int method, floatN position, int length, int border, intN *number) {
    position = method <= NEAREST ? to_float(floor_index(tame(position) + 0.5f)) : tame(position);
    *number = floor_index(position);
    return four_at(position, length, method <= NEAREST && border == FRAMED ? CONSTANT : border);
}

INLINE void map_stretch(Separable *work, Layer layer, __global const float *m, int border) {
    Array array = layer.source;
    intN number, element, frames = -(border == FRAMED && layer.method > NEAREST);
    for (int v = 0; v * LANES < work->count; v++) {
        Position p = {0.0f, 0.0f, m[11] + m[10] * to_float(voxels_of(work, v, &element))};
        Position along = {0.0f, 0.0f, within_layer(layer, p).x};
        set_across(work, v, taps_along(layer.method, along.x, array.x, border, &number), element, frames & beyond_frame(array, along));
    }
#pragma unroll 1
    for (int axis = 0; axis < 2; axis++)
        for (int at = 0; at < (axis ? work->rows : work->planes); at += LANES) {
            floatN scaled = m[5 * axis] * lane_positions(ALONG(axis, work->corner) + at);
            Position p = {scaled + m[4 * axis + 3], scaled + m[4 * axis + 3], 0.0f};
            p = within_layer(layer, p);
            Position along = {axis ? (floatN)0.0f : p.z, axis ? p.y : (floatN)0.0f, 0.0f};
            Four four = taps_along(layer.method, ALONG(axis, p), ALONG(axis, array), border, &number);
            set_reads(axis ? &work->down : &work->deep, at, four, number, frames & beyond_frame(array, along));
        }
}

INLINE float fill_of_element(Memory memory, Layer layer, int channel, int element) {
    Source source = source_of(memory, layer, layer.source.interleaved ? element : channel, CONSTANT);
    if (layer.method != COPY) return source.fill;
    return decode(element && !layer.source.interleaved ? source.fill_bits.y : source.fill_bits.x, layer.source.dtype).s0;
}

INLINE void set_fills(Memory memory, Separable *work, Layer layer, int channel) {
    int vectors = vectors_in(work->count), width = work->width;
    if (width == 1 || (layer.source.interleaved && !layer.fill_count && !layer.fill_statistics.channels)) {
        float fill = fill_of_element(memory, layer, channel, 0);
        EACH_VECTOR work->fills[v] = fill;
        return;
    }
    float *fills = (float *)work->fills;
    for (int at = 0; at < vectors * LANES; at++)
        fills[at] = at < width ? fill_of_element(memory, layer, channel, (work->corner.x + at) % width) : fills[at - width];
}

#endif

KERNEL(stretch) {
#if LANES > 1
    Memory memory = MEMORY;
    __global const Stretch *record = RECORD(Stretch);
    Layer layer = record->layer;
    // As these dtypes, any bits come through a float unchanged.
    if (layer.method == COPY) layer.source.dtype = layer.target.dtype = layer.source.itemsize == 1 ? UINT8 : layer.source.itemsize == 2 ? UINT16 : FLOAT32;
    Separable work;
    if (!find_separable(UNIT, layer.source, layer.target, record->box, layer.method, &work)) return;

    map_stretch(&work, layer, IN_TABLE(float, record->matrices) + (record->by_plane ? 12 * work.corner.z : 0), record->border);
    for (int channel = 0; channel < channels_apart(layer.source); channel++) {
        set_fills(memory, &work, layer, channel);
        resample(memory, &work, channel);
    }
#endif
}
