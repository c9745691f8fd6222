/* Many draws from one row. A vector's lanes are draws, so a group is read once for a block of them,
 * and one that holds no kept token costs nothing. The races are rough; a draw that they leave in
 * doubt is made again by the core. */
#ifndef TD_CPU_DRAWS_H
#define TD_CPU_DRAWS_H

#include "core/base/philox.h"
#include "core/draw/draw.h"
#include "core/draw/race.h"
#include "core/filters/chain.h"
#include "core/row/noise.h"
#include "core/row/put.h"
#include "core/row/span.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/kept.h"
#include "core/select/within.h"
#include "cpu/arrivals.h"
#include "cpu/vectors.h"

#define TD_BLOCK 256          /* draws */
#define TD_ENTRIES 64         /* tokens wait until so many can be timed together */
#define TD_FEW_LISTED_DRAWS 8 /* fewer are quicker to race from a list */

#define TD_BLOCKS_SERVE                                                             \
    (TD_F(GREEDY) | TD_FILTERS | TD_ORDERS | TD_TIE_RULES | TD_PATCHES | TD_MASKS | \
     TD_F(DENSE_BIAS) | TD_LOGPROBS | TD_F(MANY_DRAWS) | TD_SOURCES)

typedef struct td_block {
    td_generator generator;
    uint32_t stream, draws; /* of its first draw, and how many it has */

    /* For each draw: the two least early bounds, who has the first, and the least late bound. */
    float early[TD_BLOCK], second[TD_BLOCK], late[TD_BLOCK];
    uint32_t winner[TD_BLOCK];

    /* For each draw, the outputs of the group at hand. */
    uint32_t r0[TD_BLOCK], r2[TD_BLOCK];

    /* Tokens that wait to run in one draw. */
    uint32_t entries;
    struct {
        uint32_t id[2 * TD_ENTRIES], stream[2 * TD_ENTRIES];
        uint32_t r0[2 * TD_ENTRIES], r2[2 * TD_ENTRIES];
        float weight[2 * TD_ENTRIES];
    } entry;
} td_block;

/* The rough weights of a group's kept tokens, and 0 for the rest. */
TD_INLINE void td_weigh_kept(const td_row *row, uint32_t g, td_range range, td_scale scale,
                             float *weights) {
    float buffer[TD_SPAN];
    const float *span = td_read_span(row, g, buffer);
    const td_bits kept = td_ranks_within(row, g, span, range);
    TD_EACH_VEC (j)
        td_vec_store(weights + j,
                     td_keep_at(kept, j, td_rough_weights(scale, td_vec_load(span + j)), 0));
}

typedef struct td_field {
    uint32_t groups;
    float weight;
} td_field;

/* Leaves queued the groups that can win, and puts their greatest weights in `bound`. Heavy ones
 * come first and in order, since their tokens rule out the most. */
TD_INLINE td_field td_order_field(td_row *row, uint32_t queued, td_range range, td_scale scale) {
    uint32_t *queue = row->scratch.queue;
    float *tops = row->scratch.bound;
    td_field field = {0, 0};
    for (uint32_t i = 0; i < queued; i++) {
        const uint32_t g = queue[i];
        float weights[TD_SPAN];
        td_weigh_kept(row, g, range, scale, weights);
        td_vec sum = td_vec_splat(0);
        TD_EACH_VEC (j)
            sum += td_vec_load(weights + j);
        field.weight += td_vec_fold_sum(sum);
        tops[g] = td_span_max(weights, true);
        queue[field.groups] = g;
        field.groups += tops[g] > TD_HOPELESS;
    }
    for (uint32_t i = 0, heavy = 0; i < field.groups; i++) {
        const uint32_t g = queue[i];
        if (tops[g] * 256 < field.weight)
            continue;
        uint32_t place = heavy++;
        for (queue[i] = queue[place]; place && tops[queue[place - 1]] < tops[g]; place--)
            queue[place] = queue[place - 1];
        queue[place] = g;
    }
    return field;
}

