/* The exact cut, by count or by mass, in one pass and with no sort. A sample guesses a sieve, the
 * row is sifted, and the cut is searched for in the pile. A close call is left to the core. */
#ifndef TD_CPU_CUT_H
#define TD_CPU_CUT_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/census.h"
#include "core/select/exact_cut.h"
#include "core/select/list.h"
#include "cpu/heights.h"
#include "cpu/pile.h"
#include "cpu/sieve.h"
#include "cpu/sift.h"
#include "cpu/vectors.h"
#include "cpu/weigh.h"

#define TD_CUT_SERVES                                                               \
    (TD_F(GREEDY) | TD_FILTERS | TD_ORDERS | TD_TIE_RULES | TD_PATCHES | TD_MASKS | \
     TD_F(DENSE_BIAS) | TD_F(IDS) | TD_OUTCOMES | TD_SOURCES)

/* Where a cut stands: the totals above some value, and how much more it wants, within a margin. */
typedef struct td_standing {
    td_totals above;
    double wanted, margin;
    double piled; /* the pile's mass, if `wanted` was worked out from its measures */
} td_standing;

/* That of a pile's measures, which are fine weights rounded twice more. */
#define TD_PILE_ERROR (0x1p-24 * 4)

/* What a measured pile has from `value` up. */
TD_NOINLINE td_totals td_pile_totals(const td_pile *pile, td_scale scale, float value) {
    td_lane_sums masses = {0}, moments = {0};
    for (size_t start = 0; start < pile->n; start += TD_SPAN) {
        td_vec moment = td_vec_splat(0);
        TD_EACH_VEC (j) {
            const td_vec x = td_vec_load(pile->values + start + j), floor = td_vec_splat(value);
            const td_vec weight =
                td_vec_if_reach(x, floor, td_vec_load(pile->measures + start + j));
            td_add_lanes(&masses, weight);
            moment = td_vec_fma(weight, td_vec_if_reach(x, floor, x - scale.max), moment);
        }
        td_add_lanes(&moments, moment);
    }
    return (td_totals){td_fold_lanes(&masses), td_fold_lanes(&moments) * scale.inverse,
                       td_count_piled(pile, 0, pile->n, value)};
}

#define TD_MOST_SHALLOW                                                       \
    6000 /* tokens; with more, over a tenth of the cuts are too close to call \
          */

typedef struct td_guessed_sieve {
    td_sieve sieve;
    bool shallow;   /* it has no ceiling, and few tokens */
    uint32_t piled; /* so many, if they are in the pile already, and measured */
} td_guessed_sieve;

/* `all` has the values that count. */
TD_INLINE td_guessed_sieve td_guess_by_sample(td_row *row, td_range range, td_aim aim,
                                              const td_fine *fine, td_sieve all, float doubt,
                                              bool fine_only) {
    const td_sample sample = td_take_sample(row, range.lo, fine);
    const double light = sample.rest.sum + doubt * sqrtf(sample.rest.squares);
    if (!fine_only && sample.heavy && light * aim.amount < sample.head * (1 - aim.amount))
        return (td_guessed_sieve){{sample.ceiling, INFINITY}, true, sample.heavy};
    const uint32_t few = fine && !fine_only ? TD_MIN(row->count / 8, TD_MOST_SHALLOW) : 0;
    const td_sieve sieve =
        td_guess_sieve(&sample, row->logits, td_rank_value(range.hi), aim, all, doubt, few);
    return (td_guessed_sieve){sieve, sample.pile.n && td_count_sampled(&sample, sieve.least) < few,
                              0};
}

