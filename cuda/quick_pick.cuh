/* The quick top-k's last step, in which one warp picks the token from the placed ones. `size` is a
 * td_quick_size. */
#ifndef TD_CUDA_QUICK_PICK_CUH
#define TD_CUDA_QUICK_PICK_CUH

#include "quick.cuh"

/* For one warp whose lanes have `each` places in a row: the place with the best rough score, or -1
 * if another is too close or all are too small to trust. */
template <int each> TD_INLINE int td_clear_winner(const float *scores) {
    float best = 0x1p-100f;
    TD_UNROLL
    for (int i = 0; i < each; i++)
        best = fmaxf(best, scores[i]);
    const float close = __int_as_float(td_warp_max(__float_as_int(best))) * (float)(1 / TD_MARGIN);
    int rivals = 0, place = 0;
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const uint32_t lanes = __ballot_sync(TD_WHOLE_WARP, scores[i] >= close);
        rivals += __popc(lanes);
        place = lanes ? td_lowest_bit(lanes) * each + i : place;
    }
    return rivals == 1 ? place : -1;
}

/* For one warp: the contract's filters on the first k places, and the race on rough scores. Each
 * lane has `each` places in a row. Returns how many are kept, or 0 if the race is too close. */
template <typename size, int each>
TD_INLINE uint32_t td_pick_winner(const td_plan *plan, const td_row *row, uint32_t k,
                                  td_rank *winner) {
    const double heavy = row->settings.min_p * TD_SLACK;
    const uint32_t first = threadIdx.x * each;
    double weights[each], mine = 0;
    float scores[each];
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const uint32_t place = TD_MIN(first + i, k - 1);
        weights[i] = size::weights()[place];
        scores[i] = __fdividef(size::rough_weights()[place], size::arrivals()[place]);
        if (first + i < k && (plan->order != TD_MIN_P_FIRST || weights[i] >= heavy))
            mine += weights[i];
    }
    const double through_me = td_warp_scan(mine);
    const double total = __shfl_sync(TD_WHOLE_WARP, through_me, TD_WARP - 1);
    double before = __shfl_up_sync(TD_WHOLE_WARP, through_me, 1);
    before = threadIdx.x ? before : 0;
    const float top_p = row->settings.top_p;
    const double target = top_p < 1 ? top_p * TD_SLACK * total : INFINITY;
    int kept = 0;
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const bool stays = first + i < k && weights[i] >= heavy && before < target;
        kept = stays ? first + i + 1 : kept;
        scores[i] = stays ? scores[i] : 0;
        before += weights[i];
    }
    const int place = td_clear_winner<each>(scores);
    *winner = td_list(row)[TD_MAX(place, 0)];
    kept = td_warp_max(kept);
    return place >= 0 ? kept : 0;
}

/* For one warp: td_accept_or_redraw on the kept places, with rough arrivals. Returns the token's
 * place, or -1 if it is too close. */
template <typename size> TD_NOINLINE int td_judge_quickly(const td_row *row, uint32_t kept) {
    constexpr int each = size::places / TD_WARP;
    if (row->plan->order == TD_TEMPERATURE_LAST) /* whose weights are not the draw's */
        return -1;
    double weights[each], mass = 0;
    float probs[each], scores[each];
    int draft = -1;
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const uint32_t place = threadIdx.x * each + i, at = TD_MIN(place, kept - 1);
        const uint32_t id = td_rank_id(td_list(row)[at], row->flip);
        probs[i] = td_draft_prob(row, id - row->first_id);
        mass += weights[i] = place < kept ? size::weights()[at] : 0;
        draft = id == row->draft ? at : draft;
    }
    const double coin = td_coin(row, TD_KIND_DRAFT);
    const double handicap = td_warp_sum(mass) / td_draft_total(row);
    bool accepted = false;
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const uint32_t place = threadIdx.x * each + i;
        accepted |= place == draft && td_accepts_draft(coin, probs[i], handicap, weights[i]);
        scores[i] = __fdividef(fmaxf((float)(weights[i] - handicap * probs[i]), 0),
                               size::arrivals()[TD_MIN(place, kept - 1)]);
    }
    return __any_sync(TD_WHOLE_WARP, accepted) ? td_warp_max(draft) : td_clear_winner<each>(scores);
}

#endif
