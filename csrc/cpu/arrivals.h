/* The contract's noise, a vector at a time. A vector instruction set defines td_wide, a td_ivec as
 * 64-bit lanes, and td_wide_product, which multiplies their low halves. */
#ifndef TD_CPU_ARRIVALS_H
#define TD_CPU_ARRIVALS_H

#include "core/base/philox.h"
#include "core/row/noise.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "cpu/vectors.h"

/* The words of Philox's counter that may differ within a vector. */
typedef struct td_counters {
    td_ivec index, stream, lane;
} td_counters;

/* The two words of Philox that a rough race reads. */
typedef struct td_outputs {
    td_ivec r0, r2;
} td_outputs;

#if TD_LANES > 1
/* A row's noise, but for the index and the stream. */
typedef struct td_generator {
    uint32_t keys[2][16], step, lane; /* the keys of ten rounds, and more to fill a vector */
} td_generator;

TD_INLINE void td_start_generator(td_generator *to, td_noise noise) {
    TD_UNROLL
    for (uint32_t round = 0; round < 10; round += TD_LANES) {
        const td_ivec rounds = td_counting_from(round);
        td_ivec_store(to->keys[0] + round, rounds * 0x9E3779B9 + (uint32_t)noise.seed);
        td_ivec_store(to->keys[1] + round, rounds * 0xBB67AE85 + (uint32_t)(noise.seed >> 32));
    }
    to->step = noise.step;
    to->lane = noise.lane;
}

/* For n = 1 or 2 vectors of counters; two hide the multiplier's latency on Zen 3. Compilers spend
 * most of such a loop on packing and unpacking products, so here each word stays in the low half of
 * a td_wide's lane. */
TD_INLINE void td_generate(const td_generator *from, int n, const td_counters *counters,
                           td_outputs *to) {
    td_wide r0[4], r1[4], r2[4], r3[4];
    TD_UNROLL
    for (int i = 0; i < 2 * n; i++) {
        r0[i] = (td_wide)counters[i / 2].index >> i % 2 * 32;
        r1[i] = (td_wide)counters[i / 2].stream >> i % 2 * 32;
        r2[i] = (td_wide)td_ivec_splat(from->step);
        r3[i] = (td_wide)counters[i / 2].lane >> i % 2 * 32;
    }
    TD_UNROLL
    for (int round = 0; round < 10; round++) {
        TD_UNROLL
        for (int i = 0; i < 2 * n; i++) {
            td_wide a = td_wide_product(r0[i], 0xD2511F53);
            td_wide b = td_wide_product(r2[i], 0xCD9E8D57);
            r0[i] = b >> 32 ^ (r1[i] ^ (td_wide)td_ivec_splat(from->keys[0][round]));
            r2[i] = a >> 32 ^ (r3[i] ^ (td_wide)td_ivec_splat(from->keys[1][round]));
            r1[i] = b;
            r3[i] = a;
        }
    }
    TD_UNROLL
    for (int i = 0; i < 2 * n; i += 2) {
        to[i / 2].r0 = (td_ivec)((r0[i] & UINT32_MAX) | r0[i + 1] << 32);
        to[i / 2].r2 = (td_ivec)((r2[i] & UINT32_MAX) | r2[i + 1] << 32);
    }
}
#else
typedef td_noise td_generator;

TD_INLINE void td_start_generator(td_generator *to, td_noise noise) {
    *to = noise;
}

TD_INLINE void td_generate(const td_generator *from, int n, const td_counters *counters,
                           td_outputs *to) {
    for (int i = 0; i < n; i++) {
        const td_words words =
            td_philox(from->seed, (td_words){counters[i].index, counters[i].stream, from->step,
                                             counters[i].lane});
        to[i] = (td_outputs){words.r0, words.r2};
    }
}
#endif

/* A part of the counter for each of many outputs: `first`, plus the listed word if there is a list,
 * and else `step` times the output's place. */
typedef struct td_series {
    const uint32_t *list;
    uint32_t first, step;
} td_series;

TD_INLINE td_ivec td_series_at(td_series series, uint32_t i) {
    return (series.list ? td_ivec_load(series.list + i) : td_counting_from(i) * series.step) +
           series.first;
}