/* Sifts the row. The margin leaves out the error of the mass that the pile has above the cut. */
TD_INLINE td_standing td_stand_above(td_row *row, td_range range, td_aim aim, const td_fine *fine,
                                     td_guessed_sieve guess, td_pile *pile) {
    const double share = aim.amount;
    if (!fine) {
        const uint32_t above = td_sift(row, range.lo, NULL, guess.sieve, pile, NULL);
        return (td_standing){{0, 0, above}, aim.amount - above, 0, 0};
    }
    if (guess.shallow) { /* each token near the cut weighs so much that the rest can be rough */
        if (!(pile->n = guess.piled))
            td_sift(row, range.lo, NULL, guess.sieve, pile, NULL);
        const double edge = td_weight(aim.scale, guess.sieve.least);
        const td_scale below =
            td_scale_by(row->logits, guess.sieve.least,
                        row->logits ? aim.scale.inverse : 1 / (double)guess.sieve.least);
        if (pile->n <= pile->room && below.coarse == 1) {
            td_measure_pile(pile, pile->n * (guess.piled != 0), fine, (float)fine->unit);
            const double heavy = td_pile_totals(pile, aim.scale, guess.sieve.least).mass;
            const double capped = td_weigh_row(row, range.lo, below),
                         light = TD_MAX(capped - pile->n, 0);
            return (td_standing){{0, 0, 0},
                                 share * (heavy + light * edge),
                                 edge * td_light_error(light, pile->n, row->count),
                                 heavy};
        }
        pile->n = 0;
    }
    td_sifted sifted = {0};
    const uint32_t count = td_sift(row, range.lo, fine, guess.sieve, pile, &sifted);
    const td_totals above = {td_fold_lanes(&sifted.above) * fine->unit,
                             td_fold_lanes(&sifted.moment) * fine->unit * aim.scale.inverse, count};
    const double gained = share * td_fold_lanes(&sifted.rest) * fine->unit,
                 lost = (1 - share) * above.mass;
    return (td_standing){above, gained - lost, (gained + lost) * TD_FINE_ERROR, 0};
}

/* The token of this value that has n of them before it, or TD_NO_RANK. For a row without `ids`. */
TD_INLINE td_rank td_nth_tie(td_row *row, float value, uint32_t n) {
    const uint32_t queued = td_queue_reaching(row, td_rank_floor(value));
    const bool rising = row->flip == TD_LOWEST_ID_FIRST;
    const float next = td_next_value(value);
    for (uint32_t i = 0; i < queued; i++) {
        float buffer[TD_SPAN];
        const uint32_t g = row->scratch.queue[rising ? i : queued - 1 - i];
        const float *span = td_read_span(row, g, buffer);
        td_bits bits = td_reach(span, value) & ~td_reach(span, next);
        const uint32_t ties = td_count_ones(bits);
        if (n < ties) {
            for (uint32_t skipped = rising ? n : ties - 1 - n; skipped; skipped--)
                bits &= bits - 1;
            return td_rank_of(value, row->first_id + td_slot(g, td_lowest_bit(bits)), row->flip);
        }
        n -= ties;
    }
    return TD_NO_RANK;
}

/* The cut, if it surely lies among the `ties` tokens of this value, for a standing just above them.
 */
TD_INLINE td_rank td_cut_at_value(td_row *row, td_range range, td_aim aim, td_standing standing,
                                  float value, uint32_t ties) {
    const double each = aim.by_mass ? td_weight(aim.scale, value) : 1;
    const double count = ceil((standing.wanted - standing.margin) / each);
    if (!(count >= 1 && count <= ties) ||
        count != ceil((standing.wanted + standing.margin) / each) ||
        (count < ties && TD_ON(row, IDS)))
        return TD_NO_RANK;
    const td_rank last = count < ties ? td_nth_tie(row, value, (uint32_t)count - 1)
                                      : TD_MAX(td_rank_floor(value), range.lo);
    if (last == TD_NO_RANK)
        return last;
    const td_totals above = standing.above;
    const td_survey survey = {
        .mass_above = above.mass, .moment_above = above.moment, .above = (uint32_t)above.count};
    td_note_route(row, TD_ROUTE_cut);
    return td_note_cut(
        row, last, aim, survey,
        (td_totals){count * each, count * each * td_exponent(aim.scale, value), count});
}

