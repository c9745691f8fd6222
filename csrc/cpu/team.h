/* The CPU's team of one thread, over an instruction set's td_vec primitives. Beyond those of
 * core/row/lanes.h, the instruction set defines those that cpu/scalar.c shows. */
#ifndef TD_CPU_TEAM_H
#define TD_CPU_TEAM_H

#include "cpu/traits.h"

#include "core/edits/logit.h"
#include "core/edits/masks.h"
#include "core/edits/read.h"
#include "core/row/span.h"
#include "core/row/team.h"

#define TD_PARTITIONS 128 /* the sets into which td_partition_floor deals the groups */
#define TD_FEW_BEST (TD_PARTITIONS * 3 / 4) /* the most that it finds well */

#define TD_ROUNDER 0x1.8p23f /* added to a small number, leaves it rounded in the low bits */

/* Vectors whose chains of products are interleaved. AVX2 has registers for only two. */
#define TD_ABREAST (TD_LANES == 8 ? 2 : 4)
#define TD_EACH_ABREAST(i) TD_UNROLL for (int i = 0; i < TD_ABREAST; i++)

/* Replaces each of n <= 4 fractions by 2 to the power of it plus a whole number from -126 to 0,
 * given with TD_ROUNDER added. The polynomial has its highest term first. */
TD_INLINE void td_vec_powers_by(const float *terms, int degree, int n, const td_vec *rounded,
                                td_vec *fractions) {
    td_vec sums[4];
    TD_UNROLL
    for (int i = 0; i < n; i++)
        sums[i] = td_vec_splat(terms[0]);
    TD_UNROLL
    for (int term = 1; term <= degree; term++) {
        TD_UNROLL
        for (int i = 0; i < n; i++) {
            const td_vec next = td_vec_splat(terms[term]);
            sums[i] = td_vec_fma(sums[i], fractions[i], next);
        }
    }
    TD_UNROLL
    for (int i = 0; i < n; i++)
        fractions[i] = td_bits_vec(td_vec_bits(sums[i]) + (td_vec_bits(rounded[i]) << 23));
}

/* With a minimax fit of the relative error on [-1/2, 1/2]: within 2e-7, and exact at 0. */
TD_INLINE void td_vec_powers(int n, const td_vec *rounded, td_vec *fractions) {
    static const float terms[] = {0.00132647273f, 0.00967151299f, 0.0555073358f,
                                  0.240222424f,   0.693147004f,   1};
    td_vec_powers_by(terms, 5, n, rounded, fractions);
}

/* 2^x for x <= 0, and 2^-126 below -126. */
TD_INLINE td_vec td_vec_exp2(td_vec x) {
    x = td_vec_max(x, td_vec_splat(-126));
    const td_vec rounded = x + TD_ROUNDER;
    x -= rounded - TD_ROUNDER;
    td_vec_powers(1, &rounded, &x);
    return x;
}

/* log2 of a normal number, within 2e-7: the series of 2 atanh((m - 1) / (m + 1)) for its mantissa
 * m, taken between the roots of 1/2 and 2. */
TD_INLINE td_vec td_vec_log2(td_vec x) {
    const uint32_t root_half = 0x3f3504f3;
    td_ivec bits = td_vec_bits(x) + (0x3f800000 - root_half);
    td_vec mantissa = td_bits_vec((bits & 0x007fffff) + root_half);
    td_vec s = (mantissa - 1) / (mantissa + 1), s2 = s * s;
    td_vec series = 1 + s2 * (1.0f / 3 + s2 * (1.0f / 5 + s2 * (1.0f / 7)));
    return (td_vec_from_ints(bits >> 23) - 127) + s * series * 2.88539008f;
}

TD_INLINE void td_team_sync(void) {}

/* A reduction over one member is its own value. */
#define TD_AS_IT_IS(type, name)      \
    TD_INLINE type name(type mine) { \
        return mine;                 \
    }

TD_AS_IT_IS(bool, td_team_any)
TD_AS_IT_IS(int64_t, td_team_max)
TD_AS_IT_IS(float, td_team_max_float)
TD_AS_IT_IS(double, td_team_sum)
TD_AS_IT_IS(int64_t, td_crew_max)
TD_AS_IT_IS(float, td_crew_max_float)
TD_AS_IT_IS(double, td_crew_sum)
TD_AS_IT_IS(td_totals, td_team_totals)
TD_AS_IT_IS(td_totals, td_crew_totals)
TD_AS_IT_IS(float, td_group_max)
TD_AS_IT_IS(float, td_group_sum)

