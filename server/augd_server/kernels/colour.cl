// Operations that mix the red, green and blue of each pixel. A row starts with the value of white.

#define EACH_COLOUR _Pragma("unroll") for (int c = 0; c < 3; c++)

INLINE floatN lower(floatN a, floatN b) { return a < b ? a : b; }
INLINE floatN higher(floatN a, floatN b) { return a > b ? a : b; }

// Within black and white, or no further outside them than the value was.
INLINE floatN in_gamut(floatN result, floatN value, float white) {
    return lower(higher(result, lower(value, 0.0f)), higher(value, white));
}

// Blends with the pixel's luma. The row is white, hue and saturation.
INLINE void change_saturation(__global const float *row, floatN (*rgb)[VECTORS], int vectors) {
    float white = row[0], gain = row[2] - 1.0f;
    EACH_VECTOR {
        floatN grey = 0.299f * rgb[0][v] + 0.587f * rgb[1][v] + 0.114f * rgb[2][v];
        EACH_COLOUR rgb[c][v] = in_gamut(rgb[c][v] + gain * (rgb[c][v] - grey), rgb[c][v], white);
    }
}

// Turns the pixel about the hexagon of HSV.
INLINE void change_hue(float turns, floatN (*rgb)[VECTORS], int vectors) {
    EACH_VECTOR {
        floatN red = rgb[0][v], green = rgb[1][v], blue = rgb[2][v];
        floatN top = higher(higher(red, green), blue), bottom = lower(lower(red, green), blue), chroma = top - bottom;
        // In sixths of a turn, times the chroma, which spares a division.
        floatN hue = top == red ? green - blue : top == green ? 2.0f * chroma + (blue - red) : 4.0f * chroma + (red - green);
        EACH_COLOUR {
            // A colour is absent within a sixth of the opposite hue, and full from two sixths on.
            floatN away = fabs(fabs(hue + (6.0f * turns - 2.0f * c) * chroma) - 3.0f * chroma);
            rgb[c][v] = lower(higher(bottom - chroma + lower(away, 6.0f * chroma - away), bottom), top);
        }
    }
}

// An affine map of optical densities. The row is white, and then three rows of a matrix and its offset.
INLINE void change_stains(__global const float *row, floatN (*rgb)[VECTORS], int vectors) {
    float white = row[0], scale = 255.0f / 256.0f / white;
    floatN logs[3][VECTORS];
    for (int c = 0; c < 3; c++) EACH_VECTOR logs[c][v] = log2(higher(rgb[c][v], 0.0f) * scale + 1.0f / 256.0f);
    for (int c = 0; c < 3; c++) {
        __global const float *map = row + 1 + 4 * c;
        EACH_VECTOR {
            floatN light = exp2(map[0] * logs[0][v] + map[1] * logs[1][v] + map[2] * logs[2][v] - map[3] / M_LN2_F);
            rgb[c][v] = in_gamut((light - 1.0f / 256.0f) * (256.0f / 255.0f * white), higher(rgb[c][v], 0.0f), white);
        }
    }
}

INLINE void recolor(int mixture, __global const float *row, floatN (*rgb)[VECTORS], int vectors) {
    floatN sum = 0.0f, before[3][VECTORS];
    EACH_VECTOR sum += rgb[0][v] + rgb[1][v] + rgb[2][v];
    bool all_usable = every(is_finite(sum));
    if (!all_usable) EACH_VECTOR EACH_COLOUR before[c][v] = rgb[c][v];
    if (mixture == STAIN) change_stains(row, rgb, vectors);
    else {
        if (row[2] != 1.0f) change_saturation(row, rgb, vectors);
        if (row[1] != 0.0f) change_hue(row[1], rgb, vectors);
    }
    // A pixel with a value that is not finite is put back.
    if (!all_usable) EACH_VECTOR {
        intN usable = is_finite(before[0][v]) & is_finite(before[1][v]) & is_finite(before[2][v]);
        EACH_COLOUR rgb[c][v] = usable ? rgb[c][v] : before[c][v];
    }
}
