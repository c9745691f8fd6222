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
    float *values;

    __device__ __forceinline__ bool any(void) const { return patches || bitmask || mask; }

    /* The tokens of a span that the bitmask allows. It can be loaded beside the span. */
    __device__ __forceinline__ td_bits load(uint32_t span) const {
        return !bitmask ? TD_WHOLE_SPAN : span < allowed_spans ? __ldg(allowed + span) : 0;
    }

    /* The number of the first patch of a span that has some. */
    __device__ __forceinline__ uint32_t first_patch(uint32_t span) const {
        const uint64_t group = *(const uint64_t *)(touched + span / TD_PARTS * TD_PARTS);
        const uint64_t before = (UINT64_C(1) << threadIdx.x % TD_PARTS * TD_SPAN) - 1;
        return starts[span / TD_PARTS] + td_count_ones(group & before);
    }

    __device__ __forceinline__ void edit(const td_row *row, uint32_t number, td_bits allowed,
                                         float *span) const {
        if (const td_bits mine = patches ? touched[number] : 0) {
            const float *value = values + first_patch(number);
            TD_EACH_SET (j, mine)
                span[j] = *value++;
        }
        if (mask)
            allowed &= td_allowed_by_mask(row, number / TD_PARTS);
        if (bitmask || mask)
            td_keep(allowed, span, -INFINITY, span);
    }

    /* In a span's first read: moves its patched tokens to `values`, and blanks them and the banned.
     * A banned token's patch is made void. */
    __device__ __forceinline__ void set_aside(const td_row *row, uint32_t number, td_bits allowed,
                                              float *span) const {
        const td_bits mine = patches ? touched[number] : 0;
        if (mask)
            allowed &= td_allowed_by_mask(row, number / TD_PARTS);
        if (mine) {
            uint32_t patch = first_patch(number);
            TD_EACH_BIT (j, mine) {
                const bool banned = !(allowed >> j & 1);
                if (banned)
                    row->scratch.marks[patch] = 0;
                values[patch++] = banned ? -INFINITY : td_pick(span, j);
            }
        }
        td_keep(allowed & ~mine, span, -INFINITY, span);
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
    if (TD_SERVED == TD_EVERYTHING) /* whose long passes this makes up to a tenth quicker */
        return td_read_span_here(row, g, buffer);
    return td_unpack(td_read_apart(row, g), buffer);
}

#endif
