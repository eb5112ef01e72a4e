// Reading an array at any position, under any border. Every index is clamped last of all, so no number in
// a plan, NaN and infinity included, can reach outside the array.

// One channel of a source, and what lies beyond it.
typedef struct { __global const uchar *base; Array array; int border; float fill; uint2 fill_bits; } Source;

// One axis of one neighbour: where to read it, and whether it is fill instead.
typedef struct { intN index, outside; } Tap;

INLINE floatN tame(floatN position) { return clamp_value(position, -0x1p24f, 0x1p24f); }

// Vector division is slow, so the quotient is estimated and then corrected.
INLINE intN modulo(intN index, int period) {
    intN rest = index - floor_index(to_float(index) * (1.0f / period)) * period;
    rest = rest < 0 ? rest + period : rest;
    return rest >= period ? rest - period : rest;
}

INLINE Tap tap_at(intN index, int length, int border) {
    Tap tap = {index, 0};
    if (border == CONSTANT) tap.outside = (index < 0) | (index >= length);
    else if (border >= REFLECT && border <= WRAP) {
        int period = border == WRAP ? length : border == REFLECT ? 2 * length : 2 * length - 2;
        intN rest = modulo(index, period > 0 ? period : 1);
        tap.index = rest < length ? rest : period - (border == REFLECT) - rest;
    }
    tap.index = clamp_index(tap.index, length - 1);
    return tap;
}

// As `tap_at` with REFLECT, for an index that is nearly always inside.
INLINE int reflected(int index, int length) {
    if ((uint)index < (uint)length) return index;
    int rest = (index < 0 ? -1 - index : index) % (2 * length);
    return rest < length ? rest : 2 * length - 1 - rest;
}

// Whether a position is more than `margin` beyond the outermost voxel centres. NaN is.
INLINE intN beyond(Array array, Position p, float margin) {
    return !((p.z >= -margin) & (p.z < array.z - 1 + margin) & (p.y >= -margin) & (p.y < array.y - 1 + margin) &
             (p.x >= -margin) & (p.x < array.x - 1 + margin));
}

// A little more than float32's error in a position. Resizing lands on exact halves, which must all round up.
INLINE float nudge_for(float longest) { return fmin(fmax(longest, 256.0f), 4096.0f) * 0x1p-22f; }
INLINE float tie_nudge(Array array) { return nudge_for(max(max(array.z, array.y), array.x)); }

INLINE Position nudged(Position p, float nudge) {
    Position moved = {p.z + nudge, p.y + nudge, p.x + nudge};
    return moved;
}

// Beyond the array's outer edges, and so just where a label has its fill.
INLINE intN beyond_frame(Array array, Position p) { return beyond(array, nudged(p, tie_nudge(array)), 0.5f); }

// Whether every lane is sure to read only fill, for a method that reaches `reach` voxels.
INLINE bool all_fill(Source source, Position p, float reach) {
    if (source.border != CONSTANT && source.border != FRAMED) return false;
    return every(source.border == FRAMED ? beyond_frame(source.array, p) : beyond(source.array, p, reach));
}

INLINE intN flat_index(Array array, intN z, intN y, intN x) {
    return z * array.plane_step + y * array.row_step + (LANES > 1 && array.interleaved ? x * array.channels : x);
}

INLINE Bits with_fill(Source source, Bits bits, intN outside) {
    bits.low = outside ? (uintN)source.fill_bits.x : bits.low;
    bits.high = outside ? (uintN)source.fill_bits.y : bits.high;
    return bits;
}

INLINE Tap nearest_voxel(Source source, Position p) {
    Array array = source.array;
    int border = source.border == FRAMED ? CONSTANT : source.border;
    Tap z = tap_at(floor_index(tame(p.z) + 0.5f), array.z, border);
    Tap y = tap_at(floor_index(tame(p.y) + 0.5f), array.y, border);
    Tap x = tap_at(floor_index(tame(p.x) + 0.5f), array.x, border);
    Tap voxel = {flat_index(array, z.index, y.index, x.index), z.outside | y.outside | x.outside};
    return voxel;
}

INLINE Bits sample_bits(Source source, Position p) {
    Tap voxel = nearest_voxel(source, p);
    return with_fill(source, gather_bits(source.base, source.array.itemsize, voxel.index), voxel.outside);
}