TD_INLINE void td_crew_sums(float mine[3]) {
    (void)mine;
}

TD_INLINE td_survey td_crew_survey(td_survey mine, uint32_t *earlier) {
    *earlier = 0;
    return mine;
}

TD_INLINE void td_crew_add_up(uint32_t *words, uint32_t n, uint32_t width) {
    (void)words, (void)n, (void)width;
}

TD_INLINE double td_team_scan(double mine, double *total) {
    *total = mine;
    return 0;
}

TD_INLINE uint32_t td_team_count(uint32_t mine, uint32_t *total) {
    *total = mine;
    return 0;
}

TD_INLINE uint32_t td_claim(uint32_t *claims, uint32_t n) {
    return (*claims += n) - n;
}

TD_INLINE uint32_t td_crew_pool(const uint32_t *claims, td_rank *ranks, uint32_t room) {
    (void)ranks, (void)room;
    return *claims;
}

TD_INLINE uint32_t td_atomic_add(uint32_t *word, uint32_t n) {
    return (*word += n) - n;
}

TD_INLINE uint32_t td_atomic_or(uint32_t *word, uint32_t bits) {
    uint32_t held = *word;
    *word = held | bits;
    return held;
}

TD_INLINE uint32_t td_atomic_fill(uint32_t *word, uint32_t value) {
    uint32_t held = *word;
    *word = held | (value & -(uint32_t)(held == 0));
    return held;
}

TD_INLINE void td_atomic_max(uint32_t *word, uint32_t value) {
    *word = TD_MAX(*word, value);
}

TD_INLINE void td_atomic_store(float *word, float value) {
    *word = value;
}

TD_INLINE void td_raise_flag(int32_t *flag) {
    __atomic_store_n(flag, 1, __ATOMIC_RELAXED);
}

TD_INLINE void td_count_one(uint32_t *count) {
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
}

TD_INLINE void *td_near_pointer(void *pointer) {
    return pointer;
}

/* Where td_room_bytes follow the core's scratch. */
TD_INLINE char *td_room(const td_row *row) {
    return row->pieces[0] + row->plan->layout.near_bytes;
}

TD_INLINE bool td_packs(const char *data, td_type type) {
    return td_is_float(type) && ((uintptr_t)data & (td_type_size(type) - 1)) == 0;
}

TD_INLINE const float *td_load_packed(const char *group, td_type type, float *buffer) {
    const uint16_t *halves = (const uint16_t *)group;
    if (type == TD_FLOAT32)
        return (const float *)group;
    if (type == TD_BFLOAT16) {
        TD_EACH_VEC (j)
            td_vec_store(buffer + j, td_vec_widen_bfloat16(halves + j));
    } else if (type == TD_FLOAT16) {
        TD_EACH_VEC (j)
            td_vec_store(buffer + j, td_vec_widen_float16(halves + j));
    } else {
        for (int j = 0; j < TD_SPAN; j++)
            buffer[j] = (float)((const double *)group)[j];
    }
    return buffer;
}

TD_INLINE bool td_can_load_span(const td_row *row, const td_view *view, uint32_t g) {
    return view->packed && td_group_is_whole(row, g);
}

TD_INLINE const float *td_load_span(const td_row *row, const td_view *view, uint32_t g,
                                    float *buffer) {
    return td_load_packed(td_item(view, g * TD_GROUP - row->skew), view->type, buffer);
}

/* td_read_edited, with a quicker way for the everyday edits of packed input. */
TD_NOINLINE const float *td_read_through_edits(const td_row *row, uint32_t g, float *buffer) {
    if (!td_serves(TD_PATCHES | TD_F(CHAINED) | TD_MASKS, row->edits) || !row->input.packed ||
        !td_group_is_whole(row, g)) {
        td_read_edited(row, g, buffer);
        return buffer;
    }
    const float *span =
        td_load_packed(td_item(&row->input, g * TD_GROUP - row->skew), row->input.type, buffer);
    const td_bits touched = row->edits & TD_PATCHES ? td_touched_in(&row->scratch, g) : 0;
    if (touched) {
        uint32_t patch = row->scratch.starts[g];
        TD_EACH_VEC (j)
            td_vec_store(buffer + j, td_vec_load(span + j));
        TD_EACH_BIT (j, touched)
            buffer[j] = td_apply_patch(row, patch++, span[j]);
        span = buffer;
    }
    if (!(row->edits & TD_MASKS))
        return span;
    td_keep(td_allowed(row, g), span, row->blank, buffer);
    return buffer;
}

