// Counter-based noise: a voxel's numbers depend on the key and its place in the frame, and on nothing else.

// The built-in CPU device has shorter forms for these ranges: above 0, and at most 1.
#ifndef HAS_FRACTION_MATH
#define log2_of_fraction log2
#define cos_of_turn(turn) cos(2.0f * M_PI_F * (turn))
#endif

typedef struct { floatN first, second; } Uniforms;

// Each round waits for the one before, so a processor is kept busy with several vectors at once.
#if LANES > 1 && defined(__AVX512F__)
#define STREAMS 4
#else
#define STREAMS (LANES == 1 ? 1 : 32 / LANES)
#endif
#define EACH_STREAM _Pragma("unroll") for (int s = 0; s < STREAMS; s++)

INLINE void one_round(uintN *a, uintN *b, uint turn) {
    EACH_STREAM {
        a[s] += b[s];
        b[s] = (b[s] << turn | b[s] >> (32u - turn)) ^ a[s];
    }
}

// The top 23 bits, and a half: the mantissa of a number from 1 to 2, less the float just below 1. That is exact.
INLINE floatN fraction_of(uintN bits) { return REINTERPRET(bits >> 9 | 0x3f800000u, float) - 0x1.fffffep-1f; }

// Threefry-2x32 with 20 rounds (Salmon et al., 2011), as two numbers strictly between 0 and 1, for STREAMS vectors of
// the counters (x, line).
INLINE void uniforms(uint2 key, const uintN *x, const uintN *line, Uniforms *u) {
    uint schedule[3] = {key.x, key.y, key.x ^ key.y ^ 0x1bd11bdau};
    uintN a[STREAMS], b[STREAMS];
    EACH_STREAM {
        a[s] = x[s] + schedule[0];
        b[s] = line[s] + schedule[1];
    }
#pragma unroll
    for (uint injection = 1; injection <= 5; injection++) {
        bool odd = injection % 2;
        one_round(a, b, odd ? 13 : 17);
        one_round(a, b, odd ? 15 : 29);
        one_round(a, b, odd ? 26 : 16);
        one_round(a, b, odd ? 6 : 24);
        EACH_STREAM {
            a[s] += schedule[injection % 3];
            b[s] += schedule[(injection + 1) % 3] + injection;
        }
    }
    EACH_STREAM {
        u[s].first = fraction_of(a[s]);
        u[s].second = fraction_of(b[s]);
    }
}

// Box and Muller's normal variate.
INLINE floatN squared_radius(floatN u) { return -2.0f * M_LN2_F * log2_of_fraction(u); }
INLINE floatN gaussian(Uniforms u) { return sqrt(squared_radius(u.first)) * cos_of_turn(u.second); }

#define EXACT_POISSON_BELOW 32.0f

// Small means are inverted exactly. Larger ones use a normal variate, corrected for skew and kurtosis.
INLINE floatN poisson(floatN mean, Uniforms u) {
    intN small = mean < EXACT_POISSON_BELOW;
    floatN count = 0.0f;
    if (some(small)) {
        floatN term = exp(-mean), rest = (small ? u.first : 0.0f) - term;
        for (int k = 1; k < 128 && some(rest > 0.0f); k++) {
            count += rest > 0.0f ? (floatN)1.0f : (floatN)0.0f;
            term *= mean * (1.0f / k);
            // Rounding can leave the terms' sum just short of one.
            rest = (term < 1e-9f) & (mean < (float)k) ? 0.0f : rest - term;
        }
    }
    if (every(small)) return count;
    floatN z = gaussian(u), root = sqrt(mean);
    floatN large = rint(mean + root * z + (z * z - 1.0f) * (1.0f / 6) - z * (z * z + 2.0f) / (72.0f * root));
    return small ? count : large;
}
