// The CPU warp's samplers, for whole vectors of cells that lie inside the source and so need no border arithmetic.

#if LANES > 1

// The voxel before a position on every axis, and how far past it the position is.
typedef struct { UintLanes index; floatN z, y, x; } Cell;

INLINE Cell cell_from(Array array, Position p, intN z, intN y, intN x) {
    Cell cell = {{REINTERPRET(flat_index(array, z, y, x), uint)}, p.z - to_float(z), p.y - to_float(y), p.x - to_float(x)};
    return cell;
}

// Negative unless the value's bits are from 0 to `last`. Positive floats have the order of their bits.
INLINE intN strays(floatN value, int last) {
    uintN bits = REINTERPRET(value, uint);
    return REINTERPRET(bits | ((uint)last - bits), int);
}

// The `last` that admits 0 <= value < stop.
INLINE int bits_below(int stop) { return stop > 0 ? as_int((float)stop) - 1 : -1; }

typedef struct __attribute__((packed)) { ushort both; } pair_of_uchar;
typedef struct __attribute__((packed)) { uint both; } pair_of_ushort;
typedef struct __attribute__((packed)) { float2 both; } pair_of_word;
typedef struct { uintN left, right; } Neighbours;

#define EIGHT_INDICES(read, at) read((at)[0]), read((at)[1]), read((at)[2]), read((at)[3]), \
                                read((at)[4]), read((at)[5]), read((at)[6]), read((at)[7])
#if LANES == 8
#define EACH_INDEX EIGHT_INDICES
#else
#define EACH_INDEX(read, at) EIGHT_INDICES(read, at), EIGHT_INDICES(read, at + 8)
#endif

#ifndef OPAQUE  // the built-in CPU device has one
#define OPAQUE(vector)
#endif

INLINE float4 two_pairs(float2 a, float2 b) {
    float4 both = (float4)(a, 0.0f, 0.0f);
    OPAQUE(both);
    both.hi = b;
    OPAQUE(both);
    return both;
}

INLINE float8 four_pairs(float2 a, float2 b, float2 c, float2 d) {
    float8 all = (float8)(two_pairs(a, b), two_pairs(c, d));
    OPAQUE(all);
    return all;
}

INLINE Bits first_corner(Source source, const Cell *cell) {
    int itemsize = source.array.itemsize;
    Bits bits = {0, 0};
#define BYTE(at) source.base[at]
#define SHORT(at) ((__global const ushort *)source.base)[at]
#define WORD(at) ((__global const uint *)source.base)[at]
    if (itemsize == 1) bits.low = CONVERT((WIDE(uchar))(EACH_INDEX(BYTE, cell->index.lane)), uint);
    else if (itemsize == 2) bits.low = CONVERT((WIDE(ushort))(EACH_INDEX(SHORT, cell->index.lane)), uint);
    else if (itemsize == 4) bits.low = (uintN)(EACH_INDEX(WORD, cell->index.lane));
    else bits = gather_bits(source.base, 8, REINTERPRET(cell->index.vector, int));
    return bits;
}

// A voxel and the next along X come in one load, which halves the gathers. For elements of up to four bytes.
INLINE Neighbours gather_neighbours(Source source, int offset, const Cell *cell) {
    int itemsize = source.array.itemsize;
    __global const uchar *start = source.base + (long)offset * itemsize;
    const uint *at = cell->index.lane;
    if (itemsize == 4) {
#define WORD_PAIR(lane) ((__global const pair_of_word *)((__global const uint *)start + at[lane]))->both
#if LANES == 16
#define FOUR_PAIRS(first) four_pairs(WORD_PAIR(first), WORD_PAIR(first + 1), WORD_PAIR(first + 2), WORD_PAIR(first + 3))
        float16 a = (float16)(FOUR_PAIRS(0), FOUR_PAIRS(4)), b = (float16)(FOUR_PAIRS(8), FOUR_PAIRS(12));
        OPAQUE(a);
        OPAQUE(b);
        Neighbours words = {as_uint16((float16)(a.even, b.even)), as_uint16((float16)(a.odd, b.odd))};
#else
        // In this order no word has to cross the middle of a vector, which is slow.
        float8 a = four_pairs(WORD_PAIR(0), WORD_PAIR(1), WORD_PAIR(4), WORD_PAIR(5));
        float8 b = four_pairs(WORD_PAIR(2), WORD_PAIR(3), WORD_PAIR(6), WORD_PAIR(7));
        Neighbours words = {as_uint8((float8)(a.s02, b.s02, a.s46, b.s46)), as_uint8((float8)(a.s13, b.s13, a.s57, b.s57))};
#endif
        return words;
    }
#define BYTE_PAIR(at) ((__global const pair_of_uchar *)(start + at))->both
#define SHORT_PAIR(at) ((__global const pair_of_ushort *)((__global const ushort *)start + at))->both
    uintN pairs = itemsize == 1 ? CONVERT((WIDE(ushort))(EACH_INDEX(BYTE_PAIR, at)), uint) : (uintN)(EACH_INDEX(SHORT_PAIR, at));
    uint width = 8 * itemsize;
    Neighbours narrow = {pairs & ((1u << width) - 1u), pairs >> width};
    return narrow;
}

// In a cell that is pressed against the array's end, `t` can be 1, and must then give `b` exactly.
INLINE floatN between(floatN a, floatN b, floatN t, bool pressed) {
    floatN value = lerp(a, b, t);
    if (pressed) value = t < 1.0f ? value : b;
    return value;
}

