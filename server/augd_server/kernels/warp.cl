// What both warp kernels share: the map from output index to source position, and the choice
// of sampler.

// With chain.cl ahead of it, the same source builds the warp for any chain. The usual one stays lean without.
#ifdef CHAINED
#define WARP_KERNEL KERNEL(chained_warp)
#else
#define WARP_KERNEL KERNEL(warp)
#endif

INLINE __global const Layer *layers_of(__global const Warp *warp) { return (__global const Layer *)(warp + 1); }

INLINE Warp warp_of_plane(Memory memory, __global const Warp *record, int z) {
    Warp warp = *record;
    if (warp.by_plane) for (int k = 0; k < 12; k++) warp.matrix[k] = (IN_TABLE(float, warp.matrices))[12 * z + k];
    return warp;
}

INLINE bool has_spline(Warp warp) { return warp.spline.shape[0] != 0; }

INLINE void take_channel_fill(Source *source, Memory memory, Layer layer, int channel) {
    if (layer.fill_statistics.channels) source->fill = statistics_of(memory, layer.fill_statistics, channel).low;
    if (!layer.fill_count || layer.fill_statistics.channels) return;
    __global const Fill *own = IN_TABLE(Fill, layer.fills) + (uint)channel % layer.fill_count;
    source->fill = own->value;
    source->fill_bits = (uint2)(own->bits[0], own->bits[1]);
}

INLINE Source source_of(Memory memory, Layer layer, int channel, int border) {
    Source source = {channel_start(memory, layer.source, channel), layer.source, border, layer.fill,
                     (uint2)(layer.fill_bits[0], layer.fill_bits[1])};
    take_channel_fill(&source, memory, layer, channel);
    return source;
}

INLINE Position within_layer(Layer layer, Position p) {
    float nudge = layer.method == COPY || layer.method == NEAREST ? tie_nudge(layer.source) : 0.0f;
    Position local_position = {p.z - (layer.origin[0] - nudge), p.y - (layer.origin[1] - nudge), p.x - (layer.origin[2] - nudge)};
    return local_position;
}

INLINE Position map_affine(const float *m, int z, int y, floatN x) {
    Position p = {m[0] * z + m[1] * y + m[3] + m[2] * x, m[4] * z + m[5] * y + m[7] + m[6] * x,
                  m[8] * z + m[9] * y + m[11] + m[10] * x};
    return p;
}

INLINE Position displaced(Position p, Position by) {
    Position sum = {p.z + by.z, p.y + by.y, p.x + by.x};
    return sum;
}

// The bits to store for any method, dtype and position.
INLINE Bits sample(Source source, int method, int target_dtype, Position p) {
    if (method == COPY) return sample_bits(source, p);
    if (method == VOTE) return sample_vote(source, p);
    floatN value;
    if (method == NEAREST) {
        Tap voxel = nearest_voxel(source, p);
        value = gather_values(source.base, source.array, voxel.index);
        value = voxel.outside ? source.fill : value;
    } else if (all_fill(source, p, method == LINEAR ? 1.0f : 2.0f)) value = source.fill;
    else if (method == LINEAR) value = sample_linear(source, p);
    else value = sample_cubic(source, p);
    return encode(value, target_dtype);
}