TD_INLINE td_range td_ranks_of_values(float least, float most) {
    return (td_range){td_rank_floor(least), td_ties_ceiling(td_rank_floor(most))};
}

/* For a measured pile whose whole holds the cut. */
TD_INLINE td_rank td_cut_in_pile(td_row *row, td_range range, td_aim aim, const td_fine *fine,
                                 const td_pile *pile, td_layer whole, td_standing standing,
                                 td_range *part) {
    const float wanted = (float)standing.wanted;
    const td_layer found = td_find_in_pile(pile, row->logits, whole, wanted);
    const td_totals higher = td_pile_totals(pile, aim.scale, td_next_value(found.most));
    const double ties = td_count_piled(pile, 0, pile->n, found.most) - higher.count;
    standing.above.mass += higher.mass;
    standing.above.moment += higher.moment;
    standing.above.count += higher.count;
    standing.wanted -= higher.mass;
    /* Measures that also went into the total cancel, but for the share that is dropped. */
    const double doubtful =
        standing.piled > 0 ? standing.piled - aim.amount * higher.mass : higher.mass;
    standing.margin += fine ? doubtful * TD_PILE_ERROR + higher.mass * 0x1p-36 : 0;
    const td_rank last = td_cut_at_value(row, range, aim, standing, found.most, (uint32_t)ties);
    if (last == TD_NO_RANK) {
        const float slack = (float)standing.margin + (fine ? wanted * 0x1p-16f : 0);
        *part = td_ranks_of_values(td_close_in(pile, row->logits, whole, wanted + slack, 0).least,
                                   td_close_in(pile, row->logits, whole, wanted - slack, 0).most);
    }
    return last;
}

TD_NOINLINE td_rank td_cut_by_sifting(td_row *row, td_range range, td_aim aim, td_range *part) {
    if (!td_has_only(row, TD_CUT_SERVES) || !td_pile_places(row->plan) ||
        (aim.by_mass && !td_can_be_fine(aim.scale)))
        return TD_NO_RANK;
    td_fine scale;
    const td_fine *fine = aim.by_mass ? (scale = td_make_fine(aim.scale), &scale) : NULL;
    const td_sieve all = {TD_MAX(td_rank_value(range.lo), fine ? fine->lightest : -FLT_MAX),
                          INFINITY};
    bool fine_only = false; /* after a shallow cut was too close to call */
    for (int misses = 0; misses < 3; misses++) {
        const float doubt = (float)(3 << 2 * misses);
        const td_guessed_sieve guess =
            td_guess_by_sample(row, range, aim, fine, all, doubt, fine_only);
        const td_sieve sieve = guess.sieve;
        const float most =
            TD_MIN(td_rank_value(td_rank_floor(sieve.ceiling) - 1), td_rank_value(range.hi));
        td_pile pile = td_empty_pile(row);
        td_standing standing = td_stand_above(row, range, aim, fine, guess, &pile);
        if (!fine && standing.wanted > pile.n && sieve.least == all.least)
            return range.lo;
        if (standing.wanted <= 0 || pile.n == 0)
            continue;
        if (sieve.least == most) { /* one value, which needs no room */
            if (standing.wanted > pile.n * (fine ? td_weight(aim.scale, most) : 1))
                continue;
            *part = td_ranks_of_values(most, most);
            standing.margin += standing.piled * TD_PILE_ERROR;
            return td_cut_at_value(row, range, aim, standing, most, pile.n);
        }
        if (pile.n > pile.room)
            break;
        if (standing.piled == 0)
            td_measure_pile(&pile, 0, fine, fine ? (float)fine->unit : 1);
        const td_layer whole = td_whole_pile(&pile, most);
        if (standing.wanted > whole.through)
            continue;
        const td_rank last = td_cut_in_pile(row, range, aim, fine, &pile, whole, standing, part);
        if (last != TD_NO_RANK || !guess.shallow)
            return last;
        fine_only = true;
        misses--;
    }
    return TD_NO_RANK;
}

#endif
