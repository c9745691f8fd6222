/* The general finish's draws, on rough scores: one by the whole crew, or many by a warp each. */
#ifndef TD_CUDA_ROUTES_DRAWS_CUH
#define TD_CUDA_ROUTES_DRAWS_CUH

#include "routes/ids.cuh"
#include "routes/route.cuh"
#include "routes/waves.cuh"
#include "team/lists.cuh"
#include "team/team.cuh"

#include "core/base/philox.h"
#include "core/draw/draw.h"
#include "core/filters/nucleus.h"
#include "core/plan/rules.h"
#include "core/row/noise.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/within.h"
#include "core/summary/summary.h"

#define TD_DRAWS_OF_A_CREW 3 /* so few are quicker one after another, unless the set is listed */

TD_INLINE bool td_can_draw_roughly(const td_row *row, td_kept kept) {
    return !td_has(row, TD_F(EXACT) | TD_F(UNKNOWN)) &&
           td_is_moderate(row->logits ? td_temperature(&row->settings) : kept.max);
}

TD_NOINLINE td_rank td_draw_roughly(td_row *row, td_kept kept, td_nucleus pending, uint32_t draw) {
    if (!td_can_draw_roughly(row, kept))
        return TD_NO_RANK;
    const float fine = td_draw_octaves(row);
    const td_scale scale = td_rough_scale(row, kept.max, fine);
    if (td_is_listed(kept) && pending.share == 0) {
        const td_lead mine =
            td_race_ranks(row, td_list(row), kept.listed, scale, INT64_MIN, 0, draw);
        return td_sure_winner(td_team_reduce(mine, TD_NO_LEAD, td_by_lead()), 0);
    }
    if (TD_ON(row, TORCH_NOISE))
        return TD_NO_RANK;
    __syncthreads(); /* all are done with the sums, and with what a survey found */
    if (!TD_ON(row, IDS))
        td_time_groups(row, draw);
    const float weight = kept.range.lo == row->totalled_to
                             ? (float)row->cut_totals.mass
                             : td_weigh_groups(row, fine, td_rank_value(kept.range.lo)).weight *
                                   (row->logits ? 1 : scale.fine);
    if (td_leads())
        row->timed = false;
    if (TD_ON(row, IDS))
        return td_draw_by_id(row, scale, kept.range.lo, weight, pending, draw);
    const td_rank winner = td_race_in_waves(row, scale, kept.range.lo, weight, pending, 0, draw);
    __syncthreads(); /* all see that the row is not timed */
    return winner;
}

/* The next two are a warp's own, and give each lane its share of the race. */

TD_INLINE td_lead td_race_list_in_warp(const td_row *row, uint32_t n, td_scale scale,
                                       td_noise noise) {
    td_lead lead = TD_NO_LEAD;
    float least = 0;
    TD_ROLLED
    for (uint32_t i = td_lane(); i - td_lane() < n; i += TD_WARP) {
        const td_rank rank = td_list(row)[TD_MIN(i, n - 1)];
        if (i < n)
            lead = td_enter_if_hopeful(lead, noise, rank, td_rank_id(rank, row->flip),
                                       td_rough_weight(scale, td_rank_value(rank)), least);
        least = __int_as_float(td_warp_max(__float_as_int(lead.best)));
    }
    return lead;
}

/* Over the queued groups, for the tokens that may score `least`. Each lane times up to 32 groups,
 * and each quad then opens the hopeful ones of its four lanes. */
