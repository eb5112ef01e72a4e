// Two percentiles of the finite voxels. Each lies between two ranks, and all four are found exactly, a digit of their
// sortable bits at a time. Only whole numbers are added, so the order of the work-items does not matter.

#define DIGIT 11
#define BINS (1 << DIGIT)
#define RANKS 4

// `prefix` is the digits that are known, and `rank` counts among the voxels that have them.
// Ranks with the same prefix use the bins of the first.
typedef struct { uint bins[RANKS * BINS], prefix[RANKS], rank[RANKS]; float between[2]; uint count, unused; } Search;

// The digits start at bits 21, 10 and 0. The last overlaps the one before by a bit.
INLINE uint digit_start(int round) { return round == 0 ? 21 : round == 1 ? 10 : 0; }
INLINE uint known_bits(int round) { return round == 0 ? 0 : ~0u << digit_start(round - 1); }

// A whole number's bits are moved to the top of its key, so that 8 bits take one round and 16 take two.
INLINE int spare_bits(int dtype) { return dtype <= INT8 ? 24 : 16; }

INLINE uintN sortable(floatN value, int dtype) {
    if (dtype <= INT16) return REINTERPRET(truncated(value) - least_of(dtype), uint) << spare_bits(dtype);
    return REINTERPRET(ordered(REINTERPRET(value, int)), uint) ^ 0x80000000u;
}

INLINE float value_of(uint key, int dtype) {
    if (dtype <= INT16) return (int)(key >> spare_bits(dtype)) + least_of(dtype);
    return as_float(key >> 31 ? key ^ 0x80000000u : ~key);
}

INLINE __global Search *search_of(Memory memory, Array searches, int group) {
    return (__global Search *)channel_start(memory, searches, group);
}

// A GPU has room for only 16 bits a bin, so its teams count fewer voxels than that holds.
#define BINS_IN_WORD (LANES == 1 ? 2 : 1)
#define OWN_WORDS (RANKS * BINS / BINS_IN_WORD)

INLINE void add_run(SHARED uint *own, uint bin, uint run) {
#if LANES == 1
    if (run) atomic_add(own + bin / 2, run << bin % 2 * 16);
#endif
}

// In a flat background each addition would wait for the one before, so equal bins are added together: a GPU's in turn, and
// a CPU's in one vector. In the first round all ranks are one, so a CPU's lanes take turns in the bins of the others.
INLINE void count_keys(__global const uchar *base, Array array, uint first, uint stop, int round, const uint *prefix,
                       SHARED uint *own) {
    uint shift = digit_start(round), known = known_bits(round), last = 0, run = 0;
    for (; first < stop; first += TEAM * LANES) {
        int count = lesser(stop - first, LANES);
        floatN value = load_values(base, array, first, count);
        uintN key = sortable(value, array.dtype), start = RANKS * BINS;
        for (int rank = RANKS - 1; rank >= 0; rank--) start = (key & known) == prefix[rank] ? (uintN)(rank * BINS) : start;
        if (LANES > 1 && round == 0) start = REINTERPRET(LANE_INDEX % RANKS * BINS, uint);
        intN counts = (start < (uint)(RANKS * BINS)) & (LANE_INDEX < count) & is_finite(value);
        if (!some(counts)) continue;
        uintN bin = start + (key >> shift & (uint)(BINS - 1));
#if LANES == 1
        if (bin != last) add_run(own, last, run);
        run = bin == last ? run + 1 : 1;
        last = bin;
#else
        UintLanes bins = {counts ? bin : REINTERPRET(LANE_INDEX + RANKS * BINS, uint)};
        if (round && every(bins.vector == bins.lane[0])) own[bins.lane[0]] += LANES;
        else for (int lane = 0; lane < LANES; lane++) own[bins.lane[lane]]++;
#endif
    }
    add_run(own, last, run);
}

