/* The quick finish for rows with no top-k: no filter, min-p, top-p or both.
 *
 * A wave gathers the tokens that would reach some score if they arrived first in their group, and
 * races them, one to a thread. Top-p then tests the winner, as in td_draw_from_row. */
#ifndef TD_CUDA_QUICK_RACE_CUH
#define TD_CUDA_QUICK_RACE_CUH

#include "quick.cuh"

/* With masses and no more than 32 terms for a thread, td_guess_weight is the row's rough total. */
TD_INLINE bool td_is_totalled(const td_row *row) {
    return row->weighed && row->settings.min_p <= 0 && row->groups <= 32 * blockDim.x;
}

TD_INLINE bool td_can_judge_in_race(const td_plan *plan, const td_row *row) {
    return td_is_totalled(row) && row->settings.top_p >= 1 && plan->order != TD_TEMPERATURE_LAST &&
           !plan->edits;
}

template <bool plain> TD_INLINE bool td_has_quick_race(const td_plan *plan, const td_row *row) {
    const td_settings *settings = &row->settings;
    const bool plain_nucleus = row->weighed && plan->order != TD_TEMPERATURE_LAST &&
                               (plan->order != TD_MIN_P_FIRST || settings->min_p <= 0);
    return settings->top_k <= 0 && (settings->top_p >= 1 || plain_nucleus) &&
           (plain || (row->races && (!row->has_draft || td_can_judge_in_race(plan, row)) &&
                      (!plan->reports || plan->logprobs_of != TD_OF_KEPT)));
}

/* About the weight of the tokens from `floor` up: by masses if `weighed`, else by maxima. */
TD_INLINE float td_guess_weight(const td_row *row, td_scale scale, float floor, bool weighed) {
    const td_summary summary = row->summary;
    float sum = 0;
    TD_SHARE (g, row->groups) {
        const float max = summary.max[g], mass = weighed ? summary.mass[g] : scale.logits ? 1 : max;
        const float weight = td_rough_weight(scale, scale.logits ? max : mass);
        sum += td_vec_if_reach(max, floor, scale.logits ? weight * mass : weight);
    }
    td_team_sums(&sum, 1);
    return sum;
}

/* Gathers the tokens from `floor` up that may score `least`. A group's floor is set 2^-10 of a
 * weight too low, and rounded down, which covers every approximation in it. */
TD_INLINE uint32_t td_gather_hopeful(td_row *row, td_scale scale, float floor, float least) {
    const float *earliest = row->summary.bound;
    const float needed = least * (1 - 0x1p-10f),
                per_octave = td_temperature(&row->settings) * (float)TD_LN_2;
    return td_gather_quickly(row, [=](uint32_t g) {
        float weight = needed * earliest[g];
        return fmaxf(floor, scale.logits ? __fmaf_rd(td_vec_log2(weight), per_octave, scale.max)
                                         : __fmul_rd(weight, scale.max));
    });
}

/* Races the gathered tokens from `lo` up on rough scores. The winner is TD_NO_RANK unless it surely
 * scores `least`. False if the race is too close. A rough `handicap` is as in td_race. */
TD_INLINE bool td_race_gathered(td_row *row, uint32_t n, td_scale scale, td_rank lo, float least,
                                float handicap, td_rank *winner) {
    float best = 0, second = 0, sure = 0;
    td_rank mine = TD_NO_RANK;
    TD_SHARE (i, n) {
        const td_rank rank = td_unsorted(row)[i];
        if (rank < lo)
            continue;
        float weight = td_rough_weight(scale, td_rank_value(rank)), margin = 0;
        if (handicap > 0) { /* the subtraction keeps the errors of both sides */
            margin = weight * (float)(4 * TD_ROUGH);
            weight -= handicap * td_draft_prob(row, td_rank_id(rank, row->flip) - row->first_id);
        }
        const float arrival = td_rough_arrival<true>(row, rank);
        const float score = __fdividef(weight + margin, arrival);
        sure = fmaxf(sure, handicap > 0 ? __fdividef(weight - margin, arrival) : score);
        mine = score > best ? rank : mine;
        second = fmaxf(second, fminf(best, score));
        best = fmaxf(best, score);
    }
    const float close = td_team_max_float(sure) * (float)(1 / TD_MARGIN);
    *winner = TD_NO_RANK;
    if (close < least)
        return true;
    if (__syncthreads_count(best >= close) > 1)
        return false;
    if (best >= close)
        row->found.range.lo = second >= close ? TD_NO_RANK : mine;
    __syncthreads();
    *winner = row->found.range.lo;
    return *winner != TD_NO_RANK;
}

