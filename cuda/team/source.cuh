/* Where a team finds the spans of its row's input, which are numbered by first slot over TD_SPAN.
 *
 * Slots past a row's ends are never read. In a ragged row, whole vectors would reach past them, so
 * the groups at each end are first copied to shared memory, with blanks around their items. */
#ifndef TD_CUDA_TEAM_SOURCE_CUH
#define TD_CUDA_TEAM_SOURCE_CUH

#include "team/load.cuh"
#include "team/team.cuh"

#define TD_END_GROUPS 2 /* at most, at each end */

static __shared__
    __align__(16) char td_ends[2][TD_END_GROUPS * TD_GROUP * sizeof(float) + sizeof(uint4)];

struct td_source {
    const char *origin;  /* of slot 0 */
    uint32_t head, tail; /* the spans before the one, and from the other on, are copied */
    td_type type;
    bool ragged;

    __device__ __forceinline__ uint32_t shift(void) const {
        return (uintptr_t)origin % sizeof(uint4);
    }

    /* In a ragged row, the vector in which a span starts. */
    template <int size> __device__ __forceinline__ const char *find(uint32_t span) const {
        constexpr size_t bytes = TD_SPAN * size;
        if (span < head || span >= tail)
            return td_ends[span >= head] + (span < head ? span : span - tail) * bytes;
        return origin - shift() + span * bytes;
    }

    template <bool is_ragged, int size>
    __device__ __forceinline__ void load(uint32_t span, td_raw_span<size> *raw) const {
        if (is_ragged)
            raw->load_loosely(find<size>(span), shift());
        else
            raw->load(origin + span * (size_t)(TD_SPAN * size));
    }
};

TD_INLINE td_source td_source_of(const char *data, td_type type, uint32_t count, uint32_t skew) {
    const char *origin = data - (type == TD_FLOAT32 ? 4 * skew : 2 * skew);
    const uint32_t margin = (uintptr_t)origin % sizeof(uint4) ? TD_SPAN / 2 : 0;
    const uint32_t head = (skew + margin + TD_GROUP - 1) / TD_GROUP;
    const uint32_t tail = TD_MAX(TD_MAX(skew + count, margin) - margin, head * TD_GROUP) / TD_GROUP;
    return {origin, head * TD_PARTS, tail * TD_PARTS, type, skew + margin + count % TD_GROUP != 0};
}

/* For a ragged row, with no sync after. */
TD_INLINE void td_copy_ends(td_source source, uint32_t count, uint32_t skew, bool logits) {
    constexpr uint32_t each = TD_END_GROUPS * TD_GROUP;
    TD_SHARE (i, 2 * each) {
        const uint32_t slot = i % each + (i < each ? 0 : source.tail * TD_SPAN),
                       blank = td_blank_bits(source.type, logits);
        char *to = td_ends[i / each] + source.shift();
        if (source.type == TD_FLOAT32)
            ((uint32_t *)to)[i % each] =
                slot - skew < count ? __ldg((const uint32_t *)source.origin + slot) : blank;
        else
            ((uint16_t *)to)[i % each] =
                slot - skew < count ? __ldg((const uint16_t *)source.origin + slot) : blank;
    }
}

/* That of the open row. */
static __shared__ td_source td_my_source;

template <int size> TD_INLINE void td_load_from(const td_source &source, uint32_t span, float *to) {
    if (source.ragged)
        return td_load_loosely<size>(source.find<size>(span), source.shift(), source.type, to);
    td_raw_span<size> raw;
    source.load<false>(span, &raw);
    td_widen(raw, source.type, to);
}

#endif
