/* The exact cut by mass: a rough histogram guesses where it lies, one pass in float64 weighs what
 * lies above that guess, and radix selection settles the rest. */
#ifndef TD_CORE_SELECT_BY_MASS_H
#define TD_CORE_SELECT_BY_MASS_H

#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/list.h"
#include "core/select/narrow.h"
#include "core/select/sort.h"
#include "core/select/within.h"

/* The guess bins a rough weight by its leading bits, 32 bins to an octave, and counts it in units
 * of 2^-31 of the total. */
#define TD_GUESS_UNITS 0x1p31
#define TD_GUESS_SHIFT 18
#define TD_GUESS_SLACK 0x1p-14 /* of the total: more than the guess errs by, but in vast rows */

TD_INLINE uint32_t td_weight_bin(float weight) {
    const uint32_t bin = (td_float_bits(1) - td_float_bits(weight) + 1024) >> TD_GUESS_SHIFT;
    return TD_MIN(bin, TD_BINS - 1);
}

/* The lowest rank of the values in this bin and those before it. */
TD_INLINE td_rank td_weight_bin_floor(td_scale scale, uint32_t bin) {
    return td_rough_weight_floor(
        scale, td_bits_float(td_float_bits(1) + 1024 - ((bin + 1) << TD_GUESS_SHIFT)));
}

/* Whole values that likely hold the cut. `total` is rough. Overwrites td_sums. */
TD_NOINLINE td_range td_guess_cut(td_row *row, td_range range, td_scale scale, double share,
                                  double total) {
    uint32_t *bins = (uint32_t *)td_near_pointer(row->scratch.bin_counts), mine = 0, all = 0;
    /* All the tokens that are lighter than this weigh less than what the cut drops. */
    const td_rank light =
        td_rough_weight_floor(scale, (float)((1 - share) * total) / (float)row->count);
    const float least = td_rank_value(TD_MAX(range.lo, light)),
                units = (float)(TD_GUESS_UNITS / total);
    td_team_sync(); /* members may still be reading the memory that the bins borrow */
    TD_SHARE (bin, TD_BINS)
        bins[bin] = 0;
    const uint32_t queued = td_queue(row, row->scratch.max, least);
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN], weights[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        const td_bits bits = td_reach(span, least);
        TD_EACH_VEC (j)
            td_vec_store(weights + j, td_vec_min(td_rough_weights(scale, td_vec_load(span + j)),
                                                 td_vec_splat(1)));
        TD_EACH_SET (j, bits)
            td_atomic_add(&bins[td_weight_bin(weights[j])], (uint32_t)(weights[j] * units + 0.5f));
    }
    td_crew_add_up(bins, TD_BINS, 1);

    const td_stretch stretch = td_my_stretch(TD_BINS);
    TD_ROLLED_IN_TEAMS
    for (uint32_t bin = stretch.start; bin < stretch.end; bin++)
        mine += bins[bin];
    const uint32_t early = (uint32_t)(TD_MAX(share - TD_GUESS_SLACK, 0) * TD_GUESS_UNITS);
    const uint32_t late = (uint32_t)((share + TD_GUESS_SLACK) * TD_GUESS_UNITS);
    uint32_t running = td_team_count(mine, &all), short_of_early = 0, short_of_late = 0;
    TD_ROLLED_IN_TEAMS
    for (uint32_t bin = stretch.start; bin < stretch.end; bin++) {
        running += bins[bin];
        short_of_early += running < early;
        short_of_late += running < late;
    }
    td_team_count(short_of_early << 16 | short_of_late, &all);
    const uint32_t first = all >> 16, last = all & 0xffff;
    const td_range guess = {last < TD_BINS - 1 ? td_weight_bin_floor(scale, last) : light,
                            first ? td_weight_bin_floor(scale, first - 1) - 1 : range.hi};
    return td_meet(range, guess);
}