TD_INLINE void td_generate_at(const td_generator *from, int n, td_series index, td_series stream,
                              uint32_t i, uint32_t *r0, uint32_t *r2) {
    td_counters counters[2];
    td_outputs outputs[2];
    for (int v = 0; v < n; v++)
        counters[v] =
            (td_counters){td_series_at(index, i + v * TD_LANES),
                          td_series_at(stream, i + v * TD_LANES), td_ivec_splat(from->lane)};
    td_generate(from, n, counters, outputs);
    for (int v = 0; v < n; v++, i += TD_LANES) {
        td_ivec_store(r0 + i, outputs[v].r0);
        if (r2)
            td_ivec_store(r2 + i, outputs[v].r2);
    }
}

/* n outputs, and more to fill a vector. `r2` may be NULL. */
TD_INLINE void td_generate_series(const td_generator *restrict from, td_series index,
                                  td_series stream, uint32_t n, uint32_t *r0, uint32_t *r2) {
    uint32_t i = 0;
    for (; i + TD_LANES < n; i += 2 * TD_LANES)
        td_generate_at(from, 2, index, stream, i, r0, r2);
    if (i < n)
        td_generate_at(from, 1, index, stream, i, r0, r2);
}

/* u from its first word alone: up to 2^-31 too small, and then rounded. */
TD_INLINE td_vec td_rough_uniform(td_ivec r0) {
    return (td_vec_from_ints(r0 >> 1) + 0x1p-22f) * 0x1p-31f;
}

/* td_time_groups in whole vectors. */
TD_NOINLINE void td_time_row(const td_row *row, uint32_t draw) {
    const td_noise noise = td_race_noise(row, draw);
    const td_ivec stream = td_ivec_splat(noise.stream), lane = td_ivec_splat(noise.lane);
    td_generator generator;
    td_start_generator(&generator, noise);
    td_ivec index = td_counting_from(row->first_id / TD_GROUP);
    float *to = row->scratch.bound;
    for (const float *end = to + row->groups; to < end; index += 2 * TD_LANES) {
        const td_counters counters[] = {{index, stream, lane}, {index + TD_LANES, stream, lane}};
        td_outputs outputs[2];
        td_generate(&generator, 2, counters, outputs);
        for (int i = 0; i < 2; i++, to += TD_LANES)
            td_vec_store(to, td_rough_uniform(outputs[i].r0) * (1.0f / TD_GROUP));
    }
}

/* Rough races compare times over weights, of which the least wins. Each lies between two bounds. */
typedef struct td_times {
    td_vec early, late;
} td_times;

/* How far apart they are, relatively: td_rough_exponential's error, and twice a rough weight's. */
#define TD_LATER (1 + 0x1p-13f)

/* E lies from this to 2^-14 more, relatively, plus 2^-30; or anywhere above it, from 11 on. Both
 * ways fall short of E but for roundings, and they meet near 1/24. */
TD_INLINE td_vec td_rough_exponential(td_ivec r0) {
    const td_vec u = td_rough_uniform(r0), rest = (td_vec_from_ints(~r0 >> 1) + 1) * 0x1p-31f;
    const td_vec series = u * td_vec_fma(u, u * (1.0f / 3) + 0.5f, td_vec_splat(1));
    return td_vec_max(series, td_vec_log2(rest) * -(float)TD_LN_2 - 0x1p-21f);
}

/* The arrivals of tokens, from the rough exponentials of their groups and their own. */
TD_INLINE td_times td_rough_arrivals(td_vec first, td_ivec r2, td_ivec ids, td_vec own) {
    const td_vec follows = td_vec_from_ints((r2 ^ ids) % TD_GROUP);
    const td_vec wait = td_vec_if_reach(follows, td_vec_splat(1), own);
    const td_vec time = td_vec_fma(first, td_vec_splat(1.0f / TD_GROUP), wait);
    const td_vec unknown =
        td_vec_if_reach(td_vec_max(first, wait), td_vec_splat(11), td_vec_splat(40));
    return (td_times){time, td_vec_fma(time, td_vec_splat(TD_LATER), unknown + 0x1p-29f)};
}

#endif