// A team counts in bins of its own, and adds them to the search's once.
KERNEL(tally) {
    SHARED uint own[OWN_WORDS + LANES];
    Memory memory = MEMORY;
    Tally stage = *RECORD(Tally);
    uint number = TEAM_NUMBER / stage.parts, part = TEAM_NUMBER % stage.parts;
    // `number` counts only the channels of the groups that are searched.
    uint stride = stage.groups.stride, searched = stage.searches.channels * stride;
    uint channel = (number / searched * stage.groups.count + stage.first) * stride + number % searched;
    if (!IS_IN_TEAM || channel >= (uint)stage.source.channels) return;

    __global Search *search = search_of(memory, stage.searches, number % searched / stride);
    __global const uchar *base = channel_start(memory, stage.source, channel);
    uint voxels = stage.source.z * stage.source.y * stage.source.x, stop = min((part + 1) * stage.length, voxels);
    uint prefix[RANKS];
    for (int rank = 0; rank < RANKS; rank++) prefix[rank] = search->prefix[rank];
    SHARED_OUT(word, OWN_WORDS + LANES) own[word] = 0;
    BARRIER;

#if LANES == 1
    count_keys(base, stage.source, part * stage.length + MEMBER, stop, stage.round, prefix, own);
#else
    WITH_DTYPE(stage.source, {
        Array known = known_as(stage.source, dtype, itemsize);
        if (stage.round == 0) count_keys(base, known, part * stage.length, stop, 0, prefix, own);
        else count_keys(base, known, part * stage.length, stop, stage.round, prefix, own);
    })
    for (int bin = 0; stage.round == 0 && bin < BINS; bin++)
        UNROLLED for (int copy = 1; copy < RANKS; copy++) own[bin] += own[copy * BINS + bin];
#endif
    BARRIER;

    SHARED_OUT(run, (stage.round ? RANKS * BINS : BINS) / LANES) {
#if LANES > 1
        if (!some(REINTERPRET(RUN(own + run * LANES), int) != 0)) continue;
#endif
        for (int bin = run * LANES; bin < (run + 1) * LANES; bin++) {
            uint count = BINS_IN_WORD == 1 ? own[bin] : own[bin / 2] >> bin % 2 * 16 & 0xffff;
            if (count) atomic_add(search->bins + bin, count);
        }
    }
    BARRIER;
}

// Bins are summed in sections first, so that one member can find a rank in a few steps.
#define SECTION 64
#define SECTIONS (BINS / SECTION)

// A share has 62 bits after the point, and a position 31.
INLINE void choose_ranks(__global Search *search, SHARED const uint *sums, __global const ulong *shares) {
    uint count = 0;
    for (int section = 0; section < SECTIONS; section++) count += sums[section];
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

INLINE void find_digits(__global Search *search, SHARED const uint *sums, int round) {
    // From the last rank back, so that the prefixes before it are still those that were counted.
    for (int rank = RANKS - 1; rank >= 0; rank--) {
        int owner = 0;
        while (search->prefix[owner] != search->prefix[rank]) owner++;
        SHARED const uint *sections = sums + owner * SECTIONS;
        uint digit = 0, left = search->rank[rank];
        for (; digit < BINS - SECTION && *sections <= left; digit += SECTION) left -= *sections++;
        for (; digit % SECTION < SECTION - 1 && search->bins[owner * BINS + digit] <= left; digit++)
            left -= search->bins[owner * BINS + digit];
        search->prefix[rank] |= digit << digit_start(round);
        search->rank[rank] = left;
    }
}

INLINE Statistics found_percentiles(__global const Search *search, int dtype) {
    Statistics s = {search->count, INFINITY, -INFINITY, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
    if (search->count) {
        s.low = value_of(search->prefix[0], dtype);
        s.high = value_of(search->prefix[2], dtype);
        s.pivot = search->between[0] * (value_of(search->prefix[1], dtype) - s.low);
        s.excess = search->between[1] * (value_of(search->prefix[3], dtype) - s.high);
    }
    return s;
}

// A team takes a search. Round -1 starts it.
KERNEL(narrow) {
    SHARED uint sums[RANKS * SECTIONS];
    Memory memory = MEMORY;
    __global const Narrow *stage = RECORD(Narrow);
    if (!IS_IN_TEAM || TEAM_NUMBER >= (uint)stage->searches.channels) return;

    __global Search *search = search_of(memory, stage->searches, TEAM_NUMBER);
    int round = stage->round, used = round == 0 ? 1 : RANKS, cleared = stage->is_last ? 0 : used * BINS;
    SHARED_OUT(section, round < 0 ? 0 : used * SECTIONS) {
        uint sum = 0;
        for (int bin = 0; bin < SECTION; bin++) sum += search->bins[section * SECTION + bin];
        sums[section] = sum;
    }
    BARRIER;

    if (MEMBER == 0) {
        if (round == 0) choose_ranks(search, sums, stage->shares);
        if (round >= 0) find_digits(search, sums, round);
        else for (int rank = 0; rank < RANKS; rank++) search->prefix[rank] = 0;
        if (stage->is_last)
            *(__global Statistics *)channel_start(memory, stage->target, stage->first + TEAM_NUMBER) =
                found_percentiles(search, stage->dtype);
    }
    BARRIER;

    SHARED_OUT(bin, cleared) search->bins[bin] = 0;
    BARRIER;
}
