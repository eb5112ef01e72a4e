// Stages that mix the red, green and blue of each pixel. A row starts with the value of white.

#define EACH_COLOUR _Pragma("unroll") for (int c = 0; c < 3; c++)

INLINE floatN lower(floatN a, floatN b) { return a < b ? a : b; }
INLINE floatN higher(floatN a, floatN b) { return a > b ? a : b; }

// Within black and white, or no further outside them than the value was.
INLINE floatN in_gamut(floatN result, floatN value, float white) {
    return lower(higher(result, lower(value, 0.0f)), higher(value, white));
}

// Blends with the pixel's luma, and then turns it about the hexagon of HSV. The row is white, hue and saturation.
INLINE void change_hue(__global const float *row, floatN *rgb) {
    floatN grey = 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2];
    EACH_COLOUR rgb[c] = in_gamut(rgb[c] + (row[2] - 1.0f) * (rgb[c] - grey), rgb[c], row[0]);
    if (row[1] == 0.0f) return;
    floatN top = higher(higher(rgb[0], rgb[1]), rgb[2]), chroma = top - lower(lower(rgb[0], rgb[1]), rgb[2]);
    // In sixths of a turn, times the chroma, which spares a division.
    floatN hue = top == rgb[0] ? rgb[1] - rgb[2] : top == rgb[1] ? 2.0f * chroma + rgb[2] - rgb[0] : 4.0f * chroma + rgb[0] - rgb[1];
    hue += 6.0f * row[1] * chroma;
    EACH_COLOUR {
        // The way round to this colour's own hue. It is at full strength within one sixth, and gone after two.
        floatN away = fabs(hue - 2.0f * c * chroma);
        away = lower(away, fabs(away - 6.0f * chroma));
        rgb[c] = top - lower(higher(away - chroma, 0.0f), chroma);
    }
}

// An affine map of optical densities. The row is white, and then three rows of a matrix and its offset.
INLINE void change_stains(__global const float *row, floatN *rgb) {
    float white = row[0], scale = 255.0f / 256.0f / white;
    floatN logs[3];
    EACH_COLOUR logs[c] = log2(higher(rgb[c], 0.0f) * scale + 1.0f / 256.0f);
    EACH_COLOUR {
        __global const float *map = row + 1 + 4 * c;
        floatN light = exp2(map[0] * logs[0] + map[1] * logs[1] + map[2] * logs[2] - map[3] * 1.44269504f);
        rgb[c] = in_gamut((light - 1.0f / 256.0f) * (256.0f / 255.0f * white), higher(rgb[c], 0.0f), white);
    }
}

KERNEL(recolor) {
    Memory memory = MEMORY;
    Recolor stage = *RECORD(Recolor);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels / 3, &tile)) return;

    int2 extent = IN_TABLE(int2, stage.rows)[group_of(stage.groups, 3 * tile.channel)];
    __global const float *row = IN_TABLE(float, (uint)extent.x);
    __global const uchar *sources[3];
    __global uchar *targets[3];
    EACH_COLOUR {
        sources[c] = channel_start(memory, stage.source, 3 * tile.channel + c);
        targets[c] = channel_start(memory, stage.target, 3 * tile.channel + c);
    }
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x; x < tile.x_stop; x += LANES) {
            int first = index_of(stage.target, tile.z, y, x), count = tile.x_stop - x;
            floatN before[3], rgb[3];
            EACH_COLOUR before[c] = rgb[c] = load_values(sources[c], stage.source, first, count);
            if (extent.y >= 0 && stage.of_stains) change_stains(row, rgb);
            else if (extent.y >= 0) change_hue(row, rgb);
            intN usable = is_finite(before[0]) & is_finite(before[1]) & is_finite(before[2]);
            EACH_COLOUR store_values(targets[c], stage.target, first, count, usable ? rgb[c] : before[c]);
        }
}
