// Two percentiles of the finite voxels. Each lies between two ranks, and all four are found exactly, a digit of their
// sortable bits at a time. Only whole numbers are added, so the order of the work-items does not matter.

#define DIGIT 11
#define BINS (1 << DIGIT)
#define RANKS 4

// `prefix` is the digits that are known, and `rank` counts among the voxels that have them.
// Ranks with the same prefix use the bins of the first.
typedef struct { uint bins[RANKS][BINS], prefix[RANKS], rank[RANKS]; float between[2]; uint count, unused; } Search;

// The digits start at bits 21, 10 and 0. The last overlaps the one before by a bit.
INLINE uint digit_start(int round) { return round == 0 ? 21 : round == 1 ? 10 : 0; }
INLINE uint known_bits(int round) { return round == 0 ? 0 : ~0u << digit_start(round - 1); }

INLINE __global Search *search_of(Memory memory, Array searches, int group) {
    return (__global Search *)channel_start(memory, searches, group);
}

// A CPU counts in bins of its own, and adds them up once. A GPU's work-item adds each run of equal bins.
KERNEL(tally) {
    Memory memory = MEMORY;
    Tally stage = *RECORD(Tally);
    uint channel = UNIT / stage.parts, part = UNIT % stage.parts;
    if (channel >= (uint)stage.source.channels) return;

    __global Search *search = search_of(memory, stage.searches, group_of(stage.groups, channel));
    __global uint *totals = (__global uint *)search;
    __global const uchar *base = channel_start(memory, stage.source, channel);
    uint voxels = stage.source.z * stage.source.y * stage.source.x, block = part / GROUP * (GROUP * stage.length);
    uint stop = min(block + GROUP * stage.length, voxels), shift = digit_start(stage.round), known = known_bits(stage.round);
    uint prefix[RANKS];
    for (int rank = 0; rank < RANKS; rank++) prefix[rank] = search->prefix[rank];
#if LANES == 1
    uint last = 0, run = 0;
#else
    uint own[RANKS * BINS + LANES];
    for (int bin = 0; bin < RANKS * BINS + LANES; bin++) own[bin] = 0;
#endif
    for (uint first = block + part % GROUP * LANES; first < stop; first += GROUP * LANES) {
        int count = lesser(stop - first, LANES);
        floatN value = load_values(base, stage.source, first, count);
        uintN key = REINTERPRET(ordered(REINTERPRET(value, int)), uint) ^ 0x80000000u, start = RANKS * BINS;
        for (int rank = RANKS - 1; rank >= 0; rank--) start = (key & known) == prefix[rank] ? (uintN)(rank * BINS) : start;
        intN counts = (start < (uint)(RANKS * BINS)) & (LANE_INDEX < count) & is_finite(value);
        if (!some(counts)) continue;
        uintN bin = start + (key >> shift & (uint)(BINS - 1));
#if LANES == 1
        if (bin != last && run) atomic_add(totals + last, run);
        run = bin == last ? run + 1 : 1;
        last = bin;
#else
        UintLanes bins = {counts ? bin : REINTERPRET(LANE_INDEX + RANKS * BINS, uint)};
        // In a flat background, each addition would wait for the one before.
        if (every(bins.vector == bins.lane[0])) own[bins.lane[0]] += LANES;
        else for (int lane = 0; lane < LANES; lane++) own[bins.lane[lane]]++;
#endif
    }
#if LANES == 1
    if (run) atomic_add(totals + last, run);
#else
    for (int bin = 0; bin < RANKS * BINS; bin++) if (own[bin]) atomic_add(totals + bin, own[bin]);
#endif
}

// A share has 62 bits after the point, and a position 31.
INLINE void choose_ranks(__global Search *search, __global const ulong *shares) {
    uint count = 0;
    for (int bin = 0; bin < BINS; bin++) count += search->bins[0][bin];
    search->count = count;
    ulong last = count ? count - 1 : 0;
    for (int end = 0; end < 2; end++) {
        ulong position = last * (shares[end] >> 31) + ((last * (shares[end] & 0x7fffffff) + 0x40000000) >> 31);
        uint rest = position & 0x7fffffff;
        search->rank[2 * end] = position >> 31;
        search->rank[2 * end + 1] = (position >> 31) + (rest != 0);
        search->between[end] = rest * 0x1p-31f;
    }
}

INLINE void find_digits(__global Search *search, int round) {
    // From the last rank back, so that the prefixes before it are still those that were counted.
    for (int rank = RANKS - 1; rank >= 0; rank--) {
        int owner = 0;
        while (search->prefix[owner] != search->prefix[rank]) owner++;
        uint digit = 0, left = search->rank[rank];
        for (; digit < BINS - 1 && search->bins[owner][digit] <= left; digit++) left -= search->bins[owner][digit];
        search->prefix[rank] |= digit << digit_start(round);
        search->rank[rank] = left;
    }
}

INLINE float found_value(__global const Search *search, int rank) {
    uint key = search->prefix[rank];
    return as_float(key >> 31 ? key ^ 0x80000000u : ~key);
}

// Round -1 starts the searches, and round 2 ends them.
KERNEL(narrow) {
    Memory memory = MEMORY;
    __global const Narrow *stage = RECORD(Narrow);
    if (UNIT >= (uint)stage->searches.channels) return;

    __global Search *search = search_of(memory, stage->searches, UNIT);
    if (stage->round == 0) choose_ranks(search, stage->shares);
    if (stage->round >= 0) find_digits(search, stage->round);
    else for (int rank = 0; rank < RANKS; rank++) search->prefix[rank] = 0;
    if (stage->round < 2) {
        for (int bin = 0; bin < RANKS * BINS; bin++) ((__global uint *)search)[bin] = 0;
        return;
    }
    Statistics s = {search->count, INFINITY, -INFINITY, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
    if (search->count) {
        s.low = found_value(search, 0);
        s.high = found_value(search, 2);
        s.pivot = search->between[0] * (found_value(search, 1) - s.low);
        s.excess = search->between[1] * (found_value(search, 3) - s.high);
    }
    *(__global Statistics *)channel_start(memory, stage->target, UNIT) = s;
}
