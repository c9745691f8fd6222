/* A finish for logits whose results need top-p's exact cut. Their total is tallied. Layers of ever
 * lighter tokens are weighed in float64, with no sort, until one holds the cut; only the few tokens
 * near the cut are then listed. A call that is too close is left to the general finish. */
#ifndef TD_CPU_CUT_H
#define TD_CPU_CUT_H

#include "core/draw/draw.h"
#include "core/filters/chain.h"
#include "core/filters/nucleus.h"
#include "core/output/faults.h"
#include "core/output/filtered.h"
#include "core/output/logprobs.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/select.h"
#include "core/select/sort.h"
#include "core/summary/summary.h"
#include "cpu/tally.h"

#define TD_LAYER_BINS 512
#define TD_STAGED 256 /* values that are weighed together */

TD_INLINE bool td_can_cut(const td_row *row) {
    const td_features served = TD_F(TOP_P) | TD_F(MIN_P) | TD_F(JOINT) | TD_F(TRANSFORMERS_TIES) |
                               TD_PATCHES | TD_MASKS | TD_F(DENSE_BIAS) | TD_F(KEPT_LOGPROBS) |
                               TD_F(FILTERED) | TD_F(MANY_DRAWS) | TD_SOURCES;
    return td_has(row, TD_F(KEPT_LOGPROBS) | TD_F(FILTERED)) && TD_ON(row, TOP_P) &&
           td_has_only(row, served) && row->settings.top_p > 0 && td_can_tally(row);
}

/* The tokens whose values lie from `least` to just below `ceiling`, in bins of equal width. */
typedef struct td_layer {
    float least, ceiling;
    double top, bins_a_unit;
    uint32_t bins;
    td_totals above, within;
    td_totals *each;
} td_layer;

TD_INLINE int32_t td_bin_in(const td_layer *layer, float x) {
    const double bin = (layer->top - x) * layer->bins_a_unit, last = layer->bins - 1;
    return (int32_t)TD_MIN(TD_MAX(bin, 0), last); /* also if the input changes during the call */
}

TD_INLINE void td_add_totals(td_totals *to, td_totals more) {
    to->mass += more.mass;
    to->moment += more.moment;
    to->count += more.count;
}

TD_NOINLINE void td_weigh_staged(const td_layer *to, td_scale scale, const float *values,
                                 uint32_t n) {
    const td_layer layer = *to;
    double weights[TD_STAGED + TD_SPAN], moments[TD_STAGED + TD_SPAN];
    int32_t bins[TD_STAGED + TD_SPAN];
#pragma omp simd
    for (size_t i = 0; i < n; i++) {
        const double exponent = td_exponent(scale, values[i]);
        weights[i] = td_exp(exponent);
        moments[i] = weights[i] * exponent;
        bins[i] = td_bin_in(&layer, values[i]);
    }
    for (size_t i = 0; i < n; i++)
        td_add_totals(&layer.each[bins[i]], (td_totals){weights[i], moments[i], 1});
}

/* Moves on to the layer below, which reaches down to `least`. */
TD_INLINE void td_weigh_layer(const td_row *row, td_layer *layer, td_scale scale, float least,
                              uint32_t bins) {
    const float ceiling = layer->ceiling = layer->least;
    td_add_totals(&layer->above, layer->within);
    layer->least = least;
    layer->top = TD_MIN(ceiling, scale.max);
    layer->bins = bins;
    layer->bins_a_unit = bins / (layer->top - least + 0x1p-200);
    memset(layer->each, 0, bins * sizeof *layer->each);

    float staged[TD_STAGED + TD_SPAN];
    uint32_t n = 0;
    const uint32_t queued = td_queue(row, row->scratch.max, least);
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        td_bits bits = td_reach(span, least);
        if (ceiling < INFINITY)
            bits &= ~td_reach(span, ceiling);
        /* Four at a time, since a loop that ends at a different turn each time costs more. */
        float *to = staged + n;
        n += td_count_ones(bits);
        do {
            TD_UNROLL
            for (int i = 0; i < 4; i++, bits &= bits - 1)
                *to++ = span[td_lowest_bit(bits | UINT64_C(1) << 63)];
        } while (bits);
        if (n >= TD_STAGED) {
            td_weigh_staged(layer, scale, staged, n);
            n = 0;
        }
    }
    td_weigh_staged(layer, scale, staged, n);
    layer->within = (td_totals){0, 0, 0};
    for (uint32_t bin = 0; bin < bins; bin++)
        td_add_totals(&layer->within, layer->each[bin]);
}

/* How far below this layer, in ln w, the tokens that are left would weigh just `dropped`, if their
 * weight went on falling by a power law as it does in the layer's last quarter. */
TD_INLINE double td_guess_descent(const td_layer *layer, td_scale scale, double left,
                                  double dropped) {
    double last = 0;
    for (uint32_t bin = layer->bins - layer->bins / 4; bin < layer->bins; bin++)
        last += layer->each[bin].mass;
    const double width = (layer->top - layer->least) * scale.inverse / 4;
    return last > 0 && left > dropped ? width * log(left / dropped) / log1p(last / left) : 0;
}