/* What ranks before a token weighs at most the rest of the row, which settles the heavy ones. */
TD_INLINE bool td_is_surely_inside(td_nucleus nucleus, td_rank rank, float total) {
    const double rest = total * (1 + TD_ROUGH) -
                        td_rough_weight(nucleus.scale, td_rank_value(rank)) * (1 - TD_ROUGH);
    return td_compare_roughly(0, rest, nucleus.share * total) == TD_INSIDE;
}

/* Whether the draft of an unedited row is accepted, which TD_INSIDE says, for a rough handicap. */
TD_NOINLINE td_verdict td_test_draft(const td_row *row, td_scale scale, double handicap) {
    const uint32_t slot = td_slot_of_id(row, row->draft);
    if (slot == TD_NO_SLOT)
        return TD_OUTSIDE;
    const float x = td_load_float(td_item(&row->input, slot - row->skew), row->input.type);
    const double prob = td_draft_prob(row, slot), coin = td_coin(row, TD_KIND_DRAFT);
    const double weight = x > row->blank ? td_weight(scale, x) : 0;
    if (td_accepts_draft(coin, prob, handicap * (1 + 2 * TD_ROUGH), weight))
        return TD_INSIDE;
    return td_accepts_draft(coin, prob, handicap * (1 - 2 * TD_ROUGH), weight) ? TD_TOO_CLOSE
                                                                               : TD_OUTSIDE;
}

template <bool plain> TD_INLINE bool td_quick_race(const td_plan *plan, td_row *row) {
    const float max = td_row_max(row);
    const td_settings *settings = &row->settings;
    const td_scale scale = td_make_scale(row->logits, max, td_temperature(&row->settings));
    const td_kept all = td_candidates(row, max);
    const td_nucleus nucleus = {all.range, INT64_MAX, settings->top_p * TD_SLACK, scale};
    if (td_is_bad(row, max) || scale.coarse != 1)
        return false;
    td_rank lo = all.range.lo;
    if (settings->min_p > 0) {
        td_scale filter =
            plan->order == TD_TEMPERATURE_LAST ? td_make_scale(row->logits, max, 1) : scale;
        td_rank heavy = td_weight_floor(filter, settings->min_p * TD_SLACK);
        lo = TD_MAX(lo, heavy);
    }
    const bool totalled = td_is_totalled(row);
    const float weight = td_guess_weight(row, scale, td_rank_value(lo), totalled);
    float least = weight;
    uint32_t n = 0;
    bool may_rise = true;
    td_rank winner = TD_NO_RANK;
    float handicap = 0;
    bool accepted = false;
    if (!plain && row->has_draft) {
        const double drafted = td_draft_total(row);
        const td_verdict verdict = td_test_draft(row, scale, weight / drafted);
        handicap = (float)(weight / drafted);
        if (verdict == TD_TOO_CLOSE || !(handicap > 0x1p-100f && handicap < 0x1p100f))
            return false;
        accepted = verdict == TD_INSIDE;
        winner = accepted ? td_rank_of(0, row->draft, row->flip) : TD_NO_RANK;
    }
    for (double total = 0; !accepted;) {
        if (winner == TD_NO_RANK) {
            least *= 0.25f;
            n = td_gather_hopeful(row, scale, td_rank_value(lo), least);
            if (!(least > 0x1p-8f && least <= FLT_MAX) || (n > row->list_size && !may_rise))
                return false;
            may_rise = false;
            if (n > row->list_size) { /* a flat row, whose maxima understate its weight */
                least *= TD_GROUP;
                continue;
            }
        }
        if (!td_race_gathered(row, n, scale, lo, least, handicap, &winner))
            return false;
        if (winner == TD_NO_RANK)
            continue;
        if (settings->top_p >= 1 || (totalled && td_is_surely_inside(nucleus, winner, weight)))
            break;
        td_verdict verdict = td_test_nucleus(row, nucleus, winner, false, &total);
        if (verdict == TD_TOO_CLOSE)
            return false;
        if (verdict == TD_INSIDE)
            break;
        lo = winner + 1;
    }
    if (threadIdx.x == 0)
        td_put_token(plan, row, 0, winner);
    if (!plain && plan->reports)
        td_report(row, all, max);
    return true;
}

#endif
