/* The rough race of a lineup, in which every token runs. Its noise is laid out with the groups'
 * after the tokens', so that a few tokens share a vector with their group. */
#ifndef TD_CPU_LINEUP_RACE_H
#define TD_CPU_LINEUP_RACE_H

#include "core/base/philox.h"
#include "core/row/noise.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "cpu/arrivals.h"
#include "cpu/lineup.h"
#include "cpu/vectors.h"

#define TD_FORECAST 256 /* outputs */

/* A row of a few tokens would spend most of its time waiting for its noise. Where the rows differ
 * only in a lane that counts up, as by default, the noise of the next ones is made together. */
typedef struct td_forecast {
    td_noise next;        /* what the next row is expected to have, */
    uint32_t count;       /* with so many tokens */
    uint32_t place, rows; /* where its noise lies, and how many rows' is left */
    float exponentials[TD_FORECAST + 2 * TD_LANES];
    uint32_t leaders[TD_FORECAST + 2 * TD_LANES];
} td_forecast;

/* For `places` in the noise of a lineup of n, which hold these slots if they are tokens'. */
TD_INLINE td_counters td_lineup_counters(const td_row *row, uint32_t n, td_ivec places,
                                         td_ivec slots, td_ivec lanes) {
    const td_ivec group = places - n, is_token = group >> 31;
    return (td_counters){
        td_ivec_choose(-is_token, slots + row->first_id, group + row->first_id / TD_GROUP),
        is_token + td_race_noise(row, 0).stream, lanes};
}

TD_INLINE void td_time_counters(const td_generator *from, int vectors, const td_counters *counters,
                                float *exponentials, uint32_t *leaders) {
    td_outputs outputs[2];
    td_generate(from, vectors, counters, outputs);
    for (int v = 0; v < vectors; v++) {
        td_vec_store(exponentials + v * TD_LANES, td_rough_exponential(outputs[v].r0));
        td_ivec_store(leaders + v * TD_LANES, outputs[v].r2);
    }
}

TD_INLINE void td_time_places(const td_row *row, td_lineup lineup, const td_generator *from,
                              int vectors, uint32_t i) {
    td_counters counters[2];
    for (int v = 0; v < vectors; v++) {
        const uint32_t at = i + v * TD_LANES;
        counters[v] = td_lineup_counters(row, lineup.n, td_counting_from(at),
                                         td_slots_at(&lineup, at), td_ivec_splat(from->lane));
    }
    td_time_counters(from, vectors, counters, lineup.exponentials + i, lineup.leaders + i);
}

TD_NOINLINE void td_time_lineup(const td_row *restrict row, td_lineup lineup) {
    const uint32_t end = lineup.n + row->groups;
    td_generator generator;
    td_start_generator(&generator, td_race_noise(row, 0));
    uint32_t i = 0;
    for (; i + TD_LANES < end; i += 2 * TD_LANES)
        td_time_places(row, lineup, &generator, 2, i);
    if (i < end)
        td_time_places(row, lineup, &generator, 1, i);
}

TD_NOINLINE void td_make_forecast(const td_row *row, td_forecast *forecast) {
    const uint32_t width = row->count + 1;
    const uint32_t inverse = 65536 / width + 1; /* divides exactly below 65536 / width */
    td_generator generator;
    td_start_generator(&generator, forecast->next);
    forecast->place = 0;
    forecast->rows = TD_MIN(TD_FORECAST / width, row->plan->row_count - row->number);
    /* The last row's last vector reaches past its noise, and must find times there too. */
    for (uint32_t i = 0; i < forecast->rows * width + TD_LANES - 1; i += 2 * TD_LANES) {
        td_counters counters[2];
        for (uint32_t v = 0; v < 2; v++) {
            const td_ivec at = td_counting_from(i + v * TD_LANES), later = at * inverse >> 16;
            const td_ivec places = at - later * width;
            counters[v] =
                td_lineup_counters(row, row->count, places, places, later + forecast->next.lane);
        }
        td_time_counters(&generator, 2, counters, forecast->exponentials + i,
                         forecast->leaders + i);
    }
}

/* Points the lineup at its noise, unless the row is not the one expected. A lineup of so few is
 * never thinned. */
TD_INLINE bool td_take_forecast(const td_row *row, td_lineup *lineup, td_forecast *forecast) {
    if (row->count > TD_FEW_PAIRED)
        return false;
    const td_noise noise = td_race_noise(row, 0), next = forecast->next;
    const bool expected = row->count == forecast->count && noise.seed == next.seed &&
                          noise.step == next.step && noise.lane == next.lane;
    if (expected) {
        if (!forecast->rows)
            td_make_forecast(row, forecast);
        td_note_route(row, TD_ROUTE_forecast);
        lineup->exponentials = forecast->exponentials + forecast->place;
        lineup->leaders = forecast->leaders + forecast->place;
        forecast->place += row->count + 1;
        forecast->rows--;
    } else {
        forecast->next = noise;
        forecast->count = row->count;
        forecast->rows = 0;
    }
    forecast->next.lane++;
    return expected;
}

TD_INLINE td_times td_arrivals_at(const td_row *row, const td_lineup *lineup, uint32_t i) {
    const float *firsts = lineup->exponentials + lineup->n;
    const uint32_t *leaders = lineup->leaders + lineup->n;
    td_vec first = td_vec_splat(firsts[i / TD_GROUP]);
    td_ivec leader = td_ivec_splat(leaders[i / TD_GROUP]);
    if (lineup->thinned && row->groups > 1) {
        float own_firsts[TD_LANES];
        uint32_t own_leaders[TD_LANES];
        TD_UNROLL
        for (int j = 0; j < TD_LANES; j++) {
            own_firsts[j] = firsts[lineup->slots[i + j] / TD_GROUP];
            own_leaders[j] = leaders[lineup->slots[i + j] / TD_GROUP];
        }
        first = td_vec_load(own_firsts);
        leader = td_ivec_load(own_leaders);
    }
    return td_rough_arrivals(first, leader, td_slots_at(lineup, i),
                             td_vec_load(lineup->exponentials + i));
}

/* The place of the winner in a weighed lineup, or TD_NO_SLOT for a close call. Uses the weights up.
 */
TD_INLINE uint32_t td_race_lineup(const td_row *row, td_lineup *lineup, td_forecast *forecast) {
    if (!td_take_forecast(row, lineup, forecast))
        td_time_lineup(row, *lineup);
    td_vec late = td_vec_splat(INFINITY);
    TD_EACH_PLACE(i, lineup) {
        const td_times times = td_arrivals_at(row, lineup, i);
        const td_vec inverse = 1 / td_vec_load(lineup->weights + i);
        td_vec_store(lineup->weights + i, times.early * inverse);
        late = td_vec_min(late, times.late * inverse);
    }
    const td_vec least = td_vec_splat(td_vec_fold_min(late));
    uint32_t hopeful = 0, place = 0;
    TD_EACH_PLACE(i, lineup) {
        const uint32_t bits = td_vec_reach(least, td_vec_load(lineup->weights + i));
        hopeful += td_count_ones(bits);
        place += (i + td_count_ones(bits - 1)) & -(uint32_t)(bits != 0);
    }
    return hopeful == 1 ? place : TD_NO_SLOT;
}

#endif
