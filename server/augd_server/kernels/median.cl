// The median of a box around each voxel, reflecting at the ends. Both profiles rank keys, which are ints in the order of
// the floats, with NaN above infinity. Of two middle keys, the upper is the median.

#define LARGEST_WINDOW 729

// Applied to its own result, it gives the bits back.
INLINE intN ordered(intN bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

INLINE intN key_of(floatN value) { return value != value ? 0x7fffffff : ordered(REINTERPRET(value, int)); }
