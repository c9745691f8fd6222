/* A row's draws, each by the cheapest race that its kept set allows. */
#ifndef TD_CORE_DRAW_DRAW_H
#define TD_CORE_DRAW_DRAW_H

#include "core/draw/race.h"
#include "core/filters/chain.h"
#include "core/filters/nucleus.h"
#include "core/row/noise.h"
#include "core/row/put.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/select.h"

#define TD_FEW_TOKENS 256 /* so few are quicker to race from a list, if there are many draws */

TD_INLINE td_race td_plain_race(const td_row *row, td_scale scale, uint32_t draw) {
    td_race race = {scale, td_race_noise(row, draw), 0};
    return race;
}

/* Races without waiting for a pending top-p cut: a winner inside the nucleus is the nucleus's
 * winner, and one outside is a floor for the next race. Only a token too close to call has the cut
 * made, for this and later draws. */
TD_INLINE td_rank td_draw_from_row(td_row *row, td_filtered *filtered, td_scale scale,
                                   uint32_t draw) {
    td_range range = filtered->kept.range;
    const td_race race = td_plain_race(row, scale, draw);
    const float weight = td_bound_groups(row, range, scale, draw);
    for (double total = 0;;) {
        td_rank winner = td_race_in_row(row, range, race, weight);
        if (filtered->pending.share == 0 || winner == TD_NO_RANK)
            return winner;
        td_verdict verdict =
            td_test_nucleus(row, filtered->pending, winner, TD_ON(row, KEEP_TIES), &total);
        if (verdict == TD_INSIDE)
            return winner;
        if (verdict == TD_OUTSIDE) {
            range.lo = winner + 1;
        } else {
            filtered->kept = td_cut_nucleus_slowly(row, filtered->kept, filtered->pending, total);
            filtered->pending.share = 0;
            range = filtered->kept.range;
        }
    }
}

/* With more draws than tokens, each member makes whole draws. */
TD_NOINLINE void td_draw_many(const td_row *row, uint32_t listed, td_scale scale) {
    TD_SHARE_RESULTS (draw, (uint32_t)row->plan->tokens.length) {
        if (draw % 256 == 255 && TD_MUST_STOP(row->plan))
            return;
        td_put_token(row, draw,
                     td_race_listed(row, listed, td_plain_race(row, scale, draw), 0, 1).rank);
    }
}

/* Writes the tokens, with no sync after them. Returns the winner, where there is one draw. */
TD_INLINE td_rank td_draw(td_row *row, td_filtered *filtered, td_scale scale) {
    const td_plan *plan = row->plan;
    const uint32_t draws = TD_ON(row, MANY_DRAWS) ? (uint32_t)plan->tokens.length : 1;
    td_rank winner = TD_NO_RANK;
    if (draws > TD_FEW_DRAWS) {
        filtered->kept = td_try_listing(row, filtered->kept, TD_FEW_TOKENS);
        if (td_is_listed(filtered->kept) && draws >= filtered->kept.listed) {
            td_draw_many(row, filtered->kept.listed, scale);
            return winner;
        }
    }
    for (uint32_t draw = 0; draw < draws && !(draw && TD_MUST_STOP(plan)); draw++) {
        const uint32_t listed = filtered->kept.listed;
        if (!td_is_listed(filtered->kept) || filtered->pending.share != 0)
            winner = td_draw_from_row(row, filtered, scale, draw);
        else
            winner = listed == 1 ? td_list(row)[0]
                                 : td_race_list(row, listed, td_plain_race(row, scale, draw));
        if (td_writes())
            td_put_token(row, draw, winner);
    }
    return winner;
}

#endif