TD_INLINE td_lead td_race_queue_in_warp(const td_row *row, uint32_t queued, td_rank lo,
                                        td_hope hope, td_noise noise, float least) {
    const uint32_t *queue = row->scratch.queue, first_group = row->first_id / TD_GROUP;
    const float *maxima = row->scratch.max;
    td_lead lead = TD_NO_LEAD;
    TD_ROLLED
    for (uint32_t start = 0; start < queued; start += 32 * TD_WARP) {
        const uint32_t end = TD_MIN(queued, start + 32 * TD_WARP);
        uint32_t hopeful = 0;
#pragma unroll 2
        for (uint32_t i = start + td_lane(), bit = 1; i < end; i += TD_WARP, bit *= 2) {
            const uint32_t g = queue[i];
            const float earliest = td_earliest_in_group(noise, first_group + g);
            hopeful |= maxima[g] >= hope.floor(least, earliest) ? bit : 0;
        }
        for (uint32_t lanes; (lanes = __ballot_sync(TD_WHOLE_WARP, hopeful));) {
            const uint32_t ours = lanes & td_my_quad(), lane = ours ? td_lowest_bit(ours) : 0;
            const uint32_t turn = __shfl_sync(TD_WHOLE_WARP, td_lowest_bit(hopeful), lane);
            if (ours) {
                hopeful &= hopeful - (td_lane() == lane);
                const uint32_t g = queue[start + turn * TD_WARP + lane];
                float buffer[TD_SPAN];
                const float *span = td_read_span_here(row, g, buffer);
                const td_words first = td_noise_words(noise, first_group + g, 0);
                const float floor = hope.floor(least, td_earliest_of(first));
                TD_EACH_BIT (j, td_reach(span, fmaxf(floor, td_rank_value(lo)))) {
                    const uint32_t id = row->first_id + td_slot(g, j);
                    const float x = td_pick(span, j);
                    const td_rank rank = td_rank_of(x, id, row->flip);
                    const float score = __fdividef(td_rough_weight(hope.scale, x),
                                                   td_rough_arrival(noise, first, id));
                    lead = td_enter_roughly(lead, rank >= lo ? score : 0, rank);
                }
            }
            least = fmaxf(least, __int_as_float(td_warp_max(__float_as_int(lead.best))));
        }
    }
    return lead;
}

/* Merges each warp's lead with those of the same warp in the other teams. */
TD_INLINE td_lead td_merge_across(td_lead ours) {
    td_lead *slot = (td_lead *)td_warp_slots + td_warp();
    if (td_lane() == 0)
        *slot = ours;
    td_crew_sync(); /* all have raced */
    const td_lead theirs = td_lane() < td_teams() ? *td_in_block(slot, td_lane()) : TD_NO_LEAD;
    td_crew_sync(); /* all have fetched */
    return td_by_lead()(theirs);
}

/* The winner scores under mass / m with a chance of exp(-m). A lone team can try a high score
 * first, and then a lower one. */
TD_NOINLINE uint32_t td_draw_each_roughly(td_row *row, td_kept kept, td_stretch draws, float mass) {
    const bool listed = td_is_listed(kept);
    if (!td_can_draw_roughly(row, kept) || TD_ON(row, TORCH_NOISE) ||
        (!listed && (TD_ON(row, IDS) || draws.end - draws.start <= TD_DRAWS_OF_A_CREW)))
        return draws.start;
    const td_hope hope(row, td_rough_scale(row, kept.max, td_draw_octaves(row)));
    const uint32_t queued = listed ? 0 : td_queue_reaching(row, kept.range.lo);
    for (; draws.start < draws.end; draws.start += td_warps()) {
        const uint32_t draw = draws.start + td_warp();
        const td_noise noise = td_race_noise(row, draw);
        td_lead lead = TD_NO_LEAD;
        float least = listed ? 0 : td_teams() > 1 ? mass * 0.1f : mass * 0.3f;
        for (bool last = listed || td_teams() > 1; draw < draws.end; last = true, least *= 0.2f) {
            lead = td_by_lead()(
                listed ? td_race_list_in_warp(row, kept.listed, hope.scale, noise)
                       : td_race_queue_in_warp(row, queued, kept.range.lo, hope, noise, least));
            if (last || td_close_to(lead) >= least)
                break;
        }
        if (!listed && td_teams() > 1)
            lead = td_merge_across(lead);
        const td_rank winner = td_sure_winner(lead, least);
        const bool left = draw < draws.end && winner == TD_NO_RANK;
        if (draw < draws.end && !left && td_lane() + td_team() == 0)
            td_put_token(row, draw, winner);
        if (__syncthreads_or(left))
            return (uint32_t)~td_team_max(left ? ~(int64_t)draw : INT64_MIN);
    }
    return draws.end;
}

#endif
