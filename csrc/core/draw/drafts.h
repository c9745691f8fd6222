/* One position of a speculative sequence, under the rejection rule. */
#ifndef TD_CORE_DRAW_DRAFTS_H
#define TD_CORE_DRAW_DRAFTS_H

#include "core/base/philox.h"
#include "core/draw/race.h"
#include "core/edits/read.h"
#include "core/row/noise.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/select.h"
#include "core/select/totals.h"
#include "core/select/within.h"

/* Sums groups `start` to `end` - 1 of the draft's probabilities: +inf if one is bad. */
TD_NOINLINE double td_sum_draft_probs(const td_row *row, uint32_t start, uint32_t end) {
    const td_view probs = row->draft_probs;
    double total = 0;
    for (uint32_t g = start + td_member() / TD_PARTS; g < end; g += td_members() / TD_PARTS) {
        float buffer[TD_SPAN];
        const float *span = td_read_plainly(row, &probs, g, buffer);
        double sum = 0;
        TD_EACH_ITEM (j, reduction(+ : sum))
            sum += span[j];
        total += td_span_max(span, false) <= FLT_MAX ? sum : INFINITY;
    }
    return td_team_sum(total);
}

/* A member's own, once each slice of the row has left its sum. */
TD_INLINE double td_draft_total(const td_row *row) {
    double total = 0;
    for (uint32_t slice = 0; slice < row->plan->slices; slice++)
        total += row->draft_sums[slice];
    return total;
}

TD_INLINE bool td_draft_is_bad(const td_row *row) {
    const double total = row->has_draft ? td_draft_total(row) : 1;
    return total == 0 || total > DBL_MAX;
}

TD_NOINLINE td_fault td_find_draft_fault(const td_row *row) {
    int64_t first = INT64_MAX;
    TD_SHARE (column, row->count) {
        const float prob = td_draft_prob(row, column + row->skew);
        if (!(prob >= 0 && prob <= FLT_MAX))
            first = TD_MIN(first, column);
    }
    first = ~td_team_max(~first);
    td_fault fault = {TD_CAUSE_DRAFT, -1, 0};
    if (first != INT64_MAX) {
        fault.where = (int32_t)first;
        fault.value = td_draft_prob(row, (uint32_t)first + row->skew);
    }
    return fault;
}

/* u q < p, on the scale of weights. */
TD_INLINE bool td_accepts_draft(double coin, double prob, double handicap, double weight) {
    return coin * prob * handicap < weight;
}

/* The draft's rank after the edits, or TD_NO_RANK if it is not kept. */
TD_INLINE td_rank td_rank_of_draft(const td_row *row, td_kept kept, uint32_t slot) {
    td_rank rank = TD_NO_RANK;
    if (td_is_listed(kept)) {
        TD_SHARE (i, kept.listed)
            rank = td_rank_id(td_list(row)[i], row->flip) == row->draft ? td_list(row)[i] : rank;
    } else if (slot != TD_NO_SLOT && td_member() < TD_PARTS) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, slot / TD_GROUP, buffer);
        TD_EACH_BIT (j, td_ranks_within(row, slot / TD_GROUP, span, kept.range)) {
            if (td_slot(slot / TD_GROUP, j) == slot)
                rank = td_rank_at(row, slot / TD_GROUP, span, j);
        }
    }
    return td_team_max(rank);
}

/* `bounded` is what td_bound_groups returned, or negative before it is called. */
TD_NOINLINE td_rank td_race_rest(td_row *row, td_kept kept, td_race race, float *bounded) {
    if (td_is_listed(kept) && !row->ids.data)
        return td_winner(td_race_listed(row, kept.listed, race, td_member(), td_members())).rank;
    if (*bounded < 0)
        *bounded = td_bound_groups(row, kept.range, race.scale, 0, row->races);
    return td_race_in_row(row, kept.range, race, *bounded);
}

/* Writes the draft if it is accepted, and otherwise the winner on what is left, with no sync after.
 *
 * Both depend on the kept weight Z. The test is monotone in it, and each score linear. So what
 * comes out at both ends of a rough Z's error also comes out in between. */
TD_NOINLINE void td_accept_or_redraw(td_row *row, td_kept kept, td_scale scale) {
    const uint32_t slot = td_slot_of_id(row, row->draft);
    const double prob = slot == TD_NO_SLOT ? 0 : td_draft_prob(row, slot);
    const double total = td_draft_total(row), coin = td_coin(row, TD_KIND_DRAFT);
    const td_rank draft = td_rank_of_draft(row, kept, slot);
    const double weight = draft == TD_NO_RANK ? 0 : td_weight(scale, td_rank_value(draft));
    td_race race = {scale, td_race_noise(row, 0), 0};
    td_rank ends[2] = {TD_NO_RANK, TD_NO_RANK};
    float bounded = -1;
    for (int exact = row->exact || td_is_listed(kept); exact < 2; exact++) {
        const double mass =
            td_mass_of(row, kept, scale, exact, row->plan->order != TD_TEMPERATURE_LAST);
        for (int end = 0; end < 2 - exact; end++) {
            race.handicap = mass / total * (exact ? 1 : 1 + (2 - 4 * end) * TD_ROUGH);
            ends[end] = td_accepts_draft(coin, prob, race.handicap, weight)
                            ? draft
                            : td_race_rest(row, kept, race, &bounded);
        }
        if (ends[0] == ends[1] && ends[0] != TD_NO_RANK)
            break;
    }
    race.handicap = 0;
    const td_rank token = ends[0] == TD_NO_RANK ? td_race_rest(row, kept, race, &bounded) : ends[0];
    if (td_leads())
        td_put_token(row->plan, row, 0, token);
}

#endif
