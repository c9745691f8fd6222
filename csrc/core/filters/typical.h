/* Typical sampling: the band of values around the centre whose weight first reaches a target. */
#ifndef TD_CORE_FILTERS_TYPICAL_H
#define TD_CORE_FILTERS_TYPICAL_H

#include "core/filters/cuts.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/narrow.h"
#include "core/select/select.h"
#include "core/select/totals.h"
#include "core/select/within.h"

#define TD_TYPICAL_TIE 0x1p-20 /* distances this close to the last one's are kept with it */
#define TD_TYPICAL_FAR 64.0    /* tokens about this far from the centre weigh nothing together */
#define TD_TYPICAL_LISTED 6.0  /* from this entropy on, the best tokens rarely hold the band */
#define TD_TYPICAL_FIRST 96    /* of them, that are listed first */

typedef struct td_typical {
    td_scale scale;
    double centre, target;
    int64_t min_keep;
} td_typical;

/* The first four are a member's own. */

TD_INLINE double td_distance(td_typical typical, td_rank rank) {
    return fabs(td_log_weight(typical.scale, td_rank_value(rank)) - typical.centre);
}

/* The values within `radius`, and by a hair more, so that a token lies within its own distance. */
TD_NOINLINE td_range td_band(td_typical typical, double radius) {
    radius += (1 + fabs(radius) - typical.centre) * 0x1p-46;
    td_range band = {td_log_weight_floor(typical.scale, typical.centre - radius),
                     td_log_weight_floor(typical.scale, typical.centre + radius) - 1};
    return band;
}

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

/* The radius, if the best tokens show it, and otherwise -1. */
TD_NOINLINE double td_radius_from_list(td_row *row, td_kept *kept, td_typical typical, bool exact) {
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
    return -1;
}

/* Radix selection runs on the bits of a distance plus TD_TYPICAL_FAR, which are evenly spaced below
 * twice that. They are negated, so that the closest token ranks first. */
TD_INLINE td_rank td_nearness(double distance) {
    return -(td_rank)td_double_bits(distance + TD_TYPICAL_FAR);
}

TD_INLINE double td_nearness_distance(td_rank nearness) {
    return td_bits_double((uint64_t)-nearness) - TD_TYPICAL_FAR;
}

/* The distance at which the mass, or the count, reaches `target`. It takes a few passes, whatever
 * the row. Overwrites the shortlist. */
TD_NOINLINE double td_radius_from_row(td_row *row, td_range range, td_typical typical,
                                      double target, bool by_mass) {
    const td_range any = {td_nearness(by_mass ? TD_TYPICAL_FAR - 1 : INFINITY), td_nearness(0)};
    td_bracket bracket = td_open_bracket(any, row->count);
    while (td_is_wide(bracket, 0)) {
        const double nearest = td_nearness_distance(bracket.range.hi);
        const td_range inner = td_band(typical, nearest - (1 + nearest - typical.centre) * 0x1p-40);
        const td_range outer =
            td_meet(range, td_band(typical, td_nearness_distance(bracket.range.lo)));
        const uint32_t queued = td_queue_reaching(row, outer.lo);
        td_histogram histogram = td_clear_histogram(row, bracket.range, TD_BINS, by_mass);
        TD_EACH_QUEUED (g, row, queued) {
            float buffer[TD_SPAN];
            const float *span = td_read_span(row, g, buffer);
            TD_EACH_BIT (j, td_ranks_within(row, g, span, outer) &
                                ~td_values_within(row, g, span, inner)) {
                const float x = td_pick(span, j);
                const td_rank nearness = td_nearness(td_distance(typical, td_rank_floor(x)));
                if (!td_within(bracket.range, nearness))
                    continue;
                const uint32_t bin = td_tally(&histogram, nearness);
                if (by_mass)
                    td_tally_mass(&histogram.masses[3 * bin], td_weight(typical.scale, x));
            }
        }
        td_merge_histograms(&histogram, by_mass);
        bracket = td_pick_bin(row, &histogram, bracket, target, by_mass);
    }
    return bracket.inside ? td_nearness_distance(bracket.range.lo) : INFINITY;
}

/* The ranks that typical sampling keeps. May change what is listed. */
TD_NOINLINE td_range td_typical_range(td_row *row, td_kept *kept, td_scale scale) {
    td_typical typical = {scale, 0, 0, row->settings.min_keep};
    double radius = -1;
    for (int exact = TD_ON(row, EXACT) || td_is_listed(*kept); exact < 2 && radius < 0; exact++) {
        const td_totals totals = td_mass_and_moment(row, *kept, scale, exact);
        typical.centre = td_centre(totals);
        typical.target = row->settings.typical_p * TD_SLACK * totals.mass;
        if (td_is_listed(*kept) || log(totals.mass) - typical.centre < TD_TYPICAL_LISTED)
            radius = td_radius_from_list(row, kept, typical, exact);
    }
    if (radius < 0) {
        *kept = td_unlisted(*kept);
        if (typical.target > 0)
            radius = td_radius_from_row(row, kept->range, typical, typical.target, true);
        if (typical.target <= 0 || typical.min_keep > 1) {
            double far =
                td_radius_from_row(row, kept->range, typical, (double)typical.min_keep, false);
            radius = TD_MAX(radius, far);
        }
    }
    return td_meet(kept->range, td_band(typical, radius + TD_TYPICAL_TIE));
}

TD_NOINLINE td_kept td_apply_typical(td_row *row, td_kept kept) {
    kept = td_list_if_few(row, kept);
    const td_range range = td_typical_range(row, &kept, td_filter_scale(row, kept.max));
    return td_drop_above(row, td_cut(row, kept, range.lo), range.hi);
}

#endif
