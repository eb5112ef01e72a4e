// Separable filters, which reflect at the ends or read zeros there. `filter` takes short ones along Z, Y and X in one pass
// over memory, and `long_filter` any other along its axis alone.

typedef struct { __global const float *at; int count; } Weights;

INLINE Weights weights_of(Memory memory, __global const Filter *stage, int axis, int channel) {
    int2 extent = IN_TABLE(int2, stage->rows[axis])[group_of(stage->groups, channel)];
    Weights weights = {IN_TABLE(float, (uint)extent.x), extent.y};
    return weights;
}

// The weights that lie over an axis, if the first lies at `first`, which moves to the first of those.
INLINE Weights weights_over(Weights weights, int *first, int length) {
    int skipped = -lesser(*first, 0);
    Weights over = {weights.at + skipped, lesser(weights.count, length - *first) - skipped};
    *first += skipped;
    return over;
}

INLINE bool is_beyond(int index, int length) { return (uint)index >= (uint)length; }
