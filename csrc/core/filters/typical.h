/* Typical sampling: the band of values around the centre whose weight first reaches a target. */
#ifndef TD_CORE_FILTERS_TYPICAL_H
#define TD_CORE_FILTERS_TYPICAL_H

#include "core/filters/band.h"
#include "core/filters/cuts.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/select.h"
#include "core/select/totals.h"

#define TD_TYPICAL_LISTED 6.0 /* from this entropy on, the best tokens rarely hold the band */
#define TD_TYPICAL_FIRST 96   /* of them, that are listed first */

/* The first two are a member's own. */

/* The places of the n listed tokens that lie in a range. */
TD_INLINE td_stretch td_places(const td_row *row, uint32_t n, td_range range) {
    td_stretch places = {td_count_reaching(row, n, range.hi + 1),
                         td_count_reaching(row, n, range.lo)};
    places.end = TD_MAX(places.start, places.end);
    return places;
}

TD_INLINE bool td_suffices(const td_row *row, td_typical typical, td_stretch places) {
    const double *sums = td_sums(row);
    return places.end - places.start >= typical.min_keep &&
           sums[places.end - 1] - (places.start ? sums[places.start - 1] : 0) >= typical.target;
}

/* The closest of the n listed tokens whose band suffices, or TD_NO_RANK. Needs td_sums. */
TD_INLINE td_rank td_last_typical(const td_row *row, uint32_t n, td_typical typical) {
    double radius = INFINITY;
    td_rank last = TD_NO_RANK;
    TD_SHARE (i, n) {
        const double distance = td_distance(typical, td_list(row)[i]);
        if (distance < radius &&
            td_suffices(row, typical, td_places(row, n, td_band(typical, distance)))) {
            radius = distance;
            last = td_list(row)[i];
        }
    }
    const int64_t nearness = -(int64_t)td_double_bits(radius);
    return td_team_max(nearness == td_team_max(nearness) ? last : TD_NO_RANK);
}

/* With a rough centre and target, the band is sure if only one value lies near its edge, and those
 * inside that one clearly fall short. A member's own. */
TD_INLINE bool td_band_is_sure(const td_row *row, uint32_t n, td_typical typical, td_rank last,
                               double margin) {
    const double radius = td_distance(typical, last);
    const td_range value = {td_ties_floor(last), td_ties_ceiling(last)};
    const td_stretch edge = td_places(row, n, value);
    const td_stretch inner = td_places(row, n, td_band(typical, radius - margin));
    const td_stretch outer = td_places(row, n, td_band(typical, radius + margin));
    typical.target *= 1 - 4 * TD_ROUGH;
    return outer.end - outer.start == inner.end - inner.start + edge.end - edge.start &&
           !td_suffices(row, typical, inner);
}

/* The radius, if the best tokens show it, and otherwise -1. Sets *broad if they are too few. */
TD_NOINLINE double td_radius_from_list(td_row *row, td_kept *kept, td_typical typical, bool exact,
                                       bool *broad) {
    const double margin = TD_TYPICAL_TIE + (exact ? 0 : 2 * td_centre_margin(typical.centre));
    typical.target *= exact ? 1 : 1 + 2 * TD_ROUGH;
    for (uint32_t m = TD_TYPICAL_FIRST; m <= row->list_size; m *= 10) {
        *kept = td_list_best(row, *kept, m);
        td_sum_weights(row, typical.scale, kept->listed);
        const td_rank last = td_last_typical(row, kept->listed, typical);
        const double radius = last == TD_NO_RANK ? INFINITY : td_distance(typical, last);
        if (!td_is_listed(*kept) && td_band(typical, radius + margin).lo < kept->listed_to)
            continue;
        const bool sure = exact || (last != TD_NO_RANK &&
                                    td_band_is_sure(row, kept->listed, typical, last, margin));
        return sure ? radius : -1;
    }
    *broad = true;
    return -1;
}

/* The ranks that typical sampling keeps. May change what is listed. */
TD_NOINLINE td_range td_typical_range(td_row *row, td_kept *kept, td_scale scale) {
    td_typical typical = {scale, 0, 0, row->settings.min_keep};
    const double share = row->settings.typical_p * TD_SLACK;
    double radius = -1;
    bool broad = false;
    for (int exact = TD_ON(row, EXACT) || td_is_listed(*kept); exact < 2 && radius < 0 && !broad;
         exact++) {
        const td_totals totals = td_mass_and_moment(row, *kept, scale, exact);
        typical.centre = td_centre(totals);
        typical.target = share * totals.mass;
        broad = !td_is_listed(*kept) && td_log(totals.mass) - typical.centre >= TD_TYPICAL_LISTED;
        if (!broad)
            radius = td_radius_from_list(row, kept, typical, exact, &broad);
    }
    if (radius < 0) {
        *kept = td_unlisted(*kept);
        radius = td_radius_from_row(row, kept->range, &typical, share);
    }
    return td_meet(kept->range, td_band(typical, radius + TD_TYPICAL_TIE));
}

TD_NOINLINE td_kept td_apply_typical(td_row *row, td_kept kept) {
    kept = td_list_if_few(row, kept);
    const td_range range = td_typical_range(row, &kept, td_filter_scale(row, kept.max));
    return td_drop_above(row, td_cut(row, kept, range.lo), range.hi, false);
}

#endif
