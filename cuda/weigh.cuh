/* A lean pass for the rough weight of a range that most groups reach, as a broad nucleus does.
 *
 * One multiprocessor reads a row too slowly, so the blocks that summarised a weighed row stay to
 * help: the first hands each an errand, and dismisses them by arriving with none. */
#ifndef TD_CUDA_WEIGH_CUH
#define TD_CUDA_WEIGH_CUH

#include "cluster.cuh"
#include "team.cuh"

#include "core/finish.h"

#define TD_WIDEST_CLUSTER 16

/* Weigh the whole groups but `split`. Values count from `before` up in the groups before that one,
 * and from `after` up in the rest. */
struct td_errand {
    uint32_t split;
    float before, after, max;
    bool moment; /* as in td_weigh_from */
    float fine;  /* 0 for no errand */
};

static __shared__ td_errand td_my_errand;
static __shared__ uint32_t td_weighers; /* the first block and those that stay */
static __shared__ double td_weighed[TD_WIDEST_CLUSTER];

template <td_type type, bool logits, bool moment>
TD_NOINLINE double td_weigh_as(const char *origin, td_stretch groups, td_errand errand) {
    const td_scale scale = {0, errand.max, 1, 1, errand.fine, logits};
    const uint32_t step = blockDim.x / TD_PARTS, first = groups.start + threadIdx.x / TD_PARTS;
    constexpr size_t group_bytes = TD_GROUP * td_raw_span<type>::size;
    double sum = 0;
    td_raw_span<type> raw;
    raw.load(origin + TD_MIN(first, groups.end - 1) * group_bytes);
    for (uint32_t g = first; g < groups.end; g += step) {
        float span[TD_SPAN];
        raw.widen(span);
        raw.load(origin + TD_MIN(g + step, groups.end - 1) * group_bytes);
        const float floor = g < errand.split ? errand.before : errand.after;
        sum += td_weigh_from(scale, span, g == errand.split ? INFINITY : floor, moment);
    }
    return sum;
}

template <td_type type>
TD_INLINE double td_weigh_type(const td_row *row, td_stretch groups, td_errand errand) {
    const char *origin = row->input.data;
    if (errand.moment)
        return row->logits ? td_weigh_as<type, true, true>(origin, groups, errand)
                           : td_weigh_as<type, false, true>(origin, groups, errand);
    return row->logits ? td_weigh_as<type, true, false>(origin, groups, errand)
                       : td_weigh_as<type, false, false>(origin, groups, errand);
}

TD_INLINE double td_weigh_slice(const td_row *row, td_errand errand, uint32_t slice,
                                uint32_t slices) {
    const uint32_t whole = row->count / TD_GROUP, each = (whole + slices - 1) / slices;
    const td_stretch groups = {slice * each, TD_MIN(slice * each + each, whole)};
    if (row->input.type == TD_FLOAT32)
        return td_team_sum(td_weigh_type<TD_FLOAT32>(row, groups, errand));
    return td_team_sum(row->input.type == TD_BFLOAT16
                           ? td_weigh_type<TD_BFLOAT16>(row, groups, errand)
                           : td_weigh_type<TD_FLOAT16>(row, groups, errand));
}

TD_NOINLINE void td_help_to_weigh(const td_row *row, uint32_t slice) {
    for (td_cluster_sync(); td_my_errand.fine != 0; td_cluster_sync()) {
        const double sum = td_weigh_slice(row, td_my_errand, slice, td_weighers);
        if (td_leads()) {
            *td_in_block(&td_weighed[slice], 0) = sum;
            td_my_errand.fine = 0;
        }
        td_cluster_sync();
    }
}

TD_INLINE void td_dismiss_weighers(void) {
    if (td_weighers > 1)
        td_cluster_sync();
}

TD_INLINE double td_weigh_together(const td_row *row, td_errand errand) {
    const uint32_t blocks = td_weighers;
    if (blocks > 1) {
        if (threadIdx.x < blocks)
            *td_in_block(&td_my_errand, threadIdx.x) = errand;
        td_cluster_sync(); /* the errands have come */
    }
    double sum = td_weigh_slice(row, errand, 0, blocks);
    if (blocks > 1)
        td_cluster_sync(); /* so have the sums */
    for (uint32_t block = 1; block < blocks; block++)
        sum += td_weighed[block];
    return sum;
}

/* Weighs what it can of the queued groups, and leaves the rest in the queue. */
TD_INLINE double td_weigh_densely(td_row *row, uint32_t *queued, td_range range, td_scale scale,
                                  bool moment) {
    const uint32_t whole = row->count / TD_GROUP;
    if (*queued < row->groups / (3 * td_weighers) + blockDim.x / TD_PARTS || row->edited ||
        !row->input.packed || row->skew || scale.coarse != 1)
        return 0;
    /* Only in the group of range.lo's own id does a value not decide. */
    const uint32_t id = td_rank_id(range.lo, row->flip);
    const uint32_t split =
        TD_MIN((TD_MAX(id, row->first_id) - row->first_id) / TD_GROUP, whole - 1);
    td_errand errand = {split, 0, 0, scale.max, moment, scale.fine};
    td_value_decides(row, split - (split > 0), range, &errand.before);
    td_value_decides(row, split + 1, range, &errand.after);
    if (td_leads()) {
        row->queue[0] = split;
        row->queue[1] = whole;
    }
    *queued = whole < row->groups ? 2 : 1;
    return td_weigh_together(row, errand);
}

#endif
