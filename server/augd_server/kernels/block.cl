// Samples one layer of the CPU's warp, at a block of positions.
//
// A layer's vectors are first sorted, without a branch, by where they fall in the source. Each kind then has a short loop
// of its own, which the processor predicts and overlaps, and whose indices come straight from memory.

#if LANES > 1

#define BLOCK (512 / LANES)  // vectors

// For each vector: its source positions, and where it starts in the output. In a `flat` block every Z is 0.
typedef struct { Position positions[BLOCK]; int y[BLOCK], x[BLOCK], z, vectors; bool flat; } Block;

// One channel of one layer. `ahead` is the source's address, moved to where a later block will read.
typedef struct { Source source; Layer layer; const Block *block; Plane target; size_t ahead; } Pass;

// A bit for each vector of a block.
typedef ulong Set;

INLINE int first_in(Set set) { return popcount(~set & (set - 1)); }
INLINE Set all_of(const Block *block) { return ~0UL >> (64 - block->vectors); }
#define EACH_IN(set) for (Set rest = set, v; v = first_in(rest), rest; rest &= rest - 1)

// The vectors that are wholly inside the source, and wholly fill. `deep` is whether any lies between two planes.
typedef struct { Cell cells[BLOCK]; Set inner, outer; bool deep; } Sorted;

INLINE Position position_in(Pass pass, int v) { return within_layer(pass.layer, pass.block->positions[v]); }

// With `flat` restated, all that depends on Z moves out of the loop.
INLINE Position position_as(Pass pass, int v, bool flat) {
    Position p = pass.block->positions[v];
    if (flat) p.z = 0.0f;
    return within_layer(pass.layer, p);
}

INLINE void put(Pass pass, int v, Bits bits) { store_in_plane(pass.target, pass.block->y[v], pass.block->x[v], bits); }

// A slanted walk defeats the processor's own prefetcher, so each vector asks for what a later row will read.
// A prefetch cannot fault, wherever it points.
INLINE void fetch_ahead(Pass pass, const Cell *cell) {
#ifdef NATIVE_CLANG
#pragma unroll
    for (int lane = 0; lane < LANES; lane += 2)
        __builtin_prefetch((const void *)(pass.ahead + (size_t)cell->index.lane[lane] * pass.source.array.itemsize), 0, 2);
#endif
}

// Any method, dtype and position. The faster loops leave to it what they cannot do.
static __attribute__((noinline)) void sample_slowly(const Pass *pass, Set set) {
    EACH_IN(set) put(*pass, v, sample(pass->source, pass->layer.method, pass->target.dtype, position_in(*pass, v)));
}

INLINE bool fills(Source source) { return source.border == CONSTANT || source.border == FRAMED; }

INLINE void sort_cells(Pass pass, int margin, bool flat, Sorted *sorted) {
    Array array = pass.source.array;
    // A flat image has only plane 0, and no plane after it.
    int last_z = array.z > 1 ? bits_below(array.z - 1 - 2 * margin) : 0;
    int last_y = bits_below(array.y - 1 - 2 * margin), last_x = bits_below(array.x - 1 - 2 * margin);
    float rim = margin, rim_z = margin && array.z > 1;
    Set inner = 0, outer = 0;
    uintN depths = 0;
    for (int v = pass.block->vectors - 1; v >= 0; v--) {
        Position p = position_as(pass, v, flat);
        inner = 2 * inner + !some((strays(p.z - rim_z, last_z) | strays(p.y - rim, last_y) | strays(p.x - rim, last_x)) < 0);
        sorted->cells[v] = cell_from(array, p, truncated(p.z), truncated(p.y), truncated(p.x));
        depths |= REINTERPRET(sorted->cells[v].z, uint);
    }
    if (fills(pass.source))
        EACH_IN(all_of(pass.block) & ~inner) outer |= (Set)all_fill(pass.source, position_in(pass, v), 1.0f + rim) << v;
    sorted->inner = inner;
    sorted->outer = outer;
    sorted->deep = array.z > 1 && some(depths != 0u);
}