TD_NOINLINE const float *td_read_chained(const td_row *row, uint32_t g, float *buffer);

TD_INLINE const float *td_read_span(const td_row *row, uint32_t g, float *buffer) {
    if (!row->edits && row->input.packed && td_group_is_whole(row, g))
        return td_load_packed(td_item(&row->input, g * TD_GROUP - row->skew), row->input.type,
                              buffer);
    return row->edits & TD_F(CHAINED) && row->scratch.heads[g]
               ? td_read_chained(row, g, buffer)
               : td_read_through_edits(row, g, buffer);
}

#define TD_GROUPS_AHEAD 6 /* of a pass that skips some, which the processor cannot foresee */

TD_INLINE void td_expect_group(const td_row *row, uint32_t g) {
    const int64_t stride = row->input.stride;
    const uintptr_t group =
        (uintptr_t)row->input.data + ((uintptr_t)g * TD_GROUP - row->skew) * stride;
    TD_UNROLL
    for (int line = 0; line < 4; line++)
        __builtin_prefetch((const void *)(group + line * (TD_GROUP / 4) * stride));
}

TD_INLINE void td_expect_queued(const td_row *row, uint32_t at, uint32_t queued) {
    td_expect_group(row, row->scratch.queue[TD_MIN(at + TD_GROUPS_AHEAD, queued - 1)]);
}

TD_INLINE void td_expect(const char *item) {
    (void)item; /* the processor foresees that */
}

TD_INLINE const float *td_read_span_here(const td_row *row, uint32_t g, float *buffer) {
    return td_read_span(row, g, buffer);
}

TD_INLINE td_reader td_make_reader(const td_row *row) {
    (void)row;
    return 0;
}

TD_INLINE const float *td_read_span_by(const td_row *row, td_reader reader, uint32_t g,
                                       float *buffer) {
    (void)reader;
    return td_read_span(row, g, buffer);
}

TD_INLINE void td_expect_span(td_reader reader, uint32_t g) {
    (void)reader, (void)g;
}

TD_INLINE float td_checked_max(const float *span, bool logits) {
    td_vec max = td_vec_splat(-INFINITY), min = td_vec_splat(0);
    td_marks marks = td_no_marks();
    TD_UNROLL
    for (int j = 0; j < TD_SPAN; j += 2 * TD_LANES) {
        td_vec a = td_vec_load(span + j), b = td_vec_load(span + j + TD_LANES);
        marks = td_mark_nan(marks, a, b);
        max = j ? td_vec_max(max, td_vec_max(a, b)) : td_vec_max(a, b);
        min = td_vec_min(min, td_vec_min(a, b));
    }
    if (__builtin_expect(td_any_mark(marks) || (!logits && td_vec_fold_max(-min) > 0), 0))
        return INFINITY;
    return td_vec_fold_max(max);
}

/* As unsigned words, probabilities order as they do as numbers, and NaN, infinity and all that
 * has a sign, -0 too, exceed them. So one maximum both finds the best and tells when to look. */
TD_INLINE float td_span_max(const float *span, bool logits) {
    if (logits)
        return td_checked_max(span, true);
    td_ivec words = td_vec_bits(td_vec_load(span));
    TD_EACH_VEC (j)
        words = j ? td_ivec_max(words, td_vec_bits(td_vec_load(span + j))) : words;
    uint32_t max = td_ivec_fold_max(words);
    return __builtin_expect(max < 0x7f800000, 1) ? td_bits_float(max) : td_checked_max(span, false);
}

TD_INLINE float td_pick(const float *span, int j) {
    return span[j];
}

TD_INLINE int td_lowest_bit(td_bits bits) {
    return __builtin_ctzll(bits);
}

