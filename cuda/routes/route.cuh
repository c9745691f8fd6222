/* What the quick routes share.
 *
 * At small batch a call waits on the finish's chain of dependent instructions, so everyday rows
 * have short ones of their own. A route names the features that it serves. It returns false, having
 * written no result and left maxima and masses alone, if a row needs the general finish. */
#ifndef TD_CUDA_ROUTES_ROUTE_CUH
#define TD_CUDA_ROUTES_ROUTE_CUH

#include "team/team.cuh"

#include "core/base/philox.h"
#include "core/draw/race.h"
#include "core/row/noise.h"
#include "core/row/torch_noise.h"
#include "core/select/kept.h"

/* What every route serves: it reads spans through their edits, and leaves reports to td_report. */
#define TD_AROUND_A_ROUTE                                                             \
    (TD_ORDERS | TD_F(TRANSFORMERS_TIES) | TD_PATCHES | TD_MASKS | TD_F(DENSE_BIAS) | \
     TD_LOGPROBS | TD_DRAFTED | TD_SOURCES)

/* `kept` is as td_report takes it, and its max is the row's. */
struct td_outcome {
    td_rank winner;
    td_kept kept;
};

/* Whether top-p and min-p keep a token by themselves. */
TD_INLINE bool td_cuts_are_plain(const td_row *row) {
    return row->settings.top_p > 0 && row->settings.min_p <= 1;
}

/* The exponential of some words, within 2^-18. Both u and 1 - u keep their digits, however small.
 */
TD_INLINE float td_rough_exponential(td_words words) {
    const float u =
        fmaf((float)words.r0, 0x1p-32f, fmaf((float)(words.r1 >> 12), 0x1p-52f, 0x1p-53f));
    const float rest =
        fmaf((float)~words.r0, 0x1p-32f, fmaf((float)(~words.r1 >> 12), 0x1p-52f, 0x1p-53f));
    const float series = u * fmaf(u, fmaf(u, fmaf(u, fmaf(u, 0.2f, 0.25f), 1.0f / 3), 0.5f), 1);
    return u < 0x1p-4f ? series : td_fast_log2(rest) * (float)-TD_LN_2;
}

/* A token's arrival time, from the words of its group. With a rough weight, its score is well
 * within TD_MARGIN. */
TD_INLINE float td_rough_arrival(td_noise noise, td_words first, uint32_t id) {
    const float wait = td_rough_exponential(td_noise_words(noise, id, 1));
    return fmaf(td_rough_exponential(first), 1.0f / TD_GROUP,
                (id ^ first.r2) % TD_GROUP ? wait : 0);
}

TD_INLINE float td_rough_arrival(const td_row *row, td_rank rank, uint32_t draw) {
    const uint32_t id = td_rank_id(rank, row->flip);
    if (TD_ON(row, TORCH_NOISE))
        return td_torch_arrival(row, id, INFINITY);
    const td_noise noise = td_race_noise(row, draw);
    return td_rough_arrival(noise, td_noise_words(noise, id / TD_GROUP, 0), id);
}

/* The front of a race on rough scores. */
struct __align__(16) td_lead {
    float best, second;
    td_rank rank;
};

#define TD_NO_LEAD (td_lead{0, 0, TD_NO_RANK})

TD_INLINE td_lead td_enter_roughly(td_lead lead, float score, td_rank rank) {
    return {fmaxf(lead.best, score), fmaxf(lead.second, fminf(lead.best, score)),
            score > lead.best ? rank : lead.rank};
}

/* Scores are not negative, so their bits order them. */
struct td_by_lead {
    __device__ __forceinline__ td_lead operator()(td_lead mine) const {
        const float best = __int_as_float(td_warp_max(__float_as_int(mine.best)));
        const uint32_t lane = td_lowest_bit(__ballot_sync(TD_WHOLE_WARP, mine.best == best));
        const int second = td_warp_max(__float_as_int(td_lane() == lane ? mine.second : mine.best));
        return {best, __int_as_float(second), __shfl_sync(TD_WHOLE_WARP, mine.rank, lane)};
    }
};

/* The least that the leader's exact score can be, and that a rival's rough one must have. */
TD_INLINE float td_close_to(td_lead lead) {
    return lead.best * (float)(1 / TD_MARGIN);
}

/* The winner of a race that had all who may score `least`, or TD_NO_RANK. */
TD_INLINE td_rank td_sure_winner(td_lead lead, float least) {
    return lead.second < td_close_to(lead) && td_close_to(lead) >= least ? lead.rank : TD_NO_RANK;
}

#endif
