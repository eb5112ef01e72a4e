// The median of a box around each voxel, reflecting at the ends. Both profiles rank keys, which are ints in the order of
// the floats, with NaN above infinity. Of two middle keys, the upper is the median.

#define LARGEST_WINDOW 729

// Applied to its own result, it gives the bits back.
INLINE intN ordered(intN bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

INLINE intN key_of(floatN value) { return value != value ? 0x7fffffff : ordered(REINTERPRET(value, int)); }

// Of more than half of the keys, neither the least nor the greatest is the median. So both go, and the next key comes.
INLINE intN median_by_dropping(intN *keys, int count) {
    if (count % 2 == 0) keys[count++] = 0x7fffffff;
    int first = 0;
    UNROLLED_ON_GPU for (int last = count / 2 + 1; last < count; first += 2, last++) {
        intN least = keys[first], most = keys[first + 1], lower = least < most ? least : most;
        most = least < most ? most : least;
        least = lower;
        UNROLLED_ON_GPU for (int k = first + 2; k <= last; k++) {
            intN key = keys[k], rest = key < least ? least : key;
            least = key < least ? key : least;
            keys[k] = rest < most ? rest : most;
            most = rest < most ? most : rest;
        }
    }
    return keys[first];
}
