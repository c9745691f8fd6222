/* The everyday filters and the draw, for a held row. */
#ifndef TD_CUDA_BULK_DRAW_CUH
#define TD_CUDA_BULK_DRAW_CUH

#include "bulk/held.cuh"
#include "bulk/race.cuh"
#include "bulk/top_k.cuh"

#include "core/filters/nucleus.h"

TD_INLINE td_rank td_greedy_held(const td_held &held, const td_row *row, float max) {
    const td_held_bits best = td_held_reach(held, max);
    const int slot = best ? td_held_slot(td_count_ones(~best & (best - 1))) : TD_BULK_SLOTS;
    return td_rank_of(max, row->first_id - td_warp_max(-slot), row->flip);
}

/* The tokens that top-p counts as ahead of this one. */
TD_INLINE td_held_bits td_held_ahead(const td_held &held, const td_row *row, td_rank rank) {
    const uint32_t slot = td_rank_id(rank, row->flip) - row->first_id;
    const td_held_bits above = td_held_reach(held, td_next_value(td_rank_value(rank)));
    if (TD_ON(row, KEEP_TIES))
        return above;
    const td_held_bits earlier =
        row->flip == TD_LOWEST_ID_FIRST ? td_held_before(slot) : ~td_held_before(slot + 1);
    return above | (earlier & td_held_reach(held, td_rank_value(rank)));
}

/* For a close call. Of the row's tokens, `base` has those of top-p's total. */
TD_INLINE bool td_is_exactly_inside(const td_held &held, const td_row *row, td_held_bits base,
                                    td_held_bits ahead) {
    const td_scale scale = td_filter_scale(row, td_warp_max(held.max));
    double before = 0, total = 0;
    TD_ROLLED
    for (uint32_t bit = 0; bit < held.tiers * TD_SPAN; bit++) {
        const uint32_t slot = td_held_slot(bit);
        const bool counts = base >> bit & 1 && slot - row->skew < row->count;
        const double weight = counts ? td_weight(scale, held.items[slot]) : 0;
        total += weight;
        before += ahead >> bit & 1 ? weight : 0;
    }
    return td_warp_sum(before) < row->settings.top_p * TD_SLACK * td_warp_sum(total);
}

/* The winner, as of td_race_held. Leaves the kept set, but for top-p, which only tests winners as
 * in td_draw_from_row. */
TD_INLINE td_rank td_draw_held(td_held &held, const td_row *row, uint16_t *slots, float max) {
    const td_settings *settings = &row->settings;
    auto weigh = [&](td_held_bits some) {
        const float temperature = td_filter_temperature(row->features, settings);
        return td_weigh_held(held, td_rough_scale(row->logits, max, temperature), some);
    };
    float dropped = 0; /* the weight in top-p's total of the tokens that are no longer held */
    td_held_bits base = ~(td_held_bits)0;
    TD_ROLLED
    for (td_features cuts = row->features & (TD_F(TOP_K) | TD_F(MIN_P)); cuts;) {
        const bool by_count = cuts & TD_F(TOP_K);
        cuts &= by_count ? TD_F(MIN_P) : 0;
        if (by_count && settings->top_k >= row->count)
            continue;
        const td_held_bits kept =
            by_count
                ? td_best_held(held, row->logits, max, (uint32_t)settings->top_k,
                               td_has(row, TD_TIE_RULES))
                : td_held_reach(held, td_rank_value(td_weight_floor(td_filter_scale(row, max),
                                                                    settings->min_p * TD_SLACK)));
        if (TD_ON(row, TOP_P) && (by_count ? TD_ON(row, JOINT) : !TD_ON(row, MIN_P_FIRST)))
            dropped += weigh(kept).rest;
        else
            base &= kept;
        td_keep_held(held, kept);
        td_find_held_max(held, true);
    }
    const td_held_race race = td_start_race(row, slots, max);
    for (uint32_t races = 0; races < row->count; races++) { /* each drops a token, or more */
        const td_rank winner = td_race_held(held, race);
        if (!TD_ON(row, TOP_P) || winner == TD_NO_RANK)
            return winner;
        /* With the weight ahead on one side only, the errors are shares of the smaller part. */
        const td_held_bits ahead = td_held_ahead(held, row, winner);
        const td_split split = weigh(ahead);
        dropped += split.rest;
        const double share = settings->top_p * TD_SLACK, before = split.some * (1 - share);
        const td_verdict verdict = td_compare_roughly(before, before, share * dropped);
        if (__builtin_expect(verdict == TD_TOO_CLOSE, 0)
                ? td_is_exactly_inside(held, row, base, ahead)
                : verdict == TD_INSIDE)
            return winner;
        td_keep_held(held, ahead);
        td_find_held_max(held, true);
    }
    return TD_NO_RANK;
}

#endif
