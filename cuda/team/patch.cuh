/* Building the patches, before the summary. */
#ifndef TD_CUDA_TEAM_PATCH_CUH
#define TD_CUDA_TEAM_PATCH_CUH

#include "team/lists.cuh"
#include "team/read.cuh"
#include "team/team.cuh"

#include "core/edits/logit.h"
#include "core/edits/patches.h"
#include "core/row/span.h"

#define TD_PATCHES_AT_ONCE 4 /* that a thread loads before it uses any */

/* The slots that a list of ids names in the slice. */
struct td_named_slots {
    const char *ids;
    uint32_t stride, length;
    uint32_t first_id, start, count; /* the id of slot 0, the slice's first slot, and how many */
    bool wide;

    /* Calls use(slot, position) for each, shared out among the team. */
    template <typename Use> __device__ __forceinline__ void each(Use use) const {
        TD_ROLLED
        for (uint32_t first = threadIdx.x; first < length;
             first += TD_PATCHES_AT_ONCE * blockDim.x) {
            uint64_t named[TD_PATCHES_AT_ONCE];
            TD_UNROLL
            for (int i = 0; i < TD_PATCHES_AT_ONCE; i++) {
                const uint32_t at = first + i * blockDim.x;
                const char *id = ids + (size_t)at * stride;
                named[i] = at >= length ? UINT32_MAX
                           : wide       ? __ldg((const uint64_t *)id)
                                        : __ldg((const uint32_t *)id);
            }
            TD_UNROLL
            for (int i = 0; i < TD_PATCHES_AT_ONCE; i++) {
                if (named[i] - (first_id + start) < count)
                    use((uint32_t)named[i] - first_id, first + i * blockDim.x);
            }
        }
    }
};

TD_INLINE bool td_is_plain_list(const td_view &ids) {
    return !ids.data ||
           ((ids.type == TD_INT64 || ids.type == TD_INT32) && ids.stride == (uint32_t)ids.stride);
}

/* Penalties on a whole history, and a sparse bias. */
TD_INLINE bool td_can_patch_quickly(const td_row *row) {
    return td_has_only(row, (TD_AS_GIVEN & ~(TD_F(DRAFTS) | TD_F(SCATTERED))) | TD_F(PENALTIES) |
                                TD_F(SPARSE_BIAS) | TD_MASKS) &&
           row->settings.penalty_window <= 0 && td_is_plain_list(row->history) &&
           td_is_plain_list(row->bias_ids);
}

/* What td_build_patches would make, in a fifth of the instructions, but for patches being in no
 * order of groups. `touched` is 0. Returns how many there are, or UINT32_MAX if the
 * bias lists an id twice. */
TD_INLINE uint32_t td_build_patches_quickly(td_row *row) {
    const td_scratch *scratch = &row->scratch;
    const td_stretch columns = td_sliced_columns(row);
    const int64_t remembered =
        TD_ON(row, PENALTIES) ? TD_MIN(row->settings.history_length, row->plan->history.length) : 0;
    const uint32_t prompt = (uint32_t)TD_MIN(TD_MAX(row->settings.prompt_length, 0), TD_MAX_ITEMS);
    auto named_by = [=](const td_view &ids, int64_t length) {
        return td_named_slots{ids.data,
                              (uint32_t)ids.stride,
                              (uint32_t)TD_MAX(length, 0),
                              row->first_id,
                              columns.start + row->skew,
                              columns.end - columns.start,
                              ids.type == TD_INT64};
    };
    const td_named_slots history = named_by(row->history, remembered),
                         biased = named_by(row->bias_ids, row->plan->bias_ids.length);
    uint32_t *touched = scratch->touched, *starts = scratch->starts, *marks = scratch->marks;

    auto touch = [=](uint32_t slot, uint32_t) { atomicOr(&touched[slot / 32], 1u << slot % 32); };
    history.each(touch);
    biased.each(touch);
    __syncthreads(); /* all slots are touched */
    uint32_t mine = 0;
    TD_EACH_GROUP (g, row)
        mine += td_count_ones(td_touched_in(scratch, g));
    uint32_t next = mine ? td_claim(NULL, mine) : 0;
    TD_EACH_GROUP (g, row) {
        starts[g] = next;
        next += td_count_ones(td_touched_in(scratch, g));
    }
    __syncthreads(); /* all have claimed */
    const uint32_t patches = td_claims;
    TD_SHARE (patch, patches)
        marks[patch] = 0;
    __syncthreads(); /* all have read the count */
    if (td_leads())
        td_claims = 0;

    /* An id is looked at anew, since another stream or thread may have changed it. */
    auto patch_of = [=](uint32_t slot) {
        return td_is_touched(scratch, slot) ? td_patch_at(scratch, slot) : TD_NO_SLOT;
    };
    history.each([=](uint32_t slot, uint32_t position) {
        const uint32_t patch = patch_of(slot);
        if (patch != TD_NO_SLOT)
            td_mark_seen(&marks[patch], position >= prompt);
    });
    bool twice = false;
    biased.each([&](uint32_t slot, uint32_t position) {
        const uint32_t patch = patch_of(slot);
        if (patch != TD_NO_SLOT)
            twice |= td_put_bias(scratch, patch, &row->bias_values, position);
    });
    if (td_leads())
        row->edits |= row->features & TD_PATCHES;
    return __syncthreads_or(twice) ? UINT32_MAX : patches;
}

TD_NOINLINE uint32_t td_build_patches_apart(td_row *row) {
    return td_build_patches(row, false);
}

/* Returns how many patches the slice has. */
TD_INLINE uint32_t td_patch_row(td_row *row) {
    uint32_t patches = td_can_patch_quickly(row) ? td_build_patches_quickly(row) : UINT32_MAX;
    if (patches == UINT32_MAX)
        patches = td_build_patches_apart(row);
    else
        td_note_route(row->plan, TD_ROUTE_quickly_patched);
    return patches;
}

#endif
