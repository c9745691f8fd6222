/* The results of a held row: its token, and the numbers of `logprobs=0`. */
#ifndef TD_CUDA_BULK_REPORT_CUH
#define TD_CUDA_BULK_REPORT_CUH

#include "bulk/held.cuh"

#include "core/base/portable.h"
#include "core/base/rank.h"
#include "core/output/faults.h"
#include "core/output/logprobs.h"
#include "core/plan/features.h"
#include "core/plan/plan.h"
#include "core/plan/rules.h"
#include "core/row/row.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"

struct td_held_totals {
    float mass, moment; /* as in td_totals */
    uint32_t count;
};

TD_INLINE float td_reported_temperature(const td_row *row) {
    return TD_ON(row, RAW_LOGPROBS) ? 1 : td_temperature(&row->settings);
}

TD_INLINE td_held_totals td_total_held(const td_held &held, const td_row *row, float max) {
    const td_scale scale = td_rough_scale(row->logits, max, td_reported_temperature(row));
    float mass = 0, moment = 0;
    TD_EACH_TIER (t, held) {
        TD_EACH_VEC (j) {
            const float weight = td_rough_weight(scale, held.spans[t][j]);
            const float octaves =
                scale.logits ? td_rough_exponents(scale, held.spans[t][j]) : td_fast_log2(weight);
            mass += weight;
            moment = fmaf(weight, fmaxf(octaves, -150), moment); /* a subnormal's are -inf */
        }
    }
    /* The best probability's rough weight may be a little off 1. */
    return {fmaxf(td_held_sum(held, mass), 1), fminf(td_held_sum(held, moment), 0) * (float)TD_LN_2,
            td_count_held(held, td_next_value(held.blank))};
}

/* For one thread. */
TD_INLINE void td_report_held(const td_plan *plan, const td_row *row, td_rank winner, float max,
                              td_held_totals totals) {
    auto put_float = [=](const td_array *array, float value) {
        td_store_item(array, row->index, 0, td_float_bits(value));
    };
    td_store_item(&plan->tokens, row->index, 0, td_rank_id(winner, row->flip));
    td_close_alone(plan, row);
    if (!td_has(row, TD_LOGPROBS))
        return;
    const td_scale scale = td_make_scale(row->logits, max, td_reported_temperature(row));
    const float log_total = log1pf(totals.mass - 1);
    put_float(&plan->logprob, td_logprob(scale, log_total, td_rank_value(winner)));
    if (plan->support.length)
        td_store_item(&plan->support, row->index, 0, totals.count);
    if (plan->entropy.length)
        put_float(&plan->entropy, log_total - totals.moment / totals.mass);
}

#endif