// The two neighbours along one axis, and the weight of the second.
typedef struct { Tap tap[2]; floatN t; } Pair;

INLINE Pair pair_at(floatN position, int length, int border) {
    position = tame(position);
    intN first = floor_index(position);
    floatN t = position - to_float(first);
    // A neighbour with no weight is not read: zero times a NaN fill would be NaN.
    Pair pair = {{tap_at(first, length, border), tap_at(t > 0.0f ? first + 1 : first, length, border)}, t};
    return pair;
}

INLINE floatN value_at(Source source, Tap z, Tap y, Tap x) {
    intN index = flat_index(source.array, z.index, y.index, x.index);
    // Loaded whether it is wanted or not, so that a GPU's loads wait for no branch.
    floatN value = gather_values(source.base, source.array, index);
    return z.outside | y.outside | x.outside ? source.fill : value;
}

INLINE floatN framed(Source source, Position p, floatN value) {
    if (source.border != FRAMED) return value;
    return beyond_frame(source.array, p) ? source.fill : value;
}

// As lerp, but an infinite end gives that infinity, where the difference would give NaN.
INLINE floatN blend(floatN a, floatN b, floatN t) {
    floatN value = lerp(a, b, t);
    return value == value ? value : a + b;
}

INLINE floatN linear_in_plane(Source source, Tap z, Pair y, Pair x) {
    floatN upper = blend(value_at(source, z, y.tap[0], x.tap[0]), value_at(source, z, y.tap[0], x.tap[1]), x.t);
    floatN lower = blend(value_at(source, z, y.tap[1], x.tap[0]), value_at(source, z, y.tap[1], x.tap[1]), x.t);
    return blend(upper, lower, y.t);
}

INLINE floatN sample_linear(Source source, Position p) {
    Pair z = pair_at(p.z, source.array.z, source.border);
    Pair y = pair_at(p.y, source.array.y, source.border);
    Pair x = pair_at(p.x, source.array.x, source.border);
    floatN value = linear_in_plane(source, z.tap[0], y, x);
    if (some(z.t > 0.0f)) value = blend(value, linear_in_plane(source, z.tap[1], y, x), z.t);
    return framed(source, p, value);
}

typedef struct { Tap tap[4]; floatN t; } Four;

INLINE Four four_at(floatN position, int length, int border) {
    position = tame(position);
    intN second = floor_index(position);
    floatN t = position - to_float(second);
    intN step = t > 0.0f ? (intN)1 : (intN)0;
    // An initialiser, because Mesa's rusticl 25.0 miscompiles a loop that fills a returned struct.
    Four four = {{tap_at(second - step, length, border), tap_at(second, length, border),
                  tap_at(second + step, length, border), tap_at(second + 2 * step, length, border)}, t};
    return four;
}

// Written in differences, so that a constant stays exactly constant.
INLINE floatN catmull_rom(const floatN *v, floatN t) {
    floatN before = v[0] - v[1], after = v[2] - v[1], far = v[3] - v[1];
    floatN cubic = far - before - 3.0f * after, square = 2.0f * before + 4.0f * after - far;
    return v[1] + 0.5f * t * (after - before + t * (square + t * cubic));
}

// Among infinite values, the sum has their sign. The curve's negative lobes would turn it round, or give NaN.
INLINE floatN blend_cubic(const floatN *v, floatN t) {
    floatN value = catmull_rom(v, t);
    return is_finite(value) ? value : v[0] + v[1] + v[2] + v[3];
}

INLINE floatN sample_cubic(Source source, Position p) {
    Four z = four_at(p.z, source.array.z, source.border);
    Four y = four_at(p.y, source.array.y, source.border);
    Four x = four_at(p.x, source.array.x, source.border);
    int planes = some(z.t > 0.0f) ? 4 : 1;
    floatN along_z[4], along_y[4], along_x[4];
    UNROLLED_ON_GPU for (int k = 0; k < 4; k++) {
        if (k == planes) break;
        UNROLLED_ON_GPU for (int j = 0; j < 4; j++) {
            UNROLLED for (int i = 0; i < 4; i++) along_x[i] = value_at(source, z.tap[k], y.tap[j], x.tap[i]);
            along_y[j] = blend_cubic(along_x, x.t);
        }
        along_z[k] = blend_cubic(along_y, y.t);
    }
    return framed(source, p, planes == 1 ? along_z[0] : blend_cubic(along_z, z.t));
}

