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

/* A guessed weight over the true one lies between these, with room for rounding. */
#define TD_GUESS_LEAST 0.999
#define TD_GUESS_MOST 1.063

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

TD_NOINLINE td_verdict td_guess_nucleus(td_row *row, td_nucleus nucleus, td_range before) {
    const td_scale scale = nucleus.scale;
    if (scale.coarse != 1 || !td_covers_row(row, nucleus.base))
        return TD_TOO_CLOSE;
    const float *max = row->scratch.max, value = td_rank_value(before.lo);
    td_long_sum above = {td_vec_splat(0), 0}, total = above;
    uint32_t terms = 0, queued = td_queue_reaching(row, before.lo);
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN], floor = 0;
        const float *span = td_read_span(row, g, buffer);
        bool decides = td_value_decides(row, g, before, &floor);
        td_guess guess = td_guess_span(scale, span, floor);
        if (!decides) {
            td_keep(td_ranks_within(row, g, span, before), span, -INFINITY, buffer);
            guess.reaching = td_guess_span(scale, buffer, floor).all;
        }
        td_add_to(&above, terms, guess.reaching);
        td_add_to(&total, terms++, guess.all);
    }

    /* As a rule the other groups' maxima alone outweigh enough of what lies before the token. */
    double maxima = 0;
    for (uint32_t g = 0; g < row->groups; g += TD_SPAN) {
        td_guess guess = td_guess_span(scale, max + g, value);
        maxima += td_vec_fold_sum(guess.all - guess.reaching);
    }
    if (td_compare_guess(td_my_sum(above), td_my_sum(total) + maxima, nucleus.share) == TD_INSIDE)
        return TD_INSIDE;

    for (uint32_t start = 0; start < row->groups; start += TD_SPAN) {
        td_bits some = td_reach(max + start, -FLT_MAX) & ~td_reach(max + start, value);
        TD_EACH_BIT (j, some) {
            float buffer[TD_SPAN];
            const float *span = td_read_span(row, start + (uint32_t)j, buffer);
            td_add_to(&total, terms++, td_guess_span(scale, span, value).all);
        }
    }
    return td_compare_guess(td_my_sum(above), td_my_sum(total), nucleus.share);
}

#endif
