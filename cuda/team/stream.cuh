/* The summary's fast loop. Four threads own a group, and the first of them stores its results. A
 * warp stays together to the end, since shuffles among a part of one are slow. */
#ifndef TD_CUDA_TEAM_STREAM_CUH
#define TD_CUDA_TEAM_STREAM_CUH

#include "team/load.cuh"
#include "team/read.cuh"
#include "team/tally.cuh"
#include "team/team.cuh"

#include "core/plan/rules.h"
#include "core/summary/summary.h"

#define TD_BYTES_AT_ONCE (TD_SERVED == TD_PLAIN_SERVES ? 128 : 64) /* tuned on an H100 */

/* What the loop needs, in a form that it can hold in registers. */
struct td_feed {
    td_source source;
    td_stretch slice;
    td_summariser how;
    uint32_t threads; /* that take part */
};

/* Whether the logprobs are of all candidates, whose totals the loop can keep. */
TD_INLINE bool td_can_tally(const td_row *row) {
    const bool of_all = td_has(row, TD_F(RAW_LOGPROBS) | TD_F(UNFILTERED_LOGPROBS)) ||
                        (TD_ON(row, KEPT_LOGPROBS) && !td_has(row, TD_F(GREEDY) | TD_FILTERS));
    return of_all && row->logits && !TD_ON(row, EXACT) &&
           td_is_moderate(td_temperature(&row->settings)) &&
           row->plan->slice_groups * TD_PARTS <= TD_MOST_TALLIED * blockDim.x;
}

/* What the loop keeps for logprobs. */
struct td_tallier {
    td_running_totals totals;
    float scale;
    bool before_edits, after_edits;
    bool keeps_given_max; /* the groups' maxima before the edits */
    float *given_max;
};

TD_INLINE td_tallier td_start_tally(const td_row *row) {
    const bool tallies = td_can_tally(row), raw = TD_ON(row, RAW_LOGPROBS),
               edited = td_reads_through(row, TD_EVERYTHING);
    const float scale =
        tallies && !raw ? (float)TD_LOG2_E / td_temperature(&row->settings) : (float)TD_LOG2_E;
    return {{-INFINITY, 0, 0, 0},
            scale,
            tallies && (raw || !edited),
            tallies && !raw && edited,
            tallies && raw && edited && row->plan->top_ids.length,
            row->scratch.given_max};
}

/* `number` is the span's, or the slice's last where `real` is false. */
template <int size>
TD_INLINE void td_stream_span(const td_row *row, const td_feed &feed, const td_editor &editor,
                              td_tallier *tallier, const td_raw_span<size> &raw, td_bits allowed,
                              uint32_t number, bool real) {
    const uint32_t g = number / TD_PARTS;
    const bool edited = editor.any();
    const bool stores = real && threadIdx.x % TD_PARTS == 0;
    float span[TD_SPAN], max = 0;
    if constexpr (size == 2 && TD_HAS_PAIRS) {
        if (feed.how.logits && (!edited || tallier->before_edits))
            max = td_max_of_halves(raw, feed.source.type);
        if (feed.how.logits && !edited && !tallier->before_edits && !feed.how.weighed) {
            max = td_quad_max(TD_WHOLE_WARP, max);
            if (stores)
                feed.how.max[g] = max;
            return;
        }
    }
    td_widen(raw, feed.source.type, span);
    if ((size == 4 || !TD_HAS_PAIRS || !feed.how.logits) && (!edited || tallier->before_edits))
        max = td_span_max(span, feed.how.logits);
    if (tallier->before_edits && real)
        td_tally_span(&tallier->totals, span, max, tallier->scale);
    if (tallier->keeps_given_max) {
        max = td_quad_max(TD_WHOLE_WARP, max);
        if (stores)
            tallier->given_max[g] = max;
    }
    if (edited) {
        editor.edit(row, number, allowed, span);
        max = td_span_max(span, true);
        if (tallier->after_edits && real)
            td_tally_span(&tallier->totals, span, max, tallier->scale);
    }
    max = td_quad_max(TD_WHOLE_WARP, max);
    if (stores)
        feed.how.max[g] = max;
    if (feed.how.weighed) {
        const float mass = td_quad_sum(TD_WHOLE_WARP, td_span_mass(feed.how, span, max));
        if (stores)
            feed.how.mass[g] = mass;
    }
}

/* A thread loads TD_BYTES_AT_ONCE before it uses any. Where the work on them is long, what it will
 * load two turns later travels to the L2 cache meanwhile. */
template <int size>
TD_INLINE void td_stream_as(const td_row *row, const td_feed &feed, td_tallier *tallier) {
    constexpr uint32_t bytes = TD_SPAN * size, depth = TD_BYTES_AT_ONCE / bytes;
    constexpr bool short_work = TD_SERVED == TD_PLAIN_SERVES;
    const td_editor editor = td_editor_of(row);
    const uint32_t end = feed.slice.end * TD_PARTS, last = end - TD_PARTS + threadIdx.x % TD_PARTS;
    const uint32_t step = depth * feed.threads;
    TD_ROLLED
    for (uint32_t at = feed.slice.start * TD_PARTS + threadIdx.x; at - td_lane() < end;
         at += step) {
        td_raw_span<size> raws[depth];
        td_bits allowed[depth];
        uint32_t numbers[depth];
        TD_UNROLL
        for (uint32_t i = 0; i < depth; i++)
            numbers[i] = TD_MIN(at + i * feed.threads, last);
        if (!feed.source.ragged) {
            TD_UNROLL
            for (uint32_t i = 0; i < depth; i++)
                raws[i].load(feed.source.origin + numbers[i] * (size_t)bytes);
        } else {
            TD_UNROLL
            for (uint32_t i = 0; i < depth; i++)
                raws[i].load_loosely(feed.source.find<size>(numbers[i]), feed.source.shift());
        }
        TD_UNROLL
        for (uint32_t i = 0; i < depth; i++)
            allowed[i] = editor.load(numbers[i]);
        const uint32_t later = at + 2 * step + threadIdx.x * (depth - 1);
        if (!short_work && later < TD_MIN(end, feed.source.tail))
            td_prefetch(feed.source.origin + later * (size_t)bytes);

        /* A long body is not worth several copies. */
        constexpr int copies = short_work ? depth : 1;
#pragma unroll copies
        for (uint32_t i = 0, next = at; i < depth; i++, next += feed.threads) {
            if (i > 0 && next - td_lane() >= end)
                break;
            if (feed.source.shift())
                raws[0].align(feed.source.shift());
            td_stream_span(row, feed, editor, tallier, raws[0], allowed[0], numbers[0], next < end);
            TD_UNROLL
            for (uint32_t j = 1; j < depth; j++)
                raws[j - 1] = raws[j], allowed[j - 1] = allowed[j], numbers[j - 1] = numbers[j];
        }
    }
}

/* Summarises the slice, with no sync after. Only its edits and logprobs are read from `row`, so a
 * kernel that serves neither can start before the row is open. */
TD_INLINE void td_stream(td_row *row, const td_feed &feed) {
    td_tallier tallier = td_start_tally(row);
    if (feed.source.type != TD_FLOAT32)
        td_stream_as<2>(row, feed, &tallier);
    else
        td_stream_as<4>(row, feed, &tallier);
    if (tallier.before_edits || tallier.after_edits) {
        td_end_tally(row, tallier.totals, tallier.scale);
        td_note_route(row->plan, TD_ROUTE_tallied);
    }
}

#endif