/* Weighs layers until they reach `target`. False if the row's weight is not as it was tallied. */
TD_INLINE bool td_find_layer(const td_row *row, td_layer *layer, td_scale scale, double target) {
    const double total = row->tally.mass, dropped = total - target;
    if (dropped <= 0)
        return false;
    /* All the tokens that are lighter than this weigh less than what the cut drops. */
    const double lightest = log(dropped / (2 * row->tally.count));
    double depth = TD_MIN(log(dropped * TD_FIRST_PART), -1);
    for (int tries = 0; tries < 4; tries++) {
        depth = tries < 3 ? TD_MAX(depth, lightest) : lightest;
        const float least = td_saturate(scale.max + TD_MIN(depth, 0) / scale.inverse);
        td_weigh_layer(row, layer, scale, least, tries ? TD_LAYER_BINS : TD_LAYER_BINS / 8);
        const double weighed = layer->above.mass + layer->within.mass;
        if (weighed >= target)
            return true;
        const double descent = td_guess_descent(layer, scale, total - weighed, dropped);
        depth -= descent > 0 ? descent + 0.25 : 3;
    }
    return false;
}

/* The rank at which the running mass reaches any target within `margin` of this one, with the
 * totals down to there; TD_NO_RANK if the targets differ in that, or too many tokens lie near. */
TD_NOINLINE td_rank td_cut_in_layer(td_row *row, const td_layer *layer, td_scale scale,
                                    double target, double margin, td_totals *kept) {
    uint32_t bin = 0;
    for (*kept = layer->above;
         bin < layer->bins - 1 && kept->mass + layer->each[bin].mass < target;)
        td_add_totals(kept, layer->each[bin++]);
    const td_totals inside = layer->each[bin];
    if (kept->mass >= target - margin || inside.count > row->list_size ||
        inside.mass < 2 * margin * inside.count)
        return TD_NO_RANK;

    const td_range whole = {td_rank_floor(layer->least), td_rank_floor(layer->ceiling) - 1};
    const td_range around = {td_floor_at(layer->top, -(bin + 1.001) / layer->bins_a_unit),
                             td_floor_at(layer->top, -(bin - 0.001) / layer->bins_a_unit) - 1 +
                                 TD_ONE_VALUE};
    td_rank *ranks = td_unsorted(row);
    const uint32_t near = td_gather_range(row, td_meet(whole, around), ranks, row->list_size);
    uint32_t n = 0;
    for (uint32_t i = 0; near <= row->list_size && i < near; i++) {
        ranks[n] = ranks[i];
        n += td_bin_in(layer, td_rank_value(ranks[i])) == (int32_t)bin;
    }
    td_sort(row, n);
    for (uint32_t i = 0; i < n && kept->mass < target - margin; i++) {
        const double exponent = td_exponent(scale, td_rank_value(td_list(row)[i]));
        const double weight = td_exp(exponent);
        td_add_totals(kept, (td_totals){weight, weight * exponent, 1});
        if (kept->mass >= target + margin)
            return td_list(row)[i];
    }
    return TD_NO_RANK;
}

/* The last rank of the nucleus, and its totals; or TD_NO_RANK. */
TD_NOINLINE td_rank td_cut_tallied(td_row *row, td_scale scale, td_totals *kept) {
    if (row->tally.count > row->list_size && row->tally.mass >= row->tally.count)
        return TD_NO_RANK; /* all tie, and would share a bin */
    td_totals bins[TD_LAYER_BINS];
    td_layer layer = {.least = INFINITY, .each = bins};
    const double share = row->settings.top_p * TD_SLACK, total = row->tally.mass;
    const double margin = td_tally_error(row->tally);
    if (!td_find_layer(row, &layer, scale, share * (total + margin)))
        return TD_NO_RANK;
    const td_rank last = td_cut_in_layer(row, &layer, scale, share * total, margin, kept);
    if (last != TD_NO_RANK)
        return last;
    /* The layers are exact but for their sums' roundings, so only what lies below them errs. */
    td_totals heavy = layer.above;
    td_add_totals(&heavy, layer.within);
    const td_totals light = td_tally_below(row, scale, layer.least);
    const double rounded = total * (0x1p-38 + heavy.count * 0x1p-52);
    return td_cut_in_layer(row, &layer, scale, share * (heavy.mass + light.mass),
                           td_tally_error(light) + rounded, kept);
}

/* For a row that is patched, summarised and tallied. False if it is left to td_finish, as a bad one
 * is. */
TD_NOINLINE bool td_finish_by_cut(td_row *row) {
    const float max = row->tally_max;
    if (td_is_bad(row, max))
        return false;
    const td_scale scale = td_filter_scale(row, max);
    td_totals totals;
    const td_rank last = td_cut_tallied(row, scale, &totals);
    if (last == TD_NO_RANK)
        return false;
    td_note_route(row->plan, TD_ROUTE_cut);
    td_filtered filtered = {.kept = td_cut(row, td_candidates(row, max), last)};
    if (TD_ON(row, MIN_P))
        filtered.kept = td_apply_min_p(row, filtered.kept, scale);
    row->tally = totals;
    row->tallied = filtered.kept.range.lo == last;
    if (TD_ON(row, FILTERED)) {
        td_report_filtered(row, filtered.kept, scale);
    } else {
        /* A few tokens are quicker to list than all the groups are to time. */
        if (totals.count * 32 <= row->groups || TD_ON(row, MANY_DRAWS) || !row->tallied)
            filtered.kept = td_try_listing(row, filtered.kept, TD_FEW_TOKENS);
        td_report(row, filtered.kept, max, td_draw(row, &filtered, scale));
    }
    td_close(row->plan, row);
    return true;
}

#endif
