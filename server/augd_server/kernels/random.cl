// Counter-based noise: a voxel's numbers depend on the key and its place in the frame, and on nothing else.

typedef struct { floatN first, second; } Uniforms;

INLINE void mix_four(uintN *a, uintN *b, uint4 turns) {
#define MIX(turn) *a += *b; *b = (*b << turn | *b >> (32u - turn)) ^ *a
    MIX(turns.s0); MIX(turns.s1); MIX(turns.s2); MIX(turns.s3);
}

// Threefry-2x32 with 20 rounds (Salmon et al., 2011), as two numbers strictly between 0 and 1.
INLINE Uniforms uniforms(uint2 key, uintN a, uintN b) {
    uint schedule[3] = {key.x, key.y, key.x ^ key.y ^ 0x1bd11bdau};
    a += schedule[0];
    b += schedule[1];
#pragma unroll
    for (uint injection = 1; injection <= 5; injection++) {
        mix_four(&a, &b, injection % 2 ? (uint4)(13, 15, 26, 6) : (uint4)(17, 29, 16, 24));
        a += schedule[injection % 3];
        b += schedule[(injection + 1) % 3] + injection;
    }
    Uniforms pair = {(to_float(REINTERPRET(a >> 9, int)) + 0.5f) * 0x1p-23f,
                     (to_float(REINTERPRET(b >> 9, int)) + 0.5f) * 0x1p-23f};
    return pair;
}

INLINE floatN gaussian(Uniforms u) { return sqrt(-2.0f * log(u.first)) * cos(2.0f * M_PI_F * u.second); }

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
