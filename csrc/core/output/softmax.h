/* A row's distribution as scoring knows it, and its derivative. A thread calls these on its own.
 *
 * Let G be the sum of the upstream gradients of a row's logprobs, and h that of its entropy H. A
 * token with chance p, whose own logprobs pull with g, then has the gradient
 * (g - p G - h p (ln p + H)) / temperature. */
#ifndef TD_CORE_OUTPUT_SOFTMAX_H
#define TD_CORE_OUTPUT_SOFTMAX_H

#include "core/row/team.h"
#include "core/row/weight.h"

#define TD_LEAST_OCTAVE (-100.0f) /* a smaller chance counts as 0, so that none is subnormal */

/* As in td_extras.memo. `max` is NaN for a row that has no distribution. */
typedef struct td_softmax {
    float max, log_total, entropy;
} td_softmax;

TD_INLINE td_softmax td_make_softmax(float max, td_totals totals) {
    const float log_total = log1pf((float)(totals.mass - 1));
    const td_softmax softmax = {max, log_total,
                                log_total - (float)totals.moment / (float)totals.mass};
    return softmax;
}

/* The results of scoring that are one for each row. */
TD_INLINE void td_put_softmax(const td_plan *plan, const uint32_t *index, td_softmax softmax,
                              int64_t support) {
    if (plan->support.length)
        td_store_item(&plan->support, index, 0, support);
    if (plan->entropy.length)
        td_store_item(&plan->entropy, index, 0, td_float_bits(softmax.entropy));
    if (!plan->memo.length)
        return;
    td_store_item(&plan->memo, index, 0, td_float_bits(softmax.max));
    td_store_item(&plan->memo, index, 1, td_float_bits(softmax.log_total));
    td_store_item(&plan->memo, index, 2, td_float_bits(softmax.entropy));
}

/* 0 where the array is absent. */
TD_INLINE float td_real_at(const td_array *array, const uint32_t *index, uint32_t i) {
    return array->length ? td_load_float(td_array_item(array, index, i), array->type) : 0;
}

TD_INLINE td_softmax td_read_memo(const td_plan *plan, const uint32_t *index) {
    const td_softmax softmax = {td_real_at(&plan->memo, index, 0),
                                td_real_at(&plan->memo, index, 1),
                                td_real_at(&plan->memo, index, 2)};
    return softmax;
}

typedef struct td_slopes {
    td_scale scale;
    td_softmax softmax;
    float pull, entropy_pull; /* G and h */
    float inverse;            /* of the temperature, but finite */
} td_slopes;

TD_INLINE td_slopes td_make_slopes(td_scale scale, td_softmax softmax, float pull,
                                   float entropy_pull) {
    const td_slopes slopes = {scale, softmax, pull, entropy_pull, td_saturate(scale.inverse)};
    return slopes;
}

/* The gradient of tokens that were not scored; 0 for a blank. */
TD_INLINE td_vec td_slopes_at(const td_slopes *slopes, td_vec x) {
    const td_vec least = td_vec_splat(TD_LEAST_OCTAVE);
    const float level = -(slopes->pull + slopes->entropy_pull * slopes->softmax.entropy);
    const td_vec exact =
        td_rough_exponents(slopes->scale, x) - slopes->softmax.log_total * (float)TD_LOG2_E;
    const td_vec octaves = td_vec_max(exact, least);
    const td_vec factor = td_vec_fma(octaves, td_vec_splat(slopes->entropy_pull * (float)-TD_LN_2),
                                     td_vec_splat(level));
    return td_vec_if_reach(exact, least, td_vec_exp2(octaves) * factor * slopes->inverse);
}

/* That of one that was. 1 - p keeps its digits, however near 1 its chance is. */
TD_NOINLINE float td_slope_of_scored(td_slopes slopes, float x, float own_pull) {
    const float logprob = td_saturate(td_log_weight(slopes.scale, x) - slopes.softmax.log_total);
    const float p = expf(logprob), spread = p * (logprob + slopes.softmax.entropy);
    return (-own_pull * expm1f(logprob) - p * (slopes.pull - own_pull) -
            slopes.entropy_pull * spread) *
           slopes.inverse;
}

#endif
