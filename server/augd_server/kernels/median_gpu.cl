// The GPU median. A team takes a span of one row, and reads each voxel under its windows once.
//
// The keys lie column after column, so each window is one stretch of them. Every 32 keys are then transposed into a word
// for each bit, and a median is found from its top bit down by counting bits, 32 keys at a time.

#define BLOCKS (MEDIAN_KEYS / 32)
#define BLOCK 33  // words: the spare one keeps neighbouring members on different banks
#define MOST_BLOCKS 24  // that one window can touch
#define FEW 27  // keys, which it is quicker to compare

INLINE uint padded(uint number) { return number + number / 32; }

// Afterwards word n has bit n of each key.
INLINE void transpose(SHARED uint *block) {
    uint words[32];
    UNROLLED for (int n = 0; n < 32; n++) words[n] = block[n];
    UNROLLED for (int round = 4; round >= 0; round--) {
        uint step = 1u << round, mask = 0xffffffffu / ((1u << step) + 1);
        UNROLLED for (int n = 0; n < 32; n++) {
            if (n & step) continue;
            uint differing = (words[n] >> step ^ words[n | step]) & mask;
            words[n] ^= differing << step;
            words[n | step] ^= differing;
        }
    }
    UNROLLED for (int n = 0; n < 32; n++) block[n] = words[n];
}

INLINE uint bits_below(int end) { return end <= 0 ? 0 : end >= 32 ? 0xffffffffu : (1u << end) - 1; }

// Of `count` keys from `start` on. `blocks` is a constant, so that `candidates` stays in registers.
INLINE uint middle_key(SHARED const uint *bits, int start, int count, int blocks) {
    int first = lesser(start / 32, BLOCKS - blocks), rank = count / 2;
    uint candidates[MOST_BLOCKS], ones[MOST_BLOCKS], found = 0;
    start -= 32 * first;
    bits += BLOCK * first;
    UNROLLED for (int n = 0; n < blocks; n++) candidates[n] = bits_below(start + count - 32 * n) & ~bits_below(start - 32 * n);
#pragma unroll 1
    for (int bit = 31; bit >= 0; bit--) {
        int zeros = count;
        UNROLLED for (int n = 0; n < blocks; n++) {
            ones[n] = candidates[n] & bits[BLOCK * n + bit];
            zeros -= popcount(ones[n]);
        }
        bool is_set = rank >= zeros;
        UNROLLED for (int n = 0; n < blocks; n++) candidates[n] = is_set ? ones[n] : candidates[n] ^ ones[n];
        rank -= is_set ? zeros : 0;
        count = is_set ? count - zeros : zeros;
        found = 2 * found + is_set;
    }
    return found;
}

INLINE uint middle_key_of_any(SHARED const uint *bits, int start, int count) {
    int blocks = (count + 62) / 32;
    if (blocks <= 3) return middle_key(bits, start, count, 3);
    if (blocks <= 5) return middle_key(bits, start, count, 5);
    if (blocks <= 12) return middle_key(bits, start, count, 12);
    return middle_key(bits, start, count, MOST_BLOCKS);
}

// `most` is a constant, and odd. Keys from both extremes make up the number.
INLINE int middle_of_few(SHARED const uint *keys, uint start, int count, int most) {
    int window[FEW];
    UNROLLED for (int k = 0; k < most; k++)
        window[k] = k < count ? keys[padded(start + k)] ^ 0x80000000u : k % 2 ? 0x80000000u : 0x7fffffff;
    return median_by_dropping(window, most, 4);
}

KERNEL(median) {
    SHARED uint keys[BLOCKS * BLOCK];
    SHARED int rows[LARGEST_WINDOW];
    Memory memory = MEMORY;
    Median stage = *RECORD(Median);
    Array array = stage.source;
    Corner corner;
    if (!IS_IN_TEAM || !find_box(TEAM_NUMBER, array, 1, 1, stage.span, &corner)) return;

    __global const int *size = IN_TABLE(int, stage.sizes) + 3 * group_of(stage.groups, corner.channel);
    int top = corner.z - size[0] / 2, back = corner.y - size[1] / 2, left = corner.x - size[2] / 2;
    int height = size[1], width = size[2], depth = size[0] * height, count = depth * width;
    int span = lesser(stage.span, array.x - corner.x), columns = span + width - 1;
    SHARED_OUT(n, depth) rows[n] = index_of(array, reflected(top + n / height, array.z), reflected(back + n % height, array.y), 0);
    BARRIER;

    __global const uchar *source = channel_start(memory, array, corner.channel);
    float per_row = 1.0f / columns;
    SHARED_OUT(n, columns * depth) {
        int row = quotient(n, per_row), column = n - row * columns;
        keys[padded(column * depth + row)] = key_of(gather_values(source, array, rows[row] + reflected(left + column, array.x))) ^ 0x80000000u;
    }
    BARRIER;

    SHARED_OUT(n, count <= FEW ? 0 : (columns * depth + 31) / 32) transpose(keys + BLOCK * n);
    BARRIER;

    __global uchar *target = channel_start(memory, stage.target, corner.channel);
    SHARED_OUT(n, span) {
        int middle = count <= 9     ? middle_of_few(keys, n * depth, count, 9)
                     : count <= FEW ? middle_of_few(keys, n * depth, count, FEW)
                                    : middle_key_of_any(keys, n * depth, count) ^ 0x80000000u;
        store_values(target, stage.target, index_of(stage.target, corner.z, corner.y, corner.x + n), 1, as_float(ordered(middle)));
    }
    BARRIER;
}
