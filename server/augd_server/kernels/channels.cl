// Rows of several channels as floats, from and to arrays of any dtype, interleaved or not.

#define MOST_TOGETHER 4  // channels

// A row's last vector overlaps the one before, since part of a vector would have to go a voxel at a time.
typedef struct __attribute__((packed)) { floatN lanes; } Unaligned;
#define EACH_WHOLE_VECTOR(count) \
    for (int next = 0, at; at = lesser(next, (count) - LANES), next < (count); next += LANES)

INLINE void load_as(__global const uchar *start, int dtype, int itemsize, int count, float *values) {
    EACH_WHOLE_VECTOR(count) ((Unaligned *)(values + at))->lanes = decode(load_bits(start, itemsize, at, LANES).low, dtype);
}

// Spare lanes are given some value, so that nothing is computed from the stack's old bytes.
INLINE void load_floats(__global const uchar *base, Array array, int first, int count, floatN *values) {
    __global const uchar *start = base + (size_t)first * array.itemsize;
    if (LANES > 1) values[(count - 1) / LANES] = 0.0f;
    if (count < LANES) values[0] = load_values(base, array, first, count);
    else if (array.dtype == FLOAT32) load_as(start, FLOAT32, 4, count, (float *)values);
    else if (array.dtype == UINT8) load_as(start, UINT8, 1, count, (float *)values);
    else if (array.dtype == UINT16) load_as(start, UINT16, 2, count, (float *)values);
    else if (array.dtype == INT16) load_as(start, INT16, 2, count, (float *)values);
    else load_as(start, array.dtype, lesser(array.itemsize, 2), count, (float *)values);
}

INLINE void store_as(__global uchar *start, int dtype, int itemsize, int count, bool reversed, const float *values) {
    EACH_WHOLE_VECTOR(count) {
        Bits bits = encode(((const Unaligned *)(values + at))->lanes, dtype);
        store_run(start + (reversed ? count - LANES - at : at) * itemsize, itemsize, LANES, reversed, bits);
    }
}

INLINE void store_floats(Plane plane, int y, int x, int count, const floatN *vectors) {
    size_t first = plane.first + y * plane.row_step + (plane.reversed ? plane.length - x - count : x);
    __global uchar *start = plane.base + first * plane.itemsize;
    const float *values = (const float *)vectors;
    if (count < LANES) store_run(start, lesser(plane.itemsize, 4), count, plane.reversed, encode(vectors[0], plane.dtype));
    else if (plane.dtype == FLOAT32) store_as(start, FLOAT32, 4, count, plane.reversed, values);
    else if (plane.dtype == UINT8) store_as(start, UINT8, 1, count, plane.reversed, values);
    else if (plane.dtype == UINT16) store_as(start, UINT16, 2, count, plane.reversed, values);
    else store_as(start, plane.dtype, lesser(plane.itemsize, 2), count, plane.reversed, values);
}

// With the number of channels restated, the compiler makes shuffles of these loops.
INLINE void separate(const floatN *mixed, int channels, int vectors, floatN (*values)[VECTORS]) {
    for (int at = 0; at < vectors * LANES; at++)
        UNROLLED for (int c = 0; c < channels; c++) ((float *)values[c])[at] = ((const float *)mixed)[at * channels + c];
}

INLINE void interleave(floatN (*values)[VECTORS], int channels, int vectors, floatN *mixed) {
    for (int at = 0; at < vectors * LANES; at++)
        UNROLLED for (int c = 0; c < channels; c++) ((float *)mixed)[at * channels + c] = ((const float *)values[c])[at];
}

// `count` voxels from `at` on, in `channels` channels. Of an interleaved array, those are all that it has.
INLINE void load_rows(Memory memory, Array array, Place at, int channels, int count, floatN (*values)[VECTORS]) {
    floatN mixed[MOST_TOGETHER * VECTORS];
    int vectors = vectors_in(count), width = array.interleaved ? channels : 1;
    if (array.interleaved && count % LANES) for (int c = 1; c <= channels; c++) mixed[vectors * channels - c] = 0.0f;
    for (int c = 0; c < channels; c += width)
        load_floats(channel_start(memory, array, at.channel + c), array, index_of(array, at.z, at.y, at.x * width),
                    count * width, array.interleaved ? mixed : values[c]);
    if (width == 2) separate(mixed, 2, vectors, values);
    else if (width == 3) separate(mixed, 3, vectors, values);
    else if (width == 4) separate(mixed, 4, vectors, values);
}

INLINE void store_rows(Memory memory, Array array, Place at, int channels, int count, floatN (*values)[VECTORS]) {
    floatN mixed[MOST_TOGETHER * VECTORS];
    int vectors = vectors_in(count), width = array.interleaved ? channels : 1;
    if (width == 2) interleave(values, 2, vectors, mixed);
    else if (width == 3) interleave(values, 3, vectors, mixed);
    else if (width == 4) interleave(values, 4, vectors, mixed);
    for (int c = 0; c < channels; c += width)
        store_floats(plane_of(memory, array, at.channel + c, at.z), at.y, at.x * width, count * width,
                     array.interleaved ? mixed : values[c]);
}
