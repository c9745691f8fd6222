/* The summary's fast loops, for whole groups of contiguous input with no edit but masks.
 * Four threads own a group, and the first of them stores its results. The first warp takes no
 * part, which leaves it free to open the row meanwhile. */
#ifndef TD_CUDA_STREAM_CUH
#define TD_CUDA_STREAM_CUH

#include "team.cuh"

#include "core/summary/summary.h"

#define TD_BYTES_IN_FLIGHT 64 /* that a thread loads before it uses any; tuned on an H200 */

/* Loose rows are contiguous but off the 16-byte grid, as most are at a vocabulary of 50,257. */
enum td_feed : uint8_t {
    TD_PROBS,
    TD_LOGITS,
    TD_LOOSE_PROBS,
    TD_LOOSE_LOGITS,
    TD_BITMASKED,
    TD_MASKED
};

/* Which loop, and on what. */
struct td_stream {
    const char *origin; /* slot 0 */
    float mass_scale;
    td_type type;
    td_feed feed;
    bool weighed;
};

/* Each variant is a function of its own: inlined, their spans would not all stay in registers.
 * A warp stays together to the end, since shuffles among a part of one are slow. */
template <td_type type, td_feed feed, bool weighed>
TD_NOINLINE void td_stream_as(const td_row *row, const char *origin, float mass_scale,
                              float *max_to, float *mass_to, uint32_t start, uint32_t end) {
    typedef td_raw_span<type> raw_span;
    constexpr int depth = TD_BYTES_IN_FLIGHT / sizeof(raw_span);
    const td_summariser how = {{}, mass_scale, feed != TD_PROBS && feed != TD_LOOSE_PROBS, weighed};
    const uint32_t step = (blockDim.x - TD_WARP) / TD_PARTS, part = threadIdx.x % TD_PARTS;
    const uint32_t in_warp = threadIdx.x % TD_WARP / TD_PARTS;
    const uint8_t *bytes =
        feed == TD_BITMASKED ? (const uint8_t *)row->bitmask.data + row->first_id / 8 + part : NULL;
    for (uint32_t g = start + (threadIdx.x - TD_WARP) / TD_PARTS; g - in_warp < end;
         g += depth * step) {
        raw_span raw[depth];
        td_bits allowed[depth];
        TD_UNROLL
        for (int i = 0; i < depth; i++) {
            const size_t at = TD_MIN(g + i * step, end - 1);
            if (feed == TD_LOOSE_PROBS || feed == TD_LOOSE_LOGITS)
                raw[i].load_loosely(origin + at * (TD_GROUP * raw_span::size));
            else
                raw[i].load(origin + at * (TD_GROUP * raw_span::size));
            if (feed == TD_BITMASKED)
                allowed[i] = __ldg(bytes + 8 * at) | __ldg(bytes + 8 * at + TD_PARTS) << 8;
        }
        TD_UNROLL
        for (int i = 0; i < depth; i++) {
            const uint32_t at = g + i * step;
            if (feed == TD_MASKED)
                allowed[i] = td_allowed(row, TD_MIN(at, end - 1));
            float span[TD_SPAN];
            raw[i].widen(span);
            if (feed >= TD_BITMASKED)
                td_keep(allowed[i], span, -INFINITY, span);
            const float max = td_quad_max(TD_WHOLE_WARP, td_span_max(span, how.logits));
            const float mass =
                weighed ? td_quad_sum(TD_WHOLE_WARP, td_span_mass(how, span, max)) : 0;
            if (part == 0 && at < end) {
                max_to[at] = max;
                if (weighed)
                    mass_to[at] = mass;
            }
        }
    }
}

template <td_type type, td_feed feed>
TD_INLINE void td_stream_feed(const td_row *row, td_stream stream, td_summary to,
                              td_stretch groups) {
    if (stream.weighed)
        td_stream_as<type, feed, true>(row, stream.origin, stream.mass_scale, to.max, to.mass,
                                       groups.start, groups.end);
    else
        td_stream_as<type, feed, false>(row, stream.origin, stream.mass_scale, to.max, to.mass,
                                        groups.start, groups.end);
}

template <td_type type, bool plain>
TD_INLINE void td_stream_type(const td_row *row, td_stream stream, td_summary to,
                              td_stretch groups) {
    if (stream.feed == TD_LOGITS)
        td_stream_feed<type, TD_LOGITS>(row, stream, to, groups);
    else if (plain || stream.feed == TD_PROBS)
        td_stream_feed<type, TD_PROBS>(row, stream, to, groups);
    else if (stream.feed == TD_LOOSE_LOGITS)
        td_stream_feed<type, TD_LOOSE_LOGITS>(row, stream, to, groups);
    else if (stream.feed == TD_LOOSE_PROBS)
        td_stream_feed<type, TD_LOOSE_PROBS>(row, stream, to, groups);
    else if (stream.feed == TD_BITMASKED)
        td_stream_feed<type, TD_BITMASKED>(row, stream, to, groups);
    else
        td_stream_feed<type, TD_MASKED>(row, stream, to, groups);
}

/* Reads `row` only for masks. Ends with no sync. */
template <bool plain>
TD_INLINE void td_run_stream(const td_row *row, td_stream stream, td_summary to,
                             td_stretch groups) {
    if (threadIdx.x < TD_WARP || groups.start >= groups.end)
        return;
    if (stream.type == TD_FLOAT32)
        td_stream_type<TD_FLOAT32, plain>(row, stream, to, groups);
    else if (stream.type == TD_BFLOAT16)
        td_stream_type<TD_BFLOAT16, plain>(row, stream, to, groups);
    else
        td_stream_type<TD_FLOAT16, plain>(row, stream, to, groups);
}

TD_INLINE bool td_can_stream(const td_row *row) {
    const td_view *input = &row->input;
    const int size = td_type_size(input->type);
    return input->packed || (!row->edited && input->type != TD_FLOAT64 && input->stride == size &&
                             ((uintptr_t)input->data & (size - 1)) == 0);
}

/* The stream of an open row, up to group `end`. */
TD_INLINE td_stream td_stream_of(const td_row *row, uint32_t end) {
    const bool plain_bitmask = !row->mask.data && row->bitmask.stride == sizeof(uint32_t) &&
                               row->bitmask_words >= row->first_id / 32 + 2 * end;
    const td_feed loose = row->logits ? TD_LOOSE_LOGITS : TD_LOOSE_PROBS;
    const td_feed unmasked = !row->input.packed ? loose : row->logits ? TD_LOGITS : TD_PROBS;
    const td_feed masked = plain_bitmask ? TD_BITMASKED : TD_MASKED;
    return {row->input.data - row->skew * row->input.stride, row->mass_scale, row->input.type,
            row->edited ? masked : unmasked, row->weighed};
}

#endif