// Weights that add up to 1 do so only to within their rounding. A blank image must stay blank, or Normalize would make noise of it.
INLINE floatN settled(floatN sum, int terms, floatN voxel) {
    return fabs(sum - voxel) < (32 + terms / 8) * 0x1p-24f * fabs(voxel) ? voxel : sum;
}

// A float label may hold -0, as np.round leaves it.
INLINE Bits as_id(Bits bits, Array array) {
    if (array.itemsize == 1) return bits;
    if (array.dtype == FLOAT64) bits.high = (bits.high == 0x80000000u) & (bits.low == 0u) ? 0u : bits.high;
    else if (array.dtype >= FLOAT16 && array.dtype <= FLOAT32) bits.low = bits.low == 1u << (8 * array.itemsize - 1) ? 0u : bits.low;
    return bits;
}

INLINE intN same_bits(Bits a, Bits b) { return (a.low == b.low) & (a.high == b.high); }

#define VOTE_TIE 0x1p-12f  // weights this close differ only by rounding

// The nearest corner has a casting vote. If ties went to some id, as to the background, small objects would shrink.
INLINE floatN corner_weight(int k, floatN z, floatN y, floatN x) {
    float middle = 0.5f - VOTE_TIE;  // halves round up
    intN is_nearest = (k & 4 ? z >= middle : z < middle) & (k & 2 ? y >= middle : y < middle) & (k & 1 ? x >= middle : x < middle);
    floatN weight = (k & 4 ? z : 1.0f - z) * (k & 2 ? y : 1.0f - y) * (k & 1 ? x : 1.0f - x);
    return is_nearest ? weight + 2.0f * VOTE_TIE : weight;
}

// Of a cell's eight corners, the id with the largest summed linear weight. Only those are compared, so the cost does
// not depend on how many ids there are.
INLINE Bits elect(const Bits *ids, floatN z, floatN y, floatN x) {
    floatN weights[8], most = -1.0f;
#pragma unroll
    for (int k = 0; k < 8; k++) weights[k] = corner_weight(k, z, y, x);
    Bits winner = ids[0];
#pragma unroll
    for (int k = 0; k < 8; k++) {
        // An id's first corner gets its whole weight.
        floatN total = weights[k];
#pragma unroll
        for (int j = k + 1; j < 8; j++) total += same_bits(ids[j], ids[k]) ? weights[j] : 0.0f;
        intN wins = total > most + VOTE_TIE;
        most = wins ? total : most;
        winner.low = wins ? ids[k].low : winner.low;
        winner.high = wins ? ids[k].high : winner.high;
    }
    return winner;
}

INLINE Bits sample_vote(Source source, Position p) {
    Pair z = pair_at(p.z, source.array.z, source.border);
    Pair y = pair_at(p.y, source.array.y, source.border);
    Pair x = pair_at(p.x, source.array.x, source.border);
    bool deep = some(z.t > 0.0f);
    Bits ids[8];
    intN mixed = 0;
#pragma unroll
    for (int k = 0; k < 8; k++) {
        Tap tz = z.tap[k >> 2], ty = y.tap[k >> 1 & 1], tx = x.tap[k & 1];
        intN index = flat_index(source.array, tz.index, ty.index, tx.index);
        intN outside = tz.outside | ty.outside | tx.outside;
        if (k >= 4 && !deep) ids[k] = ids[0];
        else ids[k] = with_fill(source, gather_bits(source.base, source.array.itemsize, index), outside);
        mixed |= !same_bits(ids[k], ids[0]);
    }
    Bits winner = ids[0];
    if (some(mixed)) {
        UNROLLED for (int k = 0; k < 8; k++) ids[k] = as_id(ids[k], source.array);
        winner = elect(ids, z.t, y.t, x.t);
    }
    return source.border == FRAMED ? with_fill(source, winner, beyond_frame(source.array, p)) : winner;
}