TD_INLINE uint32_t td_queue(const td_row *row, const float *values, float floor) {
    uint32_t *queue = row->scratch.queue, n = 0;
    const uint32_t groups = row->groups;
    for (uint32_t start = 0; start < groups; start += TD_SPAN) {
        td_bits bits = td_reach(values + start, floor);
        if (groups - start < TD_SPAN)
            bits &= (UINT64_C(1) << (groups - start)) - 1;
        if (bits == TD_WHOLE_SPAN) { /* as in rows with many ties; this loop vectorises */
            for (uint32_t j = 0; j < TD_SPAN; j++)
                (queue + n)[j] = start + j;
            n += TD_SPAN;
            continue;
        }
        TD_EACH_BIT (j, bits)
            queue[n++] = start + (uint32_t)j;
    }
    return n;
}

/* The m-th largest of the sets' maxima, or -inf. */
TD_INLINE float td_partition_floor(td_row *row, uint32_t m) {
    const float *max = row->scratch.max;
    float best[TD_PARTITIONS];
    for (int i = 0; i < TD_PARTITIONS; i++)
        best[i] = -INFINITY;
    /* A row with fewer groups than sets deals out its tokens. */
    const bool by_token = row->groups < TD_PARTITIONS;
    const uint32_t items = by_token ? row->groups * TD_GROUP : row->groups;
    for (uint32_t start = 0; start < items; start += TD_SPAN) {
        float buffer[TD_SPAN], *to = best + start % TD_PARTITIONS;
        const float *from = by_token ? td_read_span(row, start / TD_GROUP, buffer) : max + start;
        TD_EACH_VEC (j)
            td_vec_store(to + j, td_vec_max(td_vec_load(to + j), td_vec_load(from + j)));
    }
    /* Each try lies between the best floor so far and the lowest value known to be too high. */
    float floor = -INFINITY, too_high = INFINITY;
    for (int start = 0; start < TD_PARTITIONS; start += TD_SPAN) {
        for (td_bits untried = TD_WHOLE_SPAN; untried;) {
            float guess = best[start + td_lowest_bit(untried)];
            untried &= untried - 1;
            uint32_t reaching = 0;
            for (int from = 0; from < TD_PARTITIONS; from += TD_SPAN)
                reaching += td_count_ones(td_reach(best + from, guess));
            floor = reaching >= m ? TD_MAX(floor, guess) : floor;
            too_high = reaching >= m ? too_high : TD_MIN(too_high, guess);
            float above = td_rank_value(td_rank_floor(floor) + TD_ONE_VALUE);
            untried &= td_reach(best + start, above) & ~td_reach(best + start, too_high);
        }
    }
    return floor;
}

TD_INLINE uint32_t td_count_maxima(const td_row *row, float floor) {
    uint32_t n = 0;
    for (uint32_t start = 0; start < row->groups; start += TD_SPAN)
        n += td_count_ones(td_reach(row->scratch.max + start, floor));
    return n;
}

/* For an m that is too large for the sets: a value that from m to 9 m / 8 groups reach. In a
 * model's row, the logarithm of that count is nearly linear in the value, so a few secants find it.
 */
TD_NOINLINE td_floor td_floor_by_secants(td_row *row, uint32_t m) {
    const float aim = logf((float)m * (17.0f / 16));
    float high = td_partition_floor(row, TD_PARTITIONS / 8);
    float high_log = logf((float)td_count_maxima(row, high));
    float value = td_partition_floor(row, TD_PARTITIONS / 2), low = -INFINITY, low_log = 0;
    for (int tries = 0; tries < 8 && value < high && value > low && high_log < aim; tries++) {
        const uint32_t count = td_count_maxima(row, value);
        if (count >= m && count <= m + m / 8)
            return (td_floor){true, value, 0};
        if (count >= m) {
            low = value;
            low_log = logf((float)count);
        }
        const float from = low > -INFINITY ? low : high;
        const float from_log = low > -INFINITY ? low_log : high_log;
        if (count < m) {
            high = value;
            high_log = logf((float)count);
        }
        const float part = (aim - high_log) / (from_log - high_log);
        value = row->logits ? high + (from - high) * part : high * powf(from / high, part);
    }
    return (td_floor){false, -INFINITY, 0};
}

TD_INLINE td_floor td_find_floor(td_row *row, uint32_t m, float max) {
    td_floor floor = {m <= TD_FEW_BEST, max, 0};
    if (m > 1 && floor.found)
        floor.value = td_partition_floor(row, m);
    return floor.found || m > row->groups / 2 ? floor : td_floor_by_secants(row, m);
}

TD_INLINE uint32_t td_queue_anyhow(const td_row *row, const float *values, float floor) {
    return td_queue(row, values, floor);
}

#endif
