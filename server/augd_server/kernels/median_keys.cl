// The median's keys. On a CPU, a vector holds as many as fit.

#if LANES > 1

#define KEY_ROW (TILE_X + 48)

// A key has the `size` of its voxel if that is a whole number, and counts from the dtype's least. A float's has four bytes.
#if defined(BUILT_IN) && defined(__AVX512BW__)
typedef int16 Keys;
#else
typedef int8 Keys;
#endif
typedef union { Keys aligned; int wide[KEY_ROW]; ushort shorts[2 * KEY_ROW]; uchar bytes[4 * KEY_ROW]; } KeyRow;
typedef struct __attribute__((packed)) { Keys keys; } run_of_keys;
typedef struct __attribute__((packed)) { int4 keys; } short_run_of_keys;

#define KEYS_AT(row, at) ((run_of_keys *)((row)->bytes + (at) * size))->keys

#ifdef BUILT_IN
typedef ushort Shorts __attribute__((ext_vector_type(sizeof(Keys) / 2)));
typedef uchar Bytes __attribute__((ext_vector_type(sizeof(Keys))));
#define IN_LANES(Lanes, choose, a, b) __builtin_astype(choose(__builtin_astype(a, Lanes), __builtin_astype(b, Lanes)), Keys)
#define OF_SHORTS(choose, a, b) IN_LANES(Shorts, choose, a, b)
#define OF_BYTES(choose, a, b) IN_LANES(Bytes, choose, a, b)
#else  // OpenCL has no vectors of more than 16 lanes
#define OF_SHORTS(choose, a, b) as_int8(choose(as_ushort16(a), as_ushort16(b)))
#define OF_HALF(choose, a, b) as_int4(choose(as_uchar16(a), as_uchar16(b)))
#define OF_BYTES(choose, a, b) (int8)(OF_HALF(choose, a.lo, b.lo), OF_HALF(choose, a.hi, b.hi))
#endif

INLINE Keys lower(Keys a, Keys b, int size) { return size == 1 ? OF_BYTES(min, a, b) : size == 2 ? OF_SHORTS(min, a, b) : min(a, b); }
INLINE Keys higher(Keys a, Keys b, int size) { return size == 1 ? OF_BYTES(max, a, b) : size == 2 ? OF_SHORTS(max, a, b) : max(a, b); }

// Turns whole numbers into keys, and back. The last run overlaps the one before.
#define FLIP_RUNS(Run, to_space, to, from_space, from)                                                   \
    for (int next = 0, at; at = lesser(next, bytes - (int)sizeof(Run)), next < bytes; next += sizeof(Run)) \
        ((to_space Run *)(to + at))->keys = ((from_space const Run *)(from + at))->keys ^ signs;
#define FLIP_SIGNS(dtype, to_space, to, from_space, from)                                                \
    {                                                                                                    \
        int bytes = count * size, signs = dtype == INT8 ? 0x80808080 : dtype == INT16 ? 0x80008000 : 0;  \
        if (bytes >= (int)sizeof(Keys)) FLIP_RUNS(run_of_keys, to_space, to, from_space, from)           \
        else FLIP_RUNS(short_run_of_keys, to_space, to, from_space, from)                                \
    }

// Reads `count` voxels as keys.
INLINE void read_keys(__global const uchar *base, Array array, int size, int first, int count, uchar *keys) {
    __global const uchar *voxels = base + (size_t)first * array.itemsize;
    if (size < 4 && size == array.itemsize && count * size >= 16) FLIP_SIGNS(array.dtype, __private, keys, __global, voxels)
    else if (size == 4 && count >= LANES)
        for (int next = 0, at; at = lesser(next, count - LANES), next < count; next += LANES)
            RUN((int *)keys + at) = REINTERPRET(key_of(load_values(voxels, array, at, LANES)), float);
    else for (int at = 0; at < count; at++) {
        floatN value = load_values(voxels, array, at, 1);
        if (size == 4) ((int *)keys)[at] = first_lane(key_of(value));
        else if (size == 2) ((ushort *)keys)[at] = (int)value.s0 - least_of(array.dtype);
        else keys[at] = (int)value.s0 - least_of(array.dtype);
    }
}

// Whole numbers go straight back into their own dtype.
INLINE void write_keys(Plane target, Array source, int size, int y, int x, int count, KeyRow *row) {
    if (size < 4 && size == source.itemsize && target.dtype == source.dtype && count * size >= 16) {
        fetch_target(target, y, x, count);
        __global uchar *voxels = target.base + (size_t)(target.first + y * target.row_step + x) * size;
        FLIP_SIGNS(source.dtype, __global, voxels, __private, row->bytes)
        return;
    }
    floatN values[VECTORS];
    for (int v = 0; v * LANES < count; v++) {
        intN keys = size == 1 ? CONVERT(((uchar8 *)row)[v], int) : size == 2 ? CONVERT(((ushort8 *)row)[v], int) : ((int8 *)row)[v];
        values[v] = size < 4 ? to_float(keys + least_of(source.dtype)) : REINTERPRET(ordered(keys), float);
    }
    write_stretch(target, y, x, count, values);
}

#else

typedef int Keys;
INLINE Keys lower(Keys a, Keys b, int size) { return a < b ? a : b; }
INLINE Keys higher(Keys a, Keys b, int size) { return a < b ? b : a; }

#endif

// Of more than half of the keys, neither the least nor the greatest is the median. So both go, and the next key comes.
// `count` is odd.
INLINE Keys median_by_dropping(Keys *keys, int count, int size) {
    int first = 0;
    UNROLLED_ON_GPU for (int last = count / 2 + 1; last < count; first += 2, last++) {
        Keys least = lower(keys[first], keys[first + 1], size), most = higher(keys[first], keys[first + 1], size);
        UNROLLED_ON_GPU for (int k = first + 2; k <= last; k++) {
            Keys rest = higher(keys[k], least, size);
            least = lower(keys[k], least, size);
            keys[k] = lower(rest, most, size);
            most = higher(rest, most, size);
        }
    }
    return keys[first];
}