INLINE floatN linear_in_row(Source source, int offset, const Cell *cell, bool pressed) {
    Neighbours pair = gather_neighbours(source, offset, cell);
    return between(decode(pair.left, source.array.dtype), decode(pair.right, source.array.dtype), cell->x, pressed);
}

INLINE floatN linear_in_square(Source source, int offset, const Cell *cell, bool pressed) {
    floatN upper = linear_in_row(source, offset, cell, pressed);
    return between(upper, linear_in_row(source, offset + source.array.row_step, cell, pressed), cell->y, pressed);
}

INLINE floatN linear_in_cell(Source source, const Cell *cell, bool deep, bool pressed) {
    floatN value = linear_in_square(source, 0, cell, pressed);
    if (!deep) return value;
    return between(value, linear_in_square(source, source.array.plane_step, cell, pressed), cell->z, pressed);
}

INLINE floatN cubic_in_cell(Source source, const Cell *cell, bool deep) {
    int dtype = source.array.dtype, planes = deep ? 4 : 1;
    floatN along_z[4], along_y[4];
#pragma unroll 1
    for (int k = 0; k < planes; k++) {
#pragma unroll
        for (int j = 0; j < 4; j++) {
            int offset = index_of(source.array, planes == 1 ? 0 : k - 1, j - 1, 0);
            Neighbours a = gather_neighbours(source, offset - 1, cell), b = gather_neighbours(source, offset + 1, cell);
            floatN along_x[4] = {decode(a.left, dtype), decode(a.right, dtype),
                                 decode(b.left, dtype), decode(b.right, dtype)};
            along_y[j] = catmull_rom(along_x, cell->x);
        }
        along_z[k] = catmull_rom(along_y, cell->y);
    }
    return planes == 1 ? along_z[0] : catmull_rom(along_z, cell->z);
}

INLINE Bits vote_in_cell(Source source, const Cell *cell, bool deep) {
    Bits ids[8];
    uintN differences = 0;
#pragma unroll
    for (int k = 0; k < 8; k += 2) {
        Neighbours pair;
        if (k < 4 || deep) pair = gather_neighbours(source, index_of(source.array, k >> 2, k >> 1 & 1, 0), cell);
        else pair.left = pair.right = ids[0].low;
        Bits left = {pair.left, 0}, right = {pair.right, 0};
        ids[k] = as_id(left, source.array);
        ids[k + 1] = as_id(right, source.array);
        differences |= (ids[k].low ^ ids[0].low) | (ids[k + 1].low ^ ids[0].low);
    }
    // The corners agree everywhere but at an object's edge.
    if (!some(differences != 0u)) return ids[0];
    // There, they mostly have just two ids.
    Bits other = {ids[0].low ^ differences, 0};
    intN two = -1;
    floatN share = corner_weight(0, cell->z, cell->y, cell->x);
#pragma unroll
    for (int k = 1; k < 8; k++) {
        intN same = ids[k].low == ids[0].low;
        two &= same | (ids[k].low == other.low);
        share += same ? corner_weight(k, cell->z, cell->y, cell->x) : 0.0f;
    }
    if (!every(two)) return elect(ids, cell->z, cell->y, cell->x);
    other.low = share < 0.5f + VOTE_TIE ? other.low : ids[0].low;
    return other;
}

// Linear interpolation near a border takes the same few loads as inside. A reflecting border is a fold of the position,
// and a constant one is the value at the nearest position inside, faded into the fill.
typedef struct { Cell cell; floatN cover; intN reached; } Edge;

INLINE bool has_edge_cells(Source source) { return source.border != WRAP && source.array.y > 1 && source.array.x > 1; }

INLINE Edge edge_at(Source source, Position p) {
    Array array = source.array;
    int lengths[3] = {array.z, array.y, array.x}, border = source.border;
    floatN at[3] = {p.z, p.y, p.x}, cover = 1.0f;
    intN first[3], reached = -1;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        float last = lengths[axis] - 1, rim = border == REFLECT ? 0.5f : 0.0f;
        floatN q = at[axis];
        if (border == REFLECT || border == MIRROR) {
            q = q < -rim ? -2.0f * rim - q : q > last + rim ? 2.0f * (last + rim) - q : q;
            reached &= (q >= -rim) & (q <= last + rim);
        }
        at[axis] = clamp_value(q, 0.0f, last);
        first[axis] = clamp_index(truncated(at[axis]), lengths[axis] > 1 ? lengths[axis] - 2 : 0);
        cover *= clamp_value(1.0f - (q > at[axis] ? q - at[axis] : at[axis] - q), 0.0f, 1.0f);
    }
    Position inside = {at[0], at[1], at[2]};
    Edge edge = {cell_from(array, inside, first[0], first[1], first[2]), cover, reached};
    return edge;
}

// From the value in the edge's cell. NaN where that does not do.
INLINE floatN linear_at_edge(Source source, Position p) {
    Edge edge = edge_at(source, p);
    floatN value = linear_in_cell(source, &edge.cell, some(edge.cell.z > 0.0f), true);
    if (source.border == CONSTANT) return edge.cover < 1.0f ? lerp(source.fill, value, edge.cover) : value;
    return edge.reached ? framed(source, p, value) : NAN;
}

#endif
