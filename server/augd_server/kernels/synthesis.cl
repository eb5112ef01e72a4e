// The operations of domain randomisation.

// A bijection in which each bit of the result depends on all the others.
INLINE uintN scrambled(uintN bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return bits ^ bits >> 16;
}

// A range is its low end, median and high end, and whether those are logarithms.
INLINE floatN within_range(__global const float *range, uintN bits) {
    floatN t = 2.0f * fraction_of(bits) - 1.0f;
    floatN value = range[1] + t * (t < 0.0f ? (floatN)(range[1] - range[0]) : (floatN)(range[2] - range[1]));
    return range[3] != 0.0f ? exp(value) : value;
}

// An id's mean and deviation come from its bits and the seed, so no table of the ids that are present is needed.
OPERATION(synthesize, row(frame_channels, seed, mean[4], deviation[4]), reads(array)) {
    int channels = first_lane(truncated(clamp_value(row[0], 1.0f, 65536.0f)));
    Under under = row_under(memory, operation, place, place.channel / channels);
    uintN seed = scrambled(REINTERPRET((floatN)row[1], uint) ^ operation->key[0]);
    Uniforms u[VECTORS];
    uniforms_in_row(operation, frame, place, vectors, u);
    EACH_VECTOR u[v].first = squared_radius(u[v].first);
    EACH_VECTOR values[v] = sqrt(u[v].first) * cos_of_turn(u[v].second);
    EACH_VECTOR {
        Bits id = as_id(bits_under(under, v), under.array);
        uintN first = scrambled(scrambled(id.low ^ seed) + id.high + operation->key[1]);
        values[v] = within_range(row + 2, first) + within_range(row + 6, scrambled(first + seed)) * values[v];
    }
}

INLINE float root_mean_square(Statistics s) {
    float mean = s.pivot + s.excess, largest = fabs(mean) > s.deviation ? fabs(mean) : s.deviation;
    float scale = reciprocal_or_zero(largest), a = mean * scale, b = s.deviation * scale;
    return largest * sqrt(a * a + b * b);
}

OPERATION(match_norm, row(), reads(statistics, statistics)) {
    float factor = root_mean_square(STATISTICS(1)) * reciprocal_or_zero(root_mean_square(STATISTICS(0)));
    EACH_VECTOR values[v] *= factor;
}
