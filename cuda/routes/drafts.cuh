/* The rejection rule in the quick routes: see td_accept_or_redraw. All is a thread's own, once the
 * draft's probabilities are summed. */
#ifndef TD_CUDA_ROUTES_DRAFTS_CUH
#define TD_CUDA_ROUTES_DRAFTS_CUH

#include "team/team.cuh"

#include "core/base/philox.h"
#include "core/draw/race.h"
#include "core/filters/nucleus.h"
#include "core/row/noise.h"
#include "core/row/span.h"
#include "core/row/weight.h"

#define TD_LEAST_REDRAWN 0x1p-20f /* a lower score may be no more than a sum's rounding */

TD_INLINE float td_draft_prob_of(const td_row *row, td_rank rank) {
    return td_draft_prob(row, td_rank_id(rank, row->flip) - row->first_id);
}

/* From a token's exact weight and the kept `mass`. A draft that is accepted beats all. */
TD_INLINE float td_score_after_draft(const td_row *row, td_rank rank, float prob, double weight,
                                     double mass, float arrival) {
    const double handicap = mass / row->draft_total;
    if (td_rank_id(rank, row->flip) == row->draft &&
        td_coin(row, TD_KIND_DRAFT) * prob * handicap < weight)
        return FLT_MAX;
    return __fdividef(fmaxf((float)(weight - handicap * prob), 0), arrival);
}

/* What is left of a token's rough weight under a rough `mass`: at most with a `sign` of 1, and at
 * least with -1. */
TD_INLINE float td_rough_residue(const td_row *row, td_rank rank, float weight, float mass,
                                 float sign) {
    const float loss = (float)(td_draft_prob_of(row, rank) / row->draft_total) * mass;
    return fmaxf(weight - loss + sign * (float)(2 * TD_ROUGH) * (weight + loss), 0);
}

/* For a row with no edit and no filter: TD_INSIDE if the draft is accepted, and has this rank. */
TD_INLINE td_verdict td_test_draft(const td_row *row, td_scale scale, float mass, td_rank *rank) {
    const uint64_t column = (uint64_t)row->draft - row->first_id - row->skew;
    if (column >= row->count)
        return TD_OUTSIDE;
    const float x = td_load_float(td_item(&row->input, (uint32_t)column), row->input.type);
    *rank = td_rank_of(x, (uint32_t)row->draft, row->flip);
    const double weight = td_rough_weight(scale, x);
    const double needed =
        td_coin(row, TD_KIND_DRAFT) * td_draft_prob_of(row, *rank) * mass / row->draft_total;
    return TD_MAX(weight, needed) < 2 * TD_HOPELESS ? TD_TOO_CLOSE
                                                    : td_compare_roughly(needed, needed, weight);
}

#endif
