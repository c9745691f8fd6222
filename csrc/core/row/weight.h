/* A token's weight relative to the best kept one's: exact in float64, and rough in float32. */
#ifndef TD_CORE_ROW_WEIGHT_H
#define TD_CORE_ROW_WEIGHT_H

#include "core/plan/rules.h"
#include "core/row/team.h"

#define TD_SLACK (1 - 0x1p-20) /* the contract's s */

/* The relative error of a rough weight above 2^-70, and of a sum of rough weights that includes
 * the best. The exponent is rounded three times: under 9e-6 at 2^-70, and under 4e-6 on the
 * average that a sum of up to 2^31 terms takes. td_vec_exp2 adds under 3e-7, and float32 sums, of
 * at most 64 terms, under 4e-6. */
#define TD_ROUGH 0x1p-16

typedef struct td_scale {
    double inverse; /* of the temperature, or for probabilities of max */
    float max;
    /* Rough weights multiply by `coarse` and then `fine`, since float32 may not hold their product.
     * `shrink` keeps x - max finite where a huge temperature would bring it back into range. */
    float shrink, coarse, fine;
    bool logits;
} td_scale;

TD_INLINE td_scale td_scale_by(bool logits, float max, double inverse) {
    double factor = logits ? inverse * TD_LOG2_E : inverse;
    td_scale scale = {inverse, max, 1, 1, (float)factor, logits};
    if (factor > 0x1p60) {
        scale.coarse = 0x1p75f;
        scale.fine = (float)(factor * 0x1p-75);
    } else if (factor < 0x1p-60) {
        scale.shrink = 0.5f;
        scale.coarse = 0x1p-75f;
        scale.fine = (float)(factor * (logits ? 0x1p76 : 0x1p75));
    }
    return scale;
}

TD_INLINE td_scale td_make_scale(bool logits, float max, float temperature) {
    return td_scale_by(logits, max, 1 / (double)(logits ? temperature : max));
}

#define TD_UNDERFLOW 0x1p-1000 /* a weight that td_exp gives below this stands for 0 */

/* exp(a) for a <= 0, within 2^-46; about 1e-304 below -700. It has no branch, so it vectorises. */
TD_INLINE double td_exp(double a) {
    a = TD_MAX(a, -700.0);
    double shifted = a * TD_LOG2_E + 0x1.8p52, n = shifted - 0x1.8p52;
    double r = (a - n * 0x1.62e42fee00000p-1) - n * 0x1.a39ef35793c76p-33;
    /* Taylor's series to r^11, in three chains that run side by side. */
    double r2 = r * r, r4 = r2 * r2;
    double low = (1 + r) + r2 * (1.0 / 2 + r * (1.0 / 6));
    double middle = (1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720 + r * (1.0 / 5040));
    double high = (1.0 / 40320 + r * (1.0 / 362880)) + r2 * (1.0 / 3628800 + r * (1.0 / 39916800));
    double power = td_bits_double((td_double_bits(shifted) + 1023) << 52);
    return (low + r4 * (middle + r4 * high)) * power;
}

/* ln of a normal number, within 2^-50 and likewise: the series of 2 atanh((m - 1) / (m + 1)) for
 * its mantissa m, taken between the roots of 1/2 and 2. */
TD_INLINE double td_log(double x) {
    const uint64_t root_half = UINT64_C(0x3fe6a09e667f3bcd);
    const uint64_t bits = td_double_bits(x) + (UINT64_C(0x3ff0000000000000) - root_half);
    const double mantissa = td_bits_double((bits & UINT64_C(0x000fffffffffffff)) + root_half);
    const double n = td_bits_double(td_double_bits(0x1p52) | bits >> 52) - (0x1p52 + 1023);
    const double s = (mantissa - 1) / (mantissa + 1), s2 = s * s;
    double series = 1.0 / 19;
    TD_UNROLL
    for (int odd = 17; odd > 0; odd -= 2)
        series = series * s2 + 1.0 / odd;
    return n * TD_LN_2 + 2 * s * series;
}

TD_INLINE double td_exponent(td_scale scale, float x) {
    return ((double)x - scale.max) * scale.inverse;
}

TD_INLINE double td_weight(td_scale scale, float x) {
    return scale.logits ? td_exp(td_exponent(scale, x)) : x * scale.inverse;
}

TD_INLINE double td_log_weight(td_scale scale, float x) {
    return scale.logits ? td_exponent(scale, x) : td_log(x * scale.inverse);
}

/* The lowest rank of the lowest value that lies `offset` or more above `origin`. */
TD_INLINE td_rank td_floor_at(double origin, double offset) {
    float nearest = td_saturate(origin + offset);
    /* The difference decides, since origin + offset may have lost the offset's digits. */
    return td_rank_floor(nearest) + (nearest - origin >= offset ? 0 : TD_ONE_VALUE);
}

/* The lowest rank of the lowest value whose weight reaches `weight`. */
TD_INLINE td_rank td_weight_floor(td_scale scale, double weight) {
    return td_floor_at(scale.logits ? scale.max : 0,
                       scale.logits ? log(weight) / scale.inverse : weight * scale.max);
}

TD_INLINE td_rank td_log_weight_floor(td_scale scale, double log_weight) {
    return td_floor_at(scale.logits ? scale.max : 0,
                       scale.logits ? log_weight / scale.inverse : exp(log_weight) * scale.max);
}

/* About td_weight_floor, for a guess: a whole value that the best token reaches. */
TD_INLINE td_rank td_rough_weight_floor(td_scale scale, float weight) {
    const float octaves = td_vec_fold_max(td_vec_log2(td_vec_splat(TD_MAX(weight, FLT_MIN))));
    const float value = scale.logits
                            ? scale.max + octaves / (scale.coarse * scale.fine * scale.shrink)
                            : weight * scale.max;
    return td_rank_floor(value < scale.max ? value : scale.max);
}

/* log2 of a logit's rough weight. */
TD_INLINE td_vec td_rough_exponents(td_scale scale, td_vec x) {
    td_vec gap = td_vec_fma(x, td_vec_splat(scale.shrink), td_vec_splat(-scale.max * scale.shrink));
    return gap * scale.coarse * scale.fine;
}

/* Values above scale.max give garbage. */
TD_INLINE td_vec td_rough_weights(td_scale scale, td_vec x) {
    if (scale.logits)
        return td_vec_exp2(td_rough_exponents(scale, x));
    return x * scale.coarse * scale.fine;
}

TD_INLINE float td_rough_weight(td_scale scale, float x) {
    return td_vec_fold_max(td_rough_weights(scale, td_vec_splat(x)));
}

/* For the filters, and for the draw, where the best kept value is `max`. */
TD_INLINE td_scale td_filter_scale(const td_row *row, float max) {
    return td_scale_by(row->logits, max, row->logits ? row->inverse_temperature : 1 / (double)max);
}

TD_INLINE td_scale td_draw_scale(const td_row *row, float max) {
    return TD_ON(row, TEMPERATURE_LAST)
               ? td_make_scale(row->logits, max, td_temperature(&row->settings))
               : td_filter_scale(row, max);
}

#endif