/* A sum that carries what its additions round away. */
typedef struct td_careful_sum {
    double sum, lost;
} td_careful_sum;

TD_INLINE void td_add_carefully(td_careful_sum *to, double term) {
    const double corrected = term + to->lost, sum = to->sum + corrected;
    to->lost = corrected - (sum - to->sum);
    to->sum = sum;
}

/* The exact weight of a range and of what lies above a part of it, whose tokens are counted too.
 * The part ends on a whole value. */
TD_NOINLINE td_bracket td_weigh_around(td_row *row, td_range range, td_scale scale, td_range part) {
    const float above = td_rank_value(part.hi + 1), least = td_rank_value(part.lo);
    td_careful_sum total = {0, 0}, heavy = {0, 0};
    uint32_t inside = 0;
    const uint32_t queued = td_queue_reaching(row, range.lo);
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN], values[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        td_keep(td_ranks_within(row, g, span, range), span, row->blank, values);
        double all = 0, first = 0;
        if (scale.logits) {
            TD_EACH_ITEM (j, reduction(+ : all, first)) {
                const double weight = td_exp(td_exponent(scale, values[j]));
                all += weight;
                first += values[j] >= above ? weight : 0;
            }
        } else {
            TD_EACH_ITEM (j, reduction(+ : all, first)) {
                all += values[j] * scale.inverse;
                first += values[j] >= above ? values[j] * scale.inverse : 0;
            }
        }
        td_add_carefully(&total, all);
        td_add_carefully(&heavy, first);
        inside += td_count_ones(td_reach(values, least) & ~td_reach(values, above));
    }
    const td_totals mine = {total.sum, heavy.sum, (double)inside}, sums = td_crew_totals(mine);
    const td_bracket bracket = {part, sums.moment, sums.mass, (uint32_t)sums.count};
    return bracket;
}

/* The last token in a bracket with less than `target` before it; TD_NO_RANK if it lies outside the
 * bracket, unless `sure` that it does not. */
TD_INLINE td_rank td_settle_by_mass(td_row *row, td_bracket bracket, td_scale scale, double target,
                                    bool sure) {
    const uint32_t most = row->list_size;
    if (bracket.above >= target && !sure)
        return TD_NO_RANK;
    while (td_is_wide(bracket, most)) {
        const double above = bracket.above;
        const uint32_t queued = td_queue_reaching(row, bracket.range.lo);
        bracket = td_narrow(row, TD_MASS_FROM_QUEUE, queued, bracket, target, scale);
        if (!sure && above + bracket.total < target)
            return TD_NO_RANK;
        sure = true;
    }
    uint32_t n = td_gather_range(row, bracket.range, td_unsorted(row), most);
    n = TD_MIN(n, most);
    if (n == 0)
        return TD_NO_RANK;
    td_sort(row, n);
    td_sum_weights(row, scale, n);
    const uint32_t last = td_place_reaching(row, n, target - bracket.above);
    return last < n || sure ? td_list(row)[TD_MIN(last, n - 1)] : TD_NO_RANK;
}

/* The rank of the last token in a range with less than `share` of the range's weight before it.
 * `total` is that weight, roughly, or 0 if it is not known. Exact, and a few passes, whatever the
 * row. Overwrites the shortlist. */
TD_NOINLINE td_rank td_select_by_mass(td_row *row, td_range range, td_scale scale, double share,
                                      double total) {
    const bool guesses = total >= 0.5 && total <= TD_MAX_TOKENS;
    td_bracket bracket = td_weigh_around(
        row, range, scale, guesses ? td_guess_cut(row, range, scale, share, total) : range);
    const double target = share * bracket.total;
    for (int sure = !guesses; sure < 2; sure++) {
        const td_rank last = td_settle_by_mass(row, bracket, scale, target, sure);
        if (last != TD_NO_RANK)
            return last;
        bracket = td_open_bracket(range, row->count);
    }
    return range.lo; /* only if the input changes during the call */
}

#endif
