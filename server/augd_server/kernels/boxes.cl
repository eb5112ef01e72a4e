// Units of work that are not tiles: a box, and one work-item's run along an axis.

typedef struct { int channel, z, y, x; } Corner;

#define EACH_SUM UNROLLED for (int r = 0; r < TILE_Y; r++)

// Boxes are numbered in C order.
INLINE bool find_box(uint number, Array array, int depth, int height, int width, Corner *corner) {
    uint across = (array.x + width - 1) / width, down = (array.y + height - 1) / height, deep = (array.z + depth - 1) / depth;
    uint row = number / across, plane = row / down;
    corner->channel = plane / deep;
    corner->z = plane % deep * depth;
    corner->y = row % down * height;
    corner->x = number % across * width;
    return plane / deep < (uint)array.channels;
}

// A run is TILE_Y voxels long.
INLINE bool find_run(uint unit, Array array, int axis, Corner *corner) {
    return find_box(unit, array, axis == 0 ? TILE_Y : 1, axis == 1 ? TILE_Y : 1, axis == 2 ? TILE_Y : 1, corner);
}

INLINE Corner moved_along(int axis, Corner corner, int by) {
    Corner moved = {corner.channel, corner.z + (axis == 0) * by, corner.y + (axis == 1) * by, corner.x + (axis == 2) * by};
    return moved;
}
