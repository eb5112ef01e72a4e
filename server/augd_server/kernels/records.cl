// Everything that the server writes for the kernels to read. records.py takes its numbers and layouts from this file,
// so it holds only enums, and structs of numbers and of earlier structs.

enum Dtype { UINT8, INT8, UINT16, INT16, FLOAT16, BFLOAT16, FLOAT32, UINT32, INT32, UINT64, INT64, FLOAT64 };
enum Border { CONSTANT, NEAREST_BORDER, REFLECT, MIRROR, WRAP, FRAMED };
enum Method { COPY, NEAREST, LINEAR, CUBIC, VOTE };
enum LinkKind { AFFINE_LINK, BOUNDS_LINK, SPLINE_LINK, FIELD_LINK, PLANES_LINK };

// An array that is absent has no channels. The steps are in elements. Only a warp's layers and `gather` may have gaps
// between rows, planes or channels. A target that is written through a `Plane` may be `mirrored`: bit n reverses axis n.
// In an `interleaved` array, each voxel's channels lie side by side. lowering/interleaving.py says which kernels are given those.
typedef struct { ulong place, channel_step; int dtype, itemsize, channels, z, y, x, plane_step, row_step, mirrored, interleaved; } Array;
typedef struct { int stride, count; } Groups;

// `control` finds (z, y, x, 0) vectors in the table.
typedef struct { int shape[3]; float scale[3], offset[3]; uint control; } Spline;

// `numbers` is a matrix, or a box (low, high). For a displacement it is the box wanted, then the origin.
// For planes it is the first one's position, and `matrices` finds `count` of them, for `axis`.
typedef struct { Array field; float numbers[12]; Spline spline; int kind, inverse, axis, count; uint matrices; } Link;
typedef struct { uint links; int count; } Chain;

// The layers follow it. The spline is already multiplied by the matrix. For a chain, the matrix is only a
// hint of which way the positions run. If it is `by_plane`, `matrices` finds one for each output plane, in its place.
typedef struct { Chain chain; float matrix[12]; Spline spline; int border, layers, by_plane; uint matrices; } Warp;
// `fills` finds `fill_count` of `Fill`, which the channels take in turn. On a GPU the channels go `per_share` to a
// work-item, from the warp's `first_share` on.
typedef struct { Array source, target, fill_statistics; float origin[3]; int method; float fill; uint fill_bits[2], fills, fill_count;
                 int first_share, per_share; } Layer;
typedef struct { float value; uint bits[2]; } Fill;

// `matrices` finds one, or one for each output plane. A unit is a `box` of planes, rows and a row's elements.
typedef struct { Layer layer; int border, by_plane; uint matrices; int box[3]; } Stretch;

// The target has a margin of one voxel around the grid.
typedef struct { Array target; Chain chain; } Positions;

// Without `positions`, the map is the matrix. `border` mirrors it beyond the edges `low` and `high`.
typedef struct { Array source, target, positions; float matrix[12], low[3], high[3]; int components, keep_length, border; } Turn;

// How a CPU makes a pointwise pass. One that is PERMUTED is tabulated where vectors can look bytes up, and else computed.
enum Way { COMPUTED, TABULATED, PERMUTED, REORDERED };

// The operations follow it. `parts`, unless absent, takes the statistics of each tile of the target.
// A tile is `rows` rows of `span` voxels, in `together` channels. With a `width`, each plane is given as one row, which
// stands for rows of that many voxels.
typedef struct { Array source, target, parts; int frame[3], origin[3], operations, together, rows, span, way, width; } Pointwise;

// The operations that mix three channels. They are numbered down from -1.
enum Mixture { HUE, STAIN };

// `rows` finds a (start, length) for each group. A negative length leaves the group alone.
typedef struct { Array arrays[2]; Groups groups; int kind; uint rows, key[2], bits[2]; int origin[3]; } Operation;

// `table` finds the pairs: old bits, then new bits. The old bits rise. Or it has the new id for each of the first `listed`.
typedef struct { Array source, target; uint table; int pairs; uint listed; } Relabel;

// `rows` finds a (start, length) of weights for each group, along each axis. `long_filter` uses only those of `axis`.
// On a CPU, `filter` may be given interleaved channels as one, in which neighbours along X are `apart`.
typedef struct { Array source, target; Groups groups; int axis, zeros, apart; uint rows[3]; } Filter;

// `weights` finds `count` floats. A unit takes `rows` rows of `span` voxels. Beyond `frame`, unless that is 0, lies fill.
// With `positions` in place of the matrix, those weights are for Y, and `count_along_x` more follow them.
typedef struct { Layer layer; Array positions; float matrix[12]; int frame[3], axis, border, rows, span, count, count_along_x;
                 uint weights; } Shrink;

// `sizes` finds three ints for each group. `box` is a CPU's unit, as in `Stretch`.
typedef struct { Array source, target; Groups groups; int frame[3], origin[3]; uint sizes; int box[3]; } Coarsen;

// `starts` finds an int for each group and new voxel, and `weights` a float for each group, tap and new voxel.
typedef struct { Array source, target; Groups groups; int axis, taps; uint starts, weights; } Band;

// `weights` finds a bias and the kernels of all `inputs`, for each group and each of a block's `outputs`.
typedef struct { Array source, target; Groups groups; int inputs, outputs, size[3]; float leak; uint weights; } Convolution;

// The target has a row of partial results for each channel.
typedef struct { Array source, target; } Measure;

// Each target entry merges up to `fan_in` partial results from each channel of its group.
typedef struct { Array source, target; Groups groups; int fan_in; } Merge;

// The source is in `exchange`. Its first element and its steps along channels, Z, Y and X count elements.
typedef struct { Array target; long first, steps[4]; } Gather;
typedef struct { Array source, target; } Transpose;

// `sizes` finds three ints for each group. A GPU's team takes `span` voxels of a row. `apart` is as in `Filter`.
typedef struct { Array source, target; Groups groups; uint sizes; int span, apart; } Median;

// `rows` finds a (start, length) of weights for each group. A negative length leaves the group alone. With a Fourier
// `transform`'s size, it finds instead that many roots of unity, and then each group's spectrum.
typedef struct { Array source, target, addend, original; Groups groups; int keeps_bad, along_x, folds, transform; uint rows, gains; } Circular;

// `searches` has a channel for each group from `first` on. Each of a source channel's `parts` counts up to `length` voxels.
typedef struct { Array source, searches; Groups groups; int round; uint first, parts, length; } Tally;
typedef struct { Array searches, target; ulong shares[2]; int round, is_last, dtype; uint first; } Narrow;
