/* Top-p's test of one token, for logits whose summary has no masses. An exponential for each token
 * costs several reads of the row, and a straight line between the powers of two settles nearly
 * every test. */
#ifndef TD_CPU_GUESS_H
#define TD_CPU_GUESS_H

#include "core/filters/nucleus.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/list.h"
#include "core/select/rough_totals.h"
#include "core/select/within.h"
#include "cpu/chains.h"

/* A guessed weight over the true one lies between these, with room for rounding. */
#define TD_GUESS_LEAST 0.999
#define TD_GUESS_MOST 1.063

#define TD_SURE_OCTAVES                                                      \
    2 /* below the token, down to which a chained row's maxima are made sure \
       */

typedef struct td_guess {
    td_vec reaching, all;
} td_guess;

/* The guessed weight of a span, and of its values that reach `floor`. */
TD_INLINE td_guess td_guess_span(td_scale scale, const float *span, float floor) {
    td_guess guess = {td_vec_splat(0), td_vec_splat(0)};
    TD_EACH_VEC (j) {
        /* From 512 to 1024, a float32's low 23 bits are its excess over 512 in fixed point. Moved
         * up, that number's whole part is an exponent and its fraction a mantissa. */
        td_vec x = td_vec_load(span + j);
        td_vec fixed = td_vec_fma(x - scale.max, td_vec_splat(scale.fine), td_vec_splat(512 + 127));
        td_vec weight = td_bits_vec(td_vec_bits(td_vec_max(fixed, td_vec_splat(512 + 1))) << 9);
        guess.reaching += td_vec_if_reach(x, td_vec_splat(floor), weight);
        guess.all += weight;
    }
    return guess;
}

/* With `before` and `total` guessed, the latter perhaps from only some of the row's tokens. */
TD_INLINE td_verdict td_compare_guess(double before, double total, double share) {
    double rest = total - before, margin = total * TD_ROUGH;
    before *= 1 - share;
    if (before * TD_GUESS_MOST < share * (rest - margin) * TD_GUESS_LEAST)
        return TD_INSIDE;
    return before * TD_GUESS_LEAST > share * (rest + margin) * TD_GUESS_MOST ? TD_OUTSIDE
                                                                             : TD_TOO_CLOSE;
}

/* The guessed weight of the groups of a span that `which` names, read with their patches, or else
 * with only those that are built. */
TD_INLINE double td_guess_groups(const td_row *row, td_scale scale, uint32_t start, td_bits which,
                                 bool patched) {
    td_vec sum = td_vec_splat(0);
    TD_EACH_BIT (j, which) {
        float buffer[TD_SPAN];
        const uint32_t g = start + (uint32_t)j;
        const float *span =
            patched ? td_read_span(row, g, buffer) : td_read_through_edits(row, g, buffer);
        sum += td_guess_span(scale, span, 0).all;
    }
    return td_vec_fold_sum(sum);
}

/* Bounds the guessed total, given that of the groups that reach `value`. A group that is still
 * chained weighs no less without its penalties, and so counts only in the upper bound. */
TD_NOINLINE void td_guess_total(td_row *row, td_scale scale, float value, double total) {
    const float *max = row->scratch.max;
    const bool spares = row->edits & TD_F(CHAINED) && !(row->edits & TD_F(SPARSE_BIAS));
    double unsure = 0;
    for (uint32_t start = 0; start < row->groups; start += TD_SPAN) {
        const td_bits some = td_reach(max + start, -FLT_MAX) & ~td_reach(max + start, value);
        const td_bits spared = spares ? some & td_chained_groups(row, start) : 0;
        total += td_guess_groups(row, scale, start, some & ~spared, true);
        unsure += td_guess_groups(row, scale, start, spared, false);
    }
    row->guessed[0] = (float)total;
    row->guessed[1] = (float)(total + unsure);
}

/* Whether the maxima of the groups that do not reach `value` bring the total, from `opened`, to one
 * that has the token inside. As a rule a few of them do. */
TD_INLINE bool td_maxima_suffice(const td_row *row, td_nucleus nucleus, float value, double ahead,
                                 double opened) {
    for (uint32_t g = 0; td_compare_guess(ahead, opened, nucleus.share) != TD_INSIDE;
         g += TD_SPAN) {
        if (g >= row->groups)
            return false;
        float buffer[TD_SPAN];
        const float *sure = row->scratch.max + g;
        if (row->edits & TD_F(CHAINED)) {
            td_keep(~td_chained_groups(row, g), sure, -INFINITY, buffer);
            sure = buffer;
        }
        const td_guess guess = td_guess_span(nucleus.scale, sure, value);
        opened += td_vec_fold_sum(guess.all - guess.reaching);
    }
    return true;
}

TD_NOINLINE td_verdict td_guess_nucleus(td_row *row, td_nucleus nucleus, td_range before) {
    const td_scale scale = nucleus.scale;
    if (scale.coarse != 1 || !td_covers_row(row, nucleus.base))
        return TD_TOO_CLOSE;
    const float value = td_rank_value(before.lo);
    if (row->edits & TD_F(CHAINED))
        td_follow_chains(row, value - TD_SURE_OCTAVES / scale.fine);
    td_long_sum above = {td_vec_splat(0), 0}, total = above;
    uint32_t terms = 0, queued = td_queue_reaching(row, before.lo);
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN], tied[TD_SPAN];
        const float *span = td_read_span(row, g, buffer), *ahead = span;
        const float floor = td_floor_in_span(row, g, &ahead, before.lo, tied);
        td_guess guess = td_guess_span(scale, span, floor);
        if (ahead != span)
            guess.reaching = td_guess_span(scale, ahead, floor).reaching;
        td_add_to(&above, terms, guess.reaching);
        td_add_to(&total, terms++, guess.all);
    }
    const double ahead = td_my_sum(above), opened = td_my_sum(total), share = nucleus.share;

    if (td_maxima_suffice(row, nucleus, value, ahead, opened))
        return TD_INSIDE;
    if (row->guessed[1] == 0)
        td_guess_total(row, scale, value, opened);
    if (td_compare_guess(ahead, row->guessed[1], share) == TD_OUTSIDE)
        return TD_OUTSIDE;
    return td_compare_guess(ahead, row->guessed[0], share) == TD_INSIDE ? TD_INSIDE : TD_TOO_CLOSE;
}

#endif