// For a copy, every vector that is not wholly fill is inner, and its `z` holds the mask of the lanes that are.
INLINE void sort_voxels(Pass pass, bool flat, Sorted *sorted) {
    Array array = pass.source.array;
    int last_z = bits_below(array.z), last_y = bits_below(array.y), last_x = bits_below(array.x);
    Set outer = 0;
    for (int v = pass.block->vectors - 1; v >= 0; v--) {
        Position p = position_as(pass, v, flat);
        floatN z = p.z + 0.5f, y = p.y + 0.5f, x = p.x + 0.5f;
        intN outside = (strays(z, last_z) | strays(y, last_y) | strays(x, last_x)) < 0;
        intN index = flat_index(array, truncated(z), truncated(y), truncated(x));
        sorted->cells[v].index.vector = REINTERPRET(outside ? 0 : index, uint);
        sorted->cells[v].z = REINTERPRET(outside, float);
        outer = 2 * outer + every(outside);
    }
    sorted->outer = fills(pass.source) ? outer : 0;
    sorted->inner = all_of(pass.block) & ~sorted->outer;
    if (fills(pass.source)) return;
    for (int v = 0; v < pass.block->vectors; v++) {
        if (!some(REINTERPRET(sorted->cells[v].z, int))) continue;
        sorted->cells[v].index.vector = REINTERPRET(nearest_voxel(pass.source, position_in(pass, v)).index, uint);
        sorted->cells[v].z = 0.0f;
    }
}

INLINE Set edge_of(Pass pass, const Sorted *sorted) { return all_of(pass.block) & ~(sorted->inner | sorted->outer); }

INLINE void fill_outer(Pass pass, const Sorted *sorted, Bits fill) { EACH_IN(sorted->outer) put(pass, v, fill); }

INLINE Bits fill_bits_of(Source source) {
    Bits bits = {source.fill_bits.x, source.fill_bits.y};
    return bits;
}

// Returns NaN in any lane where a value was not finite, and otherwise 0.
INLINE floatN interpolate_inner(Pass pass, const Sorted *sorted, int method, bool deep, floatN *values) {
    floatN spoilt = 0.0f;
    EACH_IN(sorted->inner) {
        const Cell *cell = sorted->cells + v;
        fetch_ahead(pass, cell);
        values[v] = method == LINEAR ? linear_in_cell(pass.source, cell, deep, false)
                                     : cubic_in_cell(pass.source, cell, deep);
        spoilt += 0.0f * values[v];
        put(pass, v, encode(values[v], pass.target.dtype));
    }
    return spoilt;
}

// Each of the three functions below stores the vectors that it can, and returns those that it cannot.

INLINE Set interpolate(Pass pass, const Sorted *sorted, int method) {
    Source source = pass.source;
    int dtype = pass.target.dtype;
    floatN values[BLOCK], spoilt;
    if (sorted->deep) spoilt = interpolate_inner(pass, sorted, method, true, values);
    else spoilt = interpolate_inner(pass, sorted, method, false, values);
    Set done = sorted->inner;
    if (method == LINEAR && has_edge_cells(source)) {
        done |= edge_of(pass, sorted);
        EACH_IN(edge_of(pass, sorted)) {
            values[v] = linear_at_edge(source, position_in(pass, v));
            spoilt += 0.0f * values[v];
            put(pass, v, encode(values[v], dtype));
        }
    }
    // The general path deals with infinity, and does not read a NaN that has no weight.
    if (some(spoilt != 0.0f)) EACH_IN(done) done ^= (Set)!every(is_finite(values[v])) << v;
    fill_outer(pass, sorted, encode(source.fill, dtype));
    return all_of(pass.block) & ~(done | sorted->outer);
}

INLINE Set vote(Pass pass, const Sorted *sorted) {
    EACH_IN(sorted->inner) {
        fetch_ahead(pass, sorted->cells + v);
        put(pass, v, vote_in_cell(pass.source, sorted->cells + v, sorted->deep));
    }
    fill_outer(pass, sorted, fill_bits_of(pass.source));
    return edge_of(pass, sorted);
}

// Ids of eight bytes. A lane's corners are compared as whole numbers, and nearly always agree.
INLINE Set vote_wide(Pass pass, const Sorted *sorted) {
    Array array = pass.source.array;
    int row = array.row_step, plane = sorted->deep ? array.plane_step : 0;
#define CORNER(k) ((k >> 2) * plane + (k >> 1 & 1) * row + (k & 1))
    EACH_IN(sorted->inner) {
        const Cell *cell = sorted->cells + v;
        fetch_ahead(pass, cell);
        long differences = 0;
        for (int lane = 0; lane < LANES; lane++) {
            __global const long *at = (__global const long *)pass.source.base + cell->index.lane[lane];
            UNROLLED for (int k = 1; k < 8; k++) differences |= at[CORNER(k)] ^ at[0];
        }
        Bits ids[8];
        intN index = REINTERPRET(cell->index.vector, int);
        ids[0] = gather_bits(pass.source.base, 8, index);
        if (differences) {
            UNROLLED for (int k = 0; k < 8; k++) ids[k] = as_id(gather_bits(pass.source.base, 8, index + CORNER(k)), array);
            ids[0] = elect(ids, cell->z, cell->y, cell->x);
        }
        put(pass, v, ids[0]);
    }
    fill_outer(pass, sorted, fill_bits_of(pass.source));
    return edge_of(pass, sorted);
}