TD_NOINLINE void td_run_entries(td_block *block) {
    uint32_t waits[2 * TD_ENTRIES];
    float early[2 * TD_ENTRIES], late[2 * TD_ENTRIES];
    const uint32_t n = block->entries;
    td_generate_series(&block->generator, (td_series){block->entry.id, 0, 0},
                       (td_series){block->entry.stream, block->stream + 1, 0}, n, waits, NULL);
    for (uint32_t i = 0; i < n; i += TD_LANES) {
        const td_times times =
            td_rough_arrivals(td_rough_exponential(td_ivec_load(block->entry.r0 + i)),
                              td_ivec_load(block->entry.r2 + i), td_ivec_load(block->entry.id + i),
                              td_rough_exponential(td_ivec_load(waits + i)));
        const td_vec inverse = 1 / td_vec_load(block->entry.weight + i);
        td_vec_store(early + i, times.early * inverse);
        td_vec_store(late + i, times.late * inverse);
    }
    for (uint32_t i = 0; i < n; i++) {
        const uint32_t draw = block->entry.stream[i] / 256;
        if (early[i] > block->late[draw])
            continue;
        const float best = block->early[draw];
        block->winner[draw] = early[i] < best ? block->entry.id[i] : block->winner[draw];
        block->second[draw] = TD_MIN(block->second[draw], TD_MAX(best, early[i]));
        block->early[draw] = TD_MIN(best, early[i]);
        block->late[draw] = TD_MIN(block->late[draw], late[i]);
    }
    block->entries = 0;
}

/* One token of the group at hand runs in every draw. */
TD_NOINLINE void td_run_in_all(td_block *block, uint32_t id, float weight) {
    uint32_t waits[TD_BLOCK];
    const uint32_t draws = block->draws;
    const float inverse = 1 / weight;
    td_generate_series(&block->generator, (td_series){NULL, id, 0},
                       (td_series){NULL, block->stream + 1, 256}, draws, waits, NULL);
    for (uint32_t i = 0; i < draws; i += TD_LANES) {
        const td_times times = td_rough_arrivals(td_rough_exponential(td_ivec_load(block->r0 + i)),
                                                 td_ivec_load(block->r2 + i), td_ivec_splat(id),
                                                 td_rough_exponential(td_ivec_load(waits + i)));
        const td_vec early = times.early * inverse, best = td_vec_load(block->early + i);
        td_ivec_store(block->winner + i,
                      td_ivec_choose(td_lanes_reaching(early, best),
                                     td_ivec_load(block->winner + i), td_ivec_splat(id)));
        td_vec_store(block->second + i,
                     td_vec_min(td_vec_load(block->second + i), td_vec_max(best, early)));
        td_vec_store(block->early + i, td_vec_min(best, early));
        td_vec_store(block->late + i,
                     td_vec_min(td_vec_load(block->late + i), times.late * inverse));
    }
}

/* Sets a bit for each draw in which a token of this weight, in the group at hand, could still win.
 * Returns their number. */
TD_INLINE uint32_t td_find_hopes(const td_block *block, float weight, td_bits *hopes) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < block->draws; i += TD_SPAN, hopes++) {
        *hopes = 0;
        TD_EACH_VEC (j) {
            const td_vec first = td_rough_uniform(td_ivec_load(block->r0 + i + j));
            const td_vec reach = td_vec_load(block->late + i + j) * (weight * TD_GROUP);
            *hopes |= (td_bits)td_vec_reach(reach, first) << j;
        }
        count += td_count_ones(*hopes);
    }
    return count;
}

