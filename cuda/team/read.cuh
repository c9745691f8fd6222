/* Reading a span through the edits that everyday calls have, in registers. A patched token's
 * value is known by then, and a read only puts it in its place. */
#ifndef TD_CUDA_TEAM_READ_CUH
#define TD_CUDA_TEAM_READ_CUH

#include "team/source.cuh"
#include "team/team.cuh"

#include "core/edits/masks.h"
#include "core/edits/read.h"
#include "core/row/span.h"

/* Whether the quick reads here can serve a row. */
TD_INLINE bool td_is_streamed(const td_row *row) {
    return !TD_ON(row, SCATTERED) && !td_reads_through(row, ~(TD_PATCHES | TD_MASKS));
}

/* The rest is a thread's own. */

/* Those edits, in a form that a loop can hold in registers. */
struct td_editor {
    bool patches, bitmask, mask;
    const uint16_t *touched, *allowed; /* by span */
    uint32_t allowed_spans;            /* past which the bitmask bans all */
    const uint32_t *starts;
    const float *values;

    __device__ __forceinline__ bool any(void) const { return patches || bitmask || mask; }

    /* The tokens of a span that the bitmask allows. It can be loaded beside the span. */
    __device__ __forceinline__ td_bits load(uint32_t span) const {
        return !bitmask ? TD_WHOLE_SPAN : span < allowed_spans ? __ldg(allowed + span) : 0;
    }

    __device__ __forceinline__ void edit(const td_row *row, uint32_t number, td_bits allowed,
                                         float *span) const {
        const uint64_t group =
            patches ? *(const uint64_t *)(touched + number / TD_PARTS * TD_PARTS) : 0;
        const uint32_t skipped = threadIdx.x % TD_PARTS * TD_SPAN;
        const td_bits mine = (uint16_t)(group >> skipped);
        if (mine) {
            const float *value = values + starts[number / TD_PARTS] +
                                 td_count_ones(group & ((UINT64_C(1) << skipped) - 1));
            TD_EACH_SET (j, mine)
                span[j] = *value++;
        }
        if (mask)
            allowed &= td_allowed_by_mask(row, number / TD_PARTS);
        if (bitmask || mask)
            td_keep(allowed, span, -INFINITY, span);
    }
};

TD_INLINE td_editor td_editor_of(const td_row *row) {
    const uint32_t first = row->first_id / TD_SPAN, spans = 2 * row->bitmask_words;
    return {td_reads_through(row, TD_PATCHES),
            td_reads_through(row, TD_F(BITMASK)),
            td_reads_through(row, TD_F(MASK)),
            (const uint16_t *)&row->scratch.touched[0],
            (const uint16_t *)row->bitmask.data + first,
            TD_MAX(spans, first) - first,
            row->scratch.starts,
            row->scratch.values};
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
    const td_editor editor = td_editor_of(row);
    const td_bits allowed = editor.load(number);
    if (td_my_source.type == TD_FLOAT32)
        td_load_from<4>(td_my_source, number, buffer);
    else
        td_load_from<2>(td_my_source, number, buffer);
    editor.edit(row, number, allowed, buffer);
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

#endif
