// The CPU's circular convolution of a long axis, by Fourier transforms whose size is a power of two.
//
// Each lane is a line along the axis. The weights are real, so the imaginary parts carry as many lines again. The transform
// leaves its frequencies in bit-reversed order, and its inverse takes them so, which spares both a reordering.

#if LANES > 1

#define LARGEST_TRANSFORM 4096
#define IN_CACHE 256  // elements, which go through all their remaining passes at once

typedef struct { floatN real, imaginary; } Complex;

INLINE Complex plus(Complex a, Complex b) { return (Complex){a.real + b.real, a.imaginary + b.imaginary}; }
INLINE Complex minus(Complex a, Complex b) { return (Complex){a.real - b.real, a.imaginary - b.imaginary}; }
INLINE Complex times_i(Complex a) { return (Complex){-a.imaginary, a.real}; }

INLINE Complex times(Complex a, float2 b, bool conjugate) {
    if (conjugate) b.y = -b.y;
    return (Complex){a.real * b.x - a.imaginary * b.y, a.real * b.y + a.imaginary * b.x};
}

// Splits each transform of `span` elements into four, or joins them again. `roots` has those of unity for `size`.
INLINE void pass_over(Complex *data, int count, int span, __global const float2 *roots, int size, bool joins) {
    int quarter = span / 4, step = size / span;
    for (int first = 0; first < count; first += span)
        for (int j = 0; j < quarter; j++) {
            Complex *x0 = data + first + j, *x1 = x0 + quarter, *x2 = x1 + quarter, *x3 = x2 + quarter;
            float2 once = roots[j * step], twice = roots[2 * j * step], thrice = roots[3 * j * step];
            if (joins) {
                Complex y1 = times(*x1, twice, true), y2 = times(*x2, once, true), y3 = times(*x3, thrice, true);
                Complex a = plus(*x0, y1), b = plus(y2, y3), c = minus(*x0, y1), d = times_i(minus(y2, y3));
                *x0 = plus(a, b), *x1 = plus(c, d), *x2 = minus(a, b), *x3 = minus(c, d);
            } else {
                Complex a = plus(*x0, *x2), b = minus(*x0, *x2), c = plus(*x1, *x3), d = times_i(minus(*x1, *x3));
                *x0 = plus(a, c), *x1 = times(minus(a, c), twice, false);
                *x2 = times(minus(b, d), once, false), *x3 = times(plus(b, d), thrice, false);
            }
        }
}

INLINE void convolve(Complex *data, int size, __global const float2 *roots, __global const float2 *spectrum) {
    int part = size;
    for (; part > IN_CACHE; part /= 4) pass_over(data, size, part, roots, size, false);
    for (int first = 0; first < size; first += part) {
        int span = part;
        for (; span >= 4; span /= 4) pass_over(data + first, part, span, roots, size, false);
        for (int at = first; at < first + part; at += 2) {
            Complex a = data[at], b = data[at + 1];
            Complex c = times(span == 2 ? plus(a, b) : a, spectrum[at], false);
            Complex d = times(span == 2 ? minus(a, b) : b, spectrum[at + 1], false);
            data[at] = span == 2 ? plus(c, d) : c;
            data[at + 1] = span == 2 ? minus(c, d) : d;
        }
        while (span < part) pass_over(data + first, part, span *= 4, roots, size, true);
    }
    while (part < size) pass_over(data, size, part *= 4, roots, size, true);
}

// A unit takes 2 * LANES neighbouring lines of a plane.
static __attribute__((noinline)) void convolve_lines(Memory memory, Circular stage, uint unit) {
    Array array = stage.source;
    int size = stage.transform, height = stage.along_x ? 2 * LANES : array.y, width = stage.along_x ? array.x : 2 * LANES;
    Corner corner;
    if (!find_box(unit, array, 1, height, width, &corner)) return;
    height = lesser(height, array.y - corner.y);
    width = lesser(width, array.x - corner.x);

    union { Complex at[LARGEST_TRANSFORM]; floatN vectors[LARGEST_TRANSFORM][2]; uint words[LARGEST_TRANSFORM * 2 * LANES]; } data;
    __global const uchar *source = channel_start(memory, array, corner.channel);
    int length = stage.along_x ? width : height, first = index_of(array, corner.z, corner.y, corner.x);
    // Each line is brought to about 1, or a huge one's rounding would swamp the line that shares its transform.
    floatN units[2];
    WITH_DTYPE(array, for (int part = 0; part < 2; part++) {
        Array known = known_as(array, dtype, itemsize);
        intN rows = clamp_index(LANE_INDEX + part * LANES, height - 1) * array.row_step;
        int x = lesser(part * LANES, width - 1);
        floatN largest = 0.0f;
        for (int at = 0; at < length; at++) {
            if (!stage.along_x) fetch_row(source, known, first + (at + ROWS_LATER) * array.row_step + x + LANES, 1);
            floatN value = stage.along_x ? gather_values(source + (size_t)(first + at) * itemsize, known, rows)
                                         : load_values(source, known, first + at * array.row_step + x, width - x);
            data.vectors[at][part] = value = finite_or_zero(value);
            largest = fabs(value) > largest ? fabs(value) : largest;
        }
        units[part] = REINTERPRET(REINTERPRET(largest < 0x1p126f ? largest : 0x1p126f, int) & 0x7f800000, float);
        floatN scale = units[part] > 0.0f ? 1.0f / units[part] : 0.0f;
        for (int at = 0; at < length; at++) data.vectors[at][part] = data.vectors[at][part] * scale * (1.0f / size);
    })
    for (int at = length; at < size; at++) data.vectors[at][0] = data.vectors[at][1] = 0.0f;

    __global const float2 *roots = IN_TABLE(float2, stage.rows);
    convolve(data.at, size, roots, roots + (size_t)size * (1 + group_of(stage.groups, corner.channel)));
    for (int at = 0; at < length; at++) data.vectors[at][0] *= units[0], data.vectors[at][1] *= units[1];

    Array before = stage.addend.channels ? stage.addend : array;
    __global const uchar *earlier = channel_start(memory, before, corner.channel);
    Plane target = plane_of(memory, stage.target, corner.channel, corner.z);
    for (int y = 0; y < height; y++) {
        if (!stage.along_x) fetch_row(earlier, before, first + (y + ROWS_LATER) * array.row_step, width + 1);
        for (int x = 0; x < width; x += TILE_X) {
            floatN values[VECTORS];
            int count = lesser(width - x, TILE_X), vectors = vectors_in(count);
            load_row(earlier, before, first + y * array.row_step + x, count, values);
            EACH_VECTOR {
#define IN_LINE(at) as_float(data.words[(x + v * LANES + at) * 2 * LANES + y])
                floatN sum = stage.along_x ? (floatN)(EACH_LANE(IN_LINE, LANE_INDEX)) : data.vectors[y][v];
                values[v] = settled(unfolded(&stage, values[v], 0, sum, 0.0f), 0, values[v]);
            }
            restore_bad(memory, &stage, corner.channel, corner.z, corner.y + y, corner.x + x, count, values);
            write_stretch(target, corner.y + y, corner.x + x, count, values);
        }
    }
}

#endif
