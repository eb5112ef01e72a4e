// Operations that imitate another scanner or reconstruction. operations.cl says what their headings mean.

// `values` are the blurred ones.
OPERATION(sharpen, row(amount), reads(array)) {
    Under under = row_under(memory, operation, place, place.channel);
    EACH_VECTOR {
        floatN sharp = decode(bits_under(under, v).low, under.array.dtype);
        values[v] = row[0] == 0.0f ? sharp : keep_bad(sharp, sharp + row[0] * (sharp - values[v]));
    }
}

OPERATION(curve, row(first, second, more[]), reads(statistics)) {
    Statistics s = STATISTICS(0);
    float range = s.high - s.low, spans = row_length - 1, scale = spans * reciprocal_or_zero(range);
    EACH_VECTOR {
        floatN position = clamp_value((values[v] - s.low) * scale, 0.0f, spans);
        intN span = clamp_index(truncated(position), row_length - 2);
        floatN left = REINTERPRET(GATHER(uint, row, span), float), right = REINTERPRET(GATHER(uint, row + 1, span), float);
        values[v] = keep_bad(values[v], s.low + range * lerp(left, right, position - to_float(span)));
    }
}

// A Gaussian that is 1 at the frame's voxel `peak`, less its least value `floor`, and scaled to 0..1 again.
// The exponent is taken about that voxel, since the true centre may be very many sigmas away.
INLINE void bump_in_row(__global const float *bump, Place place, int vectors, floatN *weights) {
    __global const float *peak = bump, *lean = bump + 3, *rate = bump + 6;
    float z = place.z - peak[0], least = bump[9], scale = 1.0f / (1.0f - least), deep = rate[0] * z * (z + lean[0]);
    EACH_VECTOR {
        Position p = voxels_at(place, v);
        floatN y = p.y - peak[1], x = p.x - peak[2], across = deep + rate[1] * y * (y + lean[1]);
        // Subnormal numbers are slow.
        floatN exponent = clamp_value(across + rate[2] * x * (x + lean[2]), 0.0f, 40.0f);
        weights[v] = clamp_value(((exponent < 40.0f ? exp(-exponent) : 0.0f) - least) * scale, 0.0f, 1.0f);
    }
}

OPERATION(gradient, row(amount, peak[3], lean[3], rate[3], floor), reads()) {
    floatN weights[VECTORS];
    bump_in_row(row + 1, place, vectors, weights);
    EACH_VECTOR values[v] += row[0] * weights[v];
}

OPERATION(local_gamma, row(exponent, peak[3], lean[3], rate[3], floor), reads(statistics)) {
    Statistics s = STATISTICS(0);
    float range = s.high - s.low, scale = reciprocal_or_zero(range);
    floatN weights[VECTORS], powers[VECTORS];
    bump_in_row(row + 1, place, vectors, weights);
    EACH_VECTOR {
        floatN unit = clamp_value((values[v] - s.low) * scale, 0.0f, 1.0f);
        powers[v] = unit > 0.0f ? row[0] * log2_of_fraction(unit) : -INFINITY;
    }
    EACH_VECTOR values[v] = keep_bad(values[v], lerp(values[v], s.low + range * exp2(powers[v]), weights[v]));
}

// The noise is a complex number, with a radius and an angle. The angle is halved so that nothing cancels.
INLINE floatN rician(floatN value, float sigma, Uniforms u, bool folds) {
    floatN radius = sigma * sqrt(-2.0f * M_LN2_F * log2_of_fraction(u.first));
    floatN along = cos_of_turn(0.5f * u.second), size = fabs(value);
    floatN magnitude = sqrt((size - radius) * (size - radius) + 4.0f * size * radius * along * along);
    magnitude = size < 1e18f ? magnitude : size;
    if (!folds) magnitude = value < 0.0f ? value + radius * (2.0f * along * along - 1.0f) : magnitude;
    return keep_bad(value, magnitude);
}

OPERATION(rician, row(sigma), reads()) {
    Uniforms u[VECTORS];
    uniforms_in_row(operation, frame, place, vectors, u);
    EACH_VECTOR values[v] = rician(values[v], row[0], u[v], true);
}

OPERATION(rician_from_zero, row(sigma), reads()) {
    Uniforms u[VECTORS];
    uniforms_in_row(operation, frame, place, vectors, u);
    EACH_VECTOR values[v] = rician(values[v], row[0], u[v], false);
}

OPERATION(magnitude, row(), reads()) { EACH_VECTOR values[v] = fabs(values[v]); }

// Turns from one voxel to the next, in 32-bit fixed point. A row's floats hold 16 bits each.
INLINE uint phase_step(__global const float *halves) {
    return (uint)fmin(fmax(halves[0], 0.0f), 65535.0f) << 16 | (uint)fmin(fmax(halves[1], 0.0f), 65535.0f);
}

OPERATION(waves, row(amplitude, steps[][6]), reads(statistics)) {
    Statistics s = STATISTICS(0);
    float amplitude = row[0] * (s.pivot + s.excess);
    for (__global const float *wave = row + 1; wave < row + row_length; wave += 6) {
        uint start = (uint)place.z * phase_step(wave), down = phase_step(wave + 2), across = phase_step(wave + 4);
        EACH_VECTOR {
            Position p = voxels_at(place, v);
            uintN phase = start + REINTERPRET(truncated(p.y), uint) * down + REINTERPRET(truncated(p.x), uint) * across;
            values[v] += amplitude * cos(to_float(REINTERPRET(phase, int)) * (M_PI_F * 0x1p-31f));
        }
    }
}
