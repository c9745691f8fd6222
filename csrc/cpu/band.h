/* Typical sampling's radius in a broad row of logits, in one pass. A sample guesses about where the
 * band's two edges lie. The tokens there and above are piled up while the row is weighed in
 * float64, and the band then grows over the pile a value at a time, from just inside a second
 * guess. */
#ifndef TD_CPU_BAND_H
#define TD_CPU_BAND_H

#include "core/filters/band.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/census.h"
#include "core/select/totals.h"
#include "cpu/cut.h"
#include "cpu/heights.h"
#include "cpu/pile.h"
#include "cpu/runs.h"
#include "cpu/sieve.h"
#include "cpu/sift.h"
#include "cpu/sums.h"
#include "cpu/vectors.h"

/* Minus the distances of a padded pile's values from a middle. */
TD_INLINE void td_fold_pile(const td_pile *pile, float middle, float *to) {
    for (size_t i = 0; i < pile->n + TD_SPAN - TD_LANES; i += TD_LANES) {
        const td_vec gap = td_vec_load(pile->values + i) - middle;
        td_vec_store(to + i, td_vec_min(gap, -gap));
    }
}

TD_INLINE float td_middle(td_typical typical) {
    return td_rank_value(td_log_weight_floor(typical.scale, typical.centre));
}

/* The pile has the tokens of `lower`, and those from `upper` up. `inner` is the mass of those
 * between. */
typedef struct td_edges {
    td_sieve lower;
    float upper;
    double inner;
} td_edges;

/* What a pile has in a sieve. */
TD_INLINE double td_exactly_piled(const td_pile *pile, td_scale scale, td_sieve sieve) {
    td_exact_sums sums = {0};
    for (size_t i = 0; i < pile->n; i += TD_RUN)
        td_weigh_exactly(pile->values + i, TD_MIN(pile->n - i, TD_RUN), scale, sieve.least,
                         TD_MAX(sieve.ceiling, sieve.least), &sums);
    return sums.mass.sum - sums.mass_above.sum;
}

/* Makes the centre and the target exact. */
TD_INLINE void td_pile_edges(td_row *row, td_rank lo, td_typical *typical, double share,
                             td_edges *edges, td_pile *pile) {
    const td_scale scale = typical->scale;
    const float lightest = td_rank_value(td_log_weight_floor(scale, TD_LEAST_EXPONENT));
    td_exact_sums sums = {0};
    td_runs runs;
    for (td_start_runs(row, lo, lightest, &runs); td_next_run(row, &runs);) {
        const float floor = TD_MAX(runs.floor, lightest),
                    ceiling = TD_MAX(edges->lower.ceiling, floor);
        td_pile_up_outside(pile, runs.values, runs.n, TD_MAX(edges->lower.least, floor), ceiling,
                           TD_MAX(edges->upper, floor));
        td_weigh_exactly(runs.values, runs.n, scale, floor, ceiling, &sums);
    }
    typical->centre = sums.moment * scale.inverse / sums.mass.sum;
    typical->target = share * sums.mass.sum;
    edges->inner = sums.mass_above.sum;
    if (pile->n <= pile->room)
        edges->inner -= td_exactly_piled(pile, scale, (td_sieve){edges->upper, INFINITY});
}

/* From a band that falls short. Returns -1 if it does not, or if the radius is not sure. */
TD_INLINE double td_grow_band(const td_pile *pile, td_typical typical, td_edges edges,
                              td_sieve band, bool whole) {
    const td_scale scale = typical.scale;
    band.least = TD_MIN(TD_MAX(band.least, edges.lower.least), edges.lower.ceiling);
    band.ceiling = TD_MAX(band.ceiling, edges.upper);
    double mass = edges.inner + td_exactly_piled(pile, scale, band), radius = -1;
    /* No token that is taken for granted may lie further than the last that is added. */
    const double below = typical.centre - td_exponent(scale, band.least);
    const double above =
        td_exponent(scale, td_rank_value(td_rank_floor(band.ceiling) - 1)) - typical.centre;
    const double granted = band.least < band.ceiling ? TD_MAX(below, above) : 0;
    float next[] = {td_probe(pile, band.least).most, td_probe(pile, band.ceiling).least};
    for (int steps = 0; steps < 32 && mass < typical.target; steps++) {
        const double down = td_distance(typical, td_rank_floor(next[0]));
        const double up = td_distance(typical, td_rank_floor(next[1]));
        const bool rises = up < down;
        const float value = next[rises], higher = td_next_value(value);
        if ((radius = TD_MIN(up, down)) > TD_TYPICAL_FAR ||
            (rises ? td_exponent(scale, value) < typical.centre
                   : td_exponent(scale, value) > typical.centre))
            return -1;
        mass += td_weight(scale, value) * (td_count_piled(pile, 0, pile->n, value) -
                                           td_count_piled(pile, 0, pile->n, higher));
        next[rises] = rises ? td_probe(pile, higher).least : td_probe(pile, value).most;
    }
    const bool piled = whole || radius <= typical.centre - td_exponent(scale, edges.lower.least);
    return mass >= typical.target && radius >= granted && piled ? radius : -1;
}

TD_NOINLINE double td_radius_by_sifting(td_row *row, td_range range, td_typical *typical,
                                        double share) {
    const td_scale scale = typical->scale;
    if (!td_has_only(row, TD_CUT_SERVES) || !scale.logits || !td_can_be_fine(scale) || !(share > 0))
        return -1;
    const td_fine fine = td_make_fine(scale);
    const td_aim aim = {share, true, scale};
    for (int doubt = 3; doubt <= 12; doubt *= 4) {
        td_sample sample = td_take_sample(row, range.lo, &fine);
        float middle = td_middle(*typical);
        td_pad_pile(&sample.pile);
        td_fold_pile(&sample.pile, middle, sample.pile.values);
        const td_sieve folded =
            td_guess_sieve(&sample, true, 0, aim, (td_sieve){-FLT_MAX, 0}, (float)doubt, 0);
        /* The centre is rough, and one heavy token may be all that the sieve holds. */
        const float spare = (float)(2 * td_centre_margin(typical->centre) / scale.inverse) +
                            fabsf(middle) * 0x1p-20f;
        const float near = TD_MAX(-folded.ceiling - spare, 0),
                    least = middle + folded.least - spare;
        td_edges edges = {{TD_MAX(least, -FLT_MAX), middle - near}, middle + near, 0};
        td_pile pile = td_empty_pile(row);
        td_pile_edges(row, range.lo, typical, share, &edges, &pile);
        if (pile.n > pile.room)
            break;
        const float wanted = (float)(typical->target - edges.inner);
        if (!pile.n || !(wanted > 0))
            continue;

        /* The third array of the room takes the distances. */
        const td_pile distances = {pile.measures + td_pile_places(row->plan), pile.measures, pile.n,
                                   pile.room};
        td_measure_pile(&pile, 0, &fine, (float)fine.unit);
        td_fold_pile(&pile, middle = td_middle(*typical), distances.values);
        const float guess = -td_find_in_pile(&distances, true, td_whole_pile(&distances, 0),
                                             wanted * (1 - 0x1p-15f))
                                 .most;
        const float inside = TD_MAX(guess - (fabsf(middle) + guess) * 0x1p-21f, 0);
        const double radius =
            td_grow_band(&pile, *typical, edges, (td_sieve){middle - inside, middle + inside},
                         edges.lower.least <= td_rank_value(range.lo));
        if (radius >= 0) {
            td_note_route(row, TD_ROUTE_cut);
            return radius;
        }
    }
    return -1;
}

#endif
