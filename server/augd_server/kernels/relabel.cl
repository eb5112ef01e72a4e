// The replacement of ids.

#define FEW_PAIRS 16  // which a CPU tries one by one, on whole vectors

// The last whose old id is at most this one, or else the first.
INLINE uint4 pair_for(__global const uint4 *pairs, int stop, uint low, uint high) {
    int number = 0;
    while (stop - number > 1) {
        int middle = (number + stop) / 2;
        if (pairs[middle].s1 < high || (pairs[middle].s1 == high && pairs[middle].s0 <= low)) number = middle;
        else stop = middle;
    }
    return pairs[number];
}

INLINE void replace_id(Bits id, uint4 pair, Bits *result) {
    intN matches = (id.low == pair.s0) & (id.high == pair.s1);
    result->low = matches ? (uintN)pair.s2 : result->low;
    result->high = matches ? (uintN)pair.s3 : result->high;
}

KERNEL(relabel) {
    Memory memory = MEMORY;
    Relabel stage = *RECORD(Relabel);
    Tile tile;
    if (!find_tile(UNIT, stage.target, stage.target.channels, &tile)) return;

    __global const uchar *source = channel_start(memory, stage.source, tile.channel);
    __global const uint4 *pairs = IN_TABLE(uint4, stage.table);
    Plane target = plane_of(memory, stage.target, tile.channel, tile.z);
    for (int y = tile.y; y < tile.y_stop; y++)
        for (int x = tile.x; x < tile.x_stop; x += LANES) {
            int first = index_of(stage.source, tile.z, y, x), count = tile.x_stop - x;
            Bits result = load_bits(source, stage.source.itemsize, first, count), id = as_id(result, stage.source);
            if (stage.listed) {
                intN is_listed = (id.high == 0u) & (id.low < stage.listed);
                uintN found = GATHER(uint, (__global const uchar *)pairs, is_listed ? REINTERPRET(id.low, int) : 0);
                result.low = is_listed ? found : result.low;
            } else if (LANES > 1 && stage.pairs <= FEW_PAIRS) for (int n = 0; n < stage.pairs; n++) replace_id(id, pairs[n], &result);
            else {
                UintLanes low = {id.low}, high = {id.high};
                for (int lane = 0; lane < LANES && stage.pairs; lane++)
                    if (!lane || low.lane[lane] != low.lane[lane - 1] || high.lane[lane] != high.lane[lane - 1])
                        replace_id(id, pair_for(pairs, stage.pairs, low.lane[lane], high.lane[lane]), &result);
            }
            store_in_plane(target, y, x, result);
        }
}
