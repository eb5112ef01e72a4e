// Separable filters, reflecting at the ends. `filter` takes short ones along Z, Y and X in one pass over memory, and
// `long_filter` any other along its axis alone.

typedef struct { __global const float *at; int count; } Weights;

INLINE Weights weights_of(Memory memory, __global const Filter *stage, int axis, int channel) {
    int2 extent = IN_TABLE(int2, stage->rows[axis])[group_of(stage->groups, channel)];
    Weights weights = {IN_TABLE(float, (uint)extent.x), extent.y};
    return weights;
}
