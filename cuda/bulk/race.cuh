/* The race of a held row. As in routes/race.cuh, a wave lists the tokens that would reach some
 * score if they arrived first in their group, and races them one to a lane. */
#ifndef TD_CUDA_BULK_RACE_CUH
#define TD_CUDA_BULK_RACE_CUH

#include "bulk/held.cuh"
#include "routes/route.cuh"
#include "team/traits.cuh"

#include "core/base/philox.h"
#include "core/base/portable.h"
#include "core/base/rank.h"
#include "core/draw/race.h"
#include "core/plan/rules.h"
#include "core/row/noise.h"
#include "core/row/row.h"
#include "core/row/team.h"
#include "core/row/weight.h"

struct td_held_race {
    const td_row *row;
    uint16_t *slots; /* the warp's list, with room for its whole part */
    td_scale scale;  /* for rough weights alone */
    float first;     /* lane g has the rough first arrival of the part's group g, */
    uint32_t leader; /* and a word that says whose it is */
};

TD_INLINE td_held_race td_start_race(const td_held &held, const td_row *row, uint16_t *slots,
                                     float max) {
    const td_words words = td_noise_words(td_race_noise(row, 0),
                                          (row->first_id + held.start) / TD_GROUP + td_lane(), 0);
    return {row, slots, td_rough_scale(row->logits, max, td_temperature(&row->settings)),
            td_rough_exponential(words) * (1.0f / TD_GROUP), words.r2};
}

/* Returns how many. */
TD_INLINE uint32_t td_list_slots(const td_held &held, uint16_t *slots, td_held_bits bits) {
    const uint32_t mine = td_count_ones(bits), through_me = td_warp_scan(mine);
    uint16_t *next = slots + (through_me - mine);
    __syncwarp(); /* all are done with the last list */
    TD_UNROLL
    for (int half = 0; half < 64; half += 32) {
        TD_EACH_BIT (j, (uint32_t)(bits >> half))
            *next++ = (uint16_t)td_held_slot(held, half + j);
    }
    __syncwarp(); /* the list is whole */
    return __shfl_sync(TD_WHOLE_WARP, through_me, TD_WARP - 1);
}

/* About the row's weight: that of each lane's max, and of each span as if all its tokens were the
 * lower of two. */
TD_INLINE float td_guess_weight(const td_held &held, td_scale scale) {
    float weight = td_rough_weight(scale, held.max);
    TD_EACH_TIER (t, held) {
        const float usual = fminf(held.spans[t][0], held.spans[t][TD_SPAN / 2]);
        weight = fmaf(td_rough_weight(scale, usual), TD_SPAN - 1, weight);
    }
    return td_held_sum(held, weight);
}

/* The candidates that may score `least`. A floor is 2^-10 of a weight too low, and rounded down,
 * which covers every approximation in it. */
TD_INLINE td_held_bits td_hopeful_held(const td_held &held, const td_held_race &race, float least) {
    const td_scale scale = race.scale;
    const float weight = least * (1 - 0x1p-10f) * race.first,
                per_octave = td_temperature(&race.row->settings) * (float)TD_LN_2;
    const float floor =
        scale.logits ? fmaxf(__fmaf_rd(td_fast_log2(weight), per_octave, scale.max), -FLT_MAX)
                     : fmaxf(__fmul_rd(weight, scale.max), 0x1p-149f);
    return td_held_reach_by(held, [=](int t) {
        return __shfl_sync(TD_WHOLE_WARP, floor, t * (TD_TIER / TD_GROUP) + td_lane() / TD_PARTS);
    });
}

/* Enters the n listed tokens in the lanes' own leads, whose ranks are mere slots. */
TD_INLINE td_lead td_run_listed(const td_held &held, const td_held_race &race, uint32_t n,
                                td_lead mine) {
    const td_noise noise = td_race_noise(race.row, 0);
    TD_ROLLED
    for (uint32_t start = 0; start < n; start += TD_WARP) {
        const uint32_t i = start + td_lane(), slot = race.slots[TD_MIN(i, n - 1)];
        const float value = held.items[slot];
        const uint32_t g = (slot - held.start) / TD_GROUP;
        const float first = __shfl_sync(TD_WHOLE_WARP, race.first, g);
        const uint32_t leader = __shfl_sync(TD_WHOLE_WARP, race.leader, g);
        const float wait =
            td_rough_exponential(td_noise_words(noise, race.row->first_id + slot, 1));
        const float score = __fdividef(td_rough_weight(race.scale, value),
                                       first + ((slot ^ leader) % TD_GROUP ? wait : 0));
        mine = td_enter_roughly(mine, i < n ? score : 0, slot);
    }
    return mine;
}

/* Among thousands of rows, some race is often too close for rough scores. */
TD_INLINE td_rank td_run_listed_exactly(const td_held &held, const td_held_race &race, uint32_t n) {
    const td_row *row = race.row;
    /* Found anew, so that no division moves into the usual path. */
    const float max = td_held_max(held);
    const td_race exact = {td_draw_scale(row, max), td_race_noise(row, 0), 0};
    td_entry mine = {0, TD_NO_RANK};
    TD_ROLLED
    for (uint32_t i = td_lane(); i < n; i += TD_WARP) {
        const uint32_t slot = race.slots[i];
        const td_rank rank = td_rank_of(held.items[slot], row->first_id + slot, row->flip);
        mine = td_enter_alone(row, mine, exact, rank, slot);
    }
    const int64_t bits = (int64_t)td_double_bits(mine.score); /* which order scores */
    auto most = [&](int64_t own) { return td_merge_held(held, own, TD_NO_RANK, td_by_max()); };
    return most(bits == most(bits) ? mine.rank : TD_NO_RANK);
}

/* The winner, or TD_NO_RANK if the input changes during the call. The first wave has up to about
 * 100 tokens, and holds the winner three times in four. A wave at the best score so far is the
 * last. See td_race_in_row for the lowest. */
TD_INLINE td_rank td_race_held(const td_held &held, const td_held_race &race) {
    td_held_bits entered = 0;
    td_lead mine = TD_NO_LEAD, lead;
    for (float least = 0.75f * td_guess_weight(held, race.scale);;) {
        if (!(least > 0x1p-10f && least <= FLT_MAX))
            return TD_NO_RANK;
        const td_held_bits hopeful = td_hopeful_held(held, race, least);
        mine = td_run_listed(held, race, td_list_slots(held, race.slots, hopeful & ~entered), mine);
        entered |= hopeful;
        lead = td_merge_held(held, mine, TD_NO_LEAD, td_by_lead());
        if (td_close_to(lead) >= least)
            break;
        least = fmaxf(td_close_to(lead), least * 0.125f);
    }
    if (__builtin_expect(lead.second >= td_close_to(lead), 0))
        return td_run_listed_exactly(held, race, td_list_slots(held, race.slots, entered));
    const uint32_t slot = (uint32_t)lead.rank;
    return td_rank_of(held.items[slot], race.row->first_id + slot, race.row->flip);
}

#endif
