/* Reading a span through the edits that everyday calls have, in registers. A patched token's
 * value is known by then, and a read only puts it in its place. */
#ifndef TD_CUDA_TEAM_READ_CUH
#define TD_CUDA_TEAM_READ_CUH

#include "team/load.cuh"
#include "team/source.cuh"
#include "team/team.cuh"

#include "core/edits/logit.h"
#include "core/edits/masks.h"
#include "core/edits/read.h"
#include "core/row/span.h"

/* Whether the quick reads here can serve a row with these features and edits. */
TD_INLINE bool td_streams(td_features features, td_features edits) {
    return !(features & TD_SERVED & TD_F(SCATTERED)) &&
           !(edits & TD_SERVED & ~(TD_AS_GIVEN | TD_PATCHES | TD_MASKS | TD_F(CEILING)));
}

TD_INLINE bool td_is_streamed(const td_row *row) {
    return td_streams(row->features, row->edits);
}

/* The rest is a thread's own. */

/* A row's bitmask by spans, in a form that a loop can hold in registers. */
struct td_bitmask {
    const uint16_t *allowed;
    uint32_t spans; /* past which it bans all */

    __device__ __forceinline__ td_bits load(uint32_t span) const {
        return span < spans ? __ldg(allowed + span) : 0;
    }
};

TD_INLINE td_bitmask td_bitmask_at(const char *words, const td_facts &facts) {
    const uint32_t first = facts.first_id / TD_SPAN;
    return {(const uint16_t *)words + first, TD_MAX(2 * facts.bitmask_words, first) - first};
}

TD_INLINE td_bits td_load_allowed(const td_row *row, uint32_t span) {
    return td_reads_through(row, TD_F(BITMASK))
               ? td_bitmask_at(row->bitmask.data, row->facts).load(span)
               : TD_WHOLE_SPAN;
}

TD_INLINE void td_edit_span(const td_row *row, uint32_t g, td_bits allowed, float *span) {
    if (!td_reads_through(row, TD_EVERYTHING))
        return;
    if (td_reads_through(row, TD_PATCHES)) {
        const uint32_t shift = threadIdx.x % TD_PARTS * TD_SPAN;
        const uint64_t touched = td_touched_in(&row->scratch, g);
        const td_bits mine = touched >> shift & TD_WHOLE_SPAN;
        const float *values = row->scratch.values + row->scratch.starts[g] +
                              td_count_ones(touched & ((UINT64_C(1) << shift) - 1));
        if (mine) {
            TD_EACH_SET (j, mine)
                span[j] = *values++;
        }
    }
    if (td_reads_through(row, TD_F(MASK)))
        allowed &= td_allowed_by_mask(row, g);
    if (td_reads_through(row, TD_MASKS))
        td_keep(allowed, span, -INFINITY, span);
    if (td_reads_through(row, TD_F(CEILING)))
        td_apply_ceiling(row, g, span);
}

/* A span that a call returns in registers. */
struct td_span_by_value {
    float items[TD_SPAN];
};

TD_NOINLINE td_span_by_value td_read_slowly(const td_row *row, uint32_t g) {
    td_span_by_value span;
    td_read_edited(row, g, span.items);
    return span;
}

TD_INLINE const float *td_unpack(td_span_by_value span, float *buffer) {
    TD_EACH_VEC (j)
        buffer[j] = span.items[j];
    return buffer;
}

TD_INLINE const float *td_read_span_here(const td_row *row, uint32_t g, float *buffer) {
    if (!td_is_streamed(row))
        return td_unpack(td_read_slowly(row, g), buffer);
    const uint32_t number = td_slot(g, 0) / TD_SPAN;
    const td_bits allowed = td_load_allowed(row, number);
    if (td_my_source.type == TD_FLOAT32)
        td_load_from<4>(td_my_source, number, buffer);
    else
        td_load_from<2>(td_my_source, number, buffer);
    td_edit_span(row, g, allowed, buffer);
    return buffer;
}

TD_NOINLINE td_span_by_value td_read_apart(const td_row *row, uint32_t g) {
    td_span_by_value span;
    td_read_span_here(row, g, span.items);
    return span;
}

TD_INLINE const float *td_read_span(const td_row *row, uint32_t g, float *buffer) {
    return td_unpack(td_read_apart(row, g), buffer);
}

TD_INLINE td_reader td_make_reader(const td_row *row) {
    const td_source source = td_my_source;
    const uint32_t bytes = TD_ON(row, SCATTERED) ? 0 : TD_GROUP * td_type_size(source.type);
    const bool loads = bytes && !source.ragged && !td_reads_through(row, TD_EVERYTHING);
    return {source.origin + threadIdx.x % TD_PARTS * (bytes / TD_PARTS), bytes,
            (uint32_t)(loads ? source.type : TD_NONE)};
}

TD_INLINE const float *td_read_span_by(const td_row *row, td_reader reader, uint32_t g,
                                       float *buffer) {
    const char *at = reader.origin + g * (size_t)reader.bytes;
    if (reader.type == TD_NONE)
        return td_read_span(row, g, buffer);
    if (reader.type == TD_FLOAT32) {
        td_raw_span<4> raw;
        raw.load(at);
        td_widen(raw, TD_FLOAT32, buffer);
    } else {
        td_raw_span<2> raw;
        raw.load(at);
        td_widen(raw, (td_type)reader.type, buffer);
    }
    return buffer;
}

TD_INLINE void td_expect_span(td_reader reader, uint32_t g) {
    td_prefetch(reader.origin + g * (size_t)reader.bytes);
}

#endif