INLINE Set copy(Pass pass, const Sorted *sorted) {
    EACH_IN(sorted->inner) {
        const Cell *cell = sorted->cells + v;
        fetch_ahead(pass, cell);
        put(pass, v, with_fill(pass.source, first_corner(pass.source, cell), REINTERPRET(cell->z, int) < 0));
    }
    fill_outer(pass, sorted, fill_bits_of(pass.source));
    return 0;
}

INLINE Pass known_to_be(Pass pass, int dtype, int itemsize) {
    pass.source.array = known_as(pass.source.array, dtype, itemsize);
    pass.target.dtype = dtype;
    pass.target.itemsize = itemsize;
    return pass;
}

// Whole numbers on their way to an intensity step.
INLINE Pass widened(Pass pass, int dtype, int itemsize) {
    pass = known_to_be(pass, dtype, itemsize);
    pass.target.dtype = FLOAT32;
    pass.target.itemsize = 4;
    return pass;
}

INLINE void sample_channel(Pass pass, const Sorted *sorted) {
    int method = pass.layer.method, dtype = pass.source.array.dtype, itemsize = pass.source.array.itemsize;
    int usual = dtype == pass.target.dtype ? dtype : -1, widens = pass.target.dtype == FLOAT32 ? dtype : -1;
    Set left = all_of(pass.block);
    if (method == LINEAR && usual == FLOAT32) left = interpolate(known_to_be(pass, FLOAT32, 4), sorted, LINEAR);
    else if (method == LINEAR && usual == UINT16) left = interpolate(known_to_be(pass, UINT16, 2), sorted, LINEAR);
    else if (method == LINEAR && usual == INT16) left = interpolate(known_to_be(pass, INT16, 2), sorted, LINEAR);
    else if (method == LINEAR && usual == UINT8) left = interpolate(known_to_be(pass, UINT8, 1), sorted, LINEAR);
    else if (method == LINEAR && widens == UINT16) left = interpolate(widened(pass, UINT16, 2), sorted, LINEAR);
    else if (method == LINEAR && widens == INT16) left = interpolate(widened(pass, INT16, 2), sorted, LINEAR);
    else if (method == LINEAR && widens == UINT8) left = interpolate(widened(pass, UINT8, 1), sorted, LINEAR);
    else if (method == LINEAR) left = interpolate(pass, sorted, LINEAR);
    else if (method == COPY && itemsize == 1) left = copy(known_to_be(pass, UINT8, 1), sorted);
    else if (method == COPY && itemsize == 2) left = copy(known_to_be(pass, UINT16, 2), sorted);
    else if (method == COPY && itemsize == 4) left = copy(known_to_be(pass, FLOAT32, 4), sorted);
    else if (method == COPY) left = copy(known_to_be(pass, dtype, 8), sorted);
    else if (method == CUBIC && usual == FLOAT32) left = interpolate(known_to_be(pass, FLOAT32, 4), sorted, CUBIC);
    else if (method == CUBIC) left = interpolate(pass, sorted, CUBIC);
    else if (method == VOTE && itemsize == 1) left = vote(known_to_be(pass, dtype, 1), sorted);
    else if (method == VOTE && itemsize <= 4) left = vote(pass, sorted);
    else if (method == VOTE) left = vote_wide(known_to_be(pass, dtype, 8), sorted);
    if (left) {
        Pass escaping = pass;
        sample_slowly(&escaping, left);
    }
}

static __attribute__((noinline)) void sample_layer(Memory memory, __global const Layer *record, int border,
                                                   const Block *block, const uint *ahead) {
    Layer layer = *record;
    layer.source.interleaved = false;
    Pass pass = {source_of(memory, layer, 0, border), layer, block, plane_of(memory, layer.target, 0, block->z), 0};
    int offset = ahead[0] * layer.source.plane_step + ahead[1] * layer.source.row_step + ahead[2];
    Sorted sorted;
    if (layer.method == CUBIC) sort_cells(pass, 1, false, &sorted);
    else if (layer.method == COPY && block->flat) sort_voxels(pass, true, &sorted);
    else if (layer.method == COPY) sort_voxels(pass, false, &sorted);
    else if (block->flat) sort_cells(pass, 0, true, &sorted);
    else sort_cells(pass, 0, false, &sorted);
    for (int channel = 0; channel < layer.source.channels; channel++) {
        pass.source.base = channel_start(memory, layer.source, channel);
        pass.target.base = channel_start(memory, layer.target, channel);
        take_channel_fill(&pass.source, memory, layer, channel);
        pass.ahead = (size_t)pass.source.base + (long)offset * layer.source.itemsize;
        sample_channel(pass, &sorted);
    }
}

#endif