TD_NOINLINE void td_run_group(const td_row *row, td_block *block, uint32_t g, td_range range,
                              td_scale scale) {
    const uint32_t first_id = row->first_id + g * TD_GROUP;
    td_generate_series(&block->generator, (td_series){NULL, first_id / TD_GROUP, 0},
                       (td_series){NULL, block->stream, 256}, block->draws, block->r0, block->r2);
    td_bits hopes[TD_BLOCK / TD_SPAN];
    float weights[TD_SPAN], top = row->scratch.bound[g];
    uint32_t hopeful = td_find_hopes(block, top, hopes);
    if (!hopeful)
        return;
    td_weigh_kept(row, g, range, scale, weights);
    /* An entry costs about four times what a lane does. */
    for (; 4 * hopeful > block->draws; hopeful = td_find_hopes(block, top, hopes)) {
        const int j = td_lowest_bit(td_reach(weights, top) | UINT64_C(1) << 63);
        td_run_in_all(block, first_id + j, top);
        weights[j] = 0;
        if ((top = td_span_max(weights, true)) <= TD_HOPELESS)
            return;
    }
    for (uint32_t start = 0; start < block->draws; start += TD_SPAN) {
        TD_EACH_BIT (bit, hopes[start / TD_SPAN]) {
            const uint32_t draw = start + bit, r0 = block->r0[draw], r2 = block->r2[draw];
            const float first = ((float)(int32_t)(r0 >> 1) + 0x1p-22f) * (0x1p-31f / TD_GROUP);
            uint32_t n = block->entries;
            TD_EACH_BIT (j, td_reach(weights, first / block->late[draw])) {
                block->entry.id[n] = first_id + j;
                block->entry.stream[n] = 256 * draw;
                block->entry.r0[n] = r0;
                block->entry.r2[n] = r2;
                block->entry.weight[n++] = weights[j];
            }
            if ((block->entries = n) >= TD_ENTRIES)
                td_run_entries(block);
        }
    }
}

/* Only logprobs need the value. */
TD_INLINE td_rank td_rank_to_put(const td_row *row, uint32_t id) {
    float buffer[TD_SPAN], value = 0;
    if (td_has(row, TD_LOGPROBS))
        value = td_read_span(row, (id - row->first_id) / TD_GROUP, buffer)[id % TD_GROUP];
    return td_rank_of(value, id, row->flip);
}

TD_NOINLINE bool td_draw_in_blocks(td_row *row, td_filtered *filtered, td_scale scale) {
    if (!td_has_only(row, TD_BLOCKS_SERVE) || filtered->pending.share != 0)
        return false;
    const uint32_t draws = (uint32_t)row->plan->tokens.length;
    const td_range range = filtered->kept.range;
    if (td_is_listed(filtered->kept) && (draws < TD_FEW_LISTED_DRAWS || filtered->kept.listed == 1))
        return false;
    /* On Zen 3, a queued group costs here what 36 draws do, and a draw 0.6 of what it does alone.
     */
    const uint32_t queued = td_queue(row, row->scratch.max, td_rank_value(range.lo));
    if (0.6f * (float)queued * (float)(draws + 36) > (float)draws * (float)(row->groups + 256))
        return false;
    td_note_route(row, TD_ROUTE_blocks);
    const td_field field = td_order_field(row, queued, range, scale);
    /* The winner's time over its weight is E / Z. A limit on it rules tokens out from the start. It
     * is set so that the draws which pass it, and then need every group's noise, cost 2% more. */
    const float limit = (5 + logf((float)(row->groups + 16) / (float)field.groups)) / field.weight;
    const td_noise noise = td_race_noise(row, 0);
    td_block block = {0};
    td_start_generator(&block.generator, noise);
    for (uint32_t start = 0; start < draws; start += TD_BLOCK) {
        block.stream = td_race_noise(row, start).stream;
        block.draws = TD_MIN(draws - start, TD_BLOCK);
        for (uint32_t i = 0; i < TD_BLOCK; i++) {
            block.early[i] = block.second[i] = INFINITY;
            block.late[i] = i < block.draws ? limit : 0;
        }
        for (uint32_t i = 0; i < field.groups; i++) {
            if (i % 1024 == 0 && TD_MUST_STOP(row->plan))
                return true;
            td_run_group(row, &block, row->scratch.queue[i], range, scale);
        }
        td_run_entries(&block);
        for (uint32_t i = 0; i < block.draws; i++) {
            const bool sure = block.late[i] < limit && block.second[i] > block.late[i];
            td_put_token(row, start + i, sure ? td_rank_to_put(row, block.winner[i]) : TD_NO_RANK);
        }
    }
    for (uint32_t draw = 0; draw < draws; draw++) {
        if (td_load_integer(td_item(&row->tokens, draw), row->tokens.type) >= 0)
            continue;
        if (TD_MUST_STOP(row->plan))
            break;
        td_put_token(row, draw, td_draw_from_row(row, filtered, scale, draw));
    }
    return true;
}

#endif
