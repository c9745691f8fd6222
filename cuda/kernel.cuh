/* The one kernel: a row's summary, then its finish.
 *
 * `split` blocks share a row. Each summarises a slice of its groups, and the first then finishes
 * the row alone. In a cluster they write into that block's shared memory. Without clusters the
 * summary lies in the workspace, and the kernel is launched twice, once for each phase.
 * The caller owns input, workspace and stream. Slots past a row's end are never read. */
#ifndef TD_CUDA_KERNEL_CUH
#define TD_CUDA_KERNEL_CUH

#include "quick_race.cuh"
#include "quick_top_k.cuh"

#define TD_MOST_THREADS 1024
#ifndef TD_BYTES_IN_FLIGHT //DEV
#define TD_BYTES_IN_FLIGHT 64 /* that a thread loads before it uses any */
#endif //DEV

enum td_phase { TD_SUMMARISE = 1, TD_FINISH = 2, TD_BOTH = TD_SUMMARISE | TD_FINISH };

struct td_grid {
    char *far; /* layout.far_bytes for each team */
    uint32_t split_log2, phase;
};

/* Whole groups of packed input with no edit but masks. */
template <td_type type>
TD_INLINE void td_stream_as(const td_row *row, td_summariser how, td_stretch groups) {
    constexpr int depth = TD_BYTES_IN_FLIGHT / sizeof(td_raw_span<type>);
    constexpr int group_bytes = TD_GROUP * td_raw_span<type>::size;
    const char *origin = row->input.data - row->skew * td_raw_span<type>::size;
    const uint32_t step = blockDim.x / TD_PARTS;
    const bool masked = row->edited;
    for (uint32_t g = groups.start + threadIdx.x / TD_PARTS; g < groups.end; g += depth * step) {
        td_raw_span<type> raw[depth];
        TD_UNROLL
        for (int i = 0; i < depth; i++)
            raw[i].load(origin + (size_t)TD_MIN(g + i * step, groups.end - 1) * group_bytes);
        TD_UNROLL
        for (int i = 0; i < depth; i++) {
            if (g + i * step >= groups.end)
                break;
            const td_bits allowed = masked ? td_allowed(row, g + i * step) : 0;
            float span[TD_SPAN];
            raw[i].widen(span);
            if (masked)
                td_keep(allowed, span, -INFINITY, span);
            td_summarise_span(how, g + i * step, span);
        }
    }
}

TD_INLINE void td_summarise_slice(const td_row *row, td_summary to, td_stretch slice) {
    const td_stretch whole = td_streamable(row, slice.start, slice.end);
    const td_summariser how = td_make_summariser(row, to);
    if (row->input.type == TD_FLOAT32)
        td_stream_as<TD_FLOAT32>(row, how, whole);
    else if (row->input.type == TD_BFLOAT16)
        td_stream_as<TD_BFLOAT16>(row, how, whole);
    else
        td_stream_as<TD_FLOAT16>(row, how, whole);
    td_summarise_rest(row, to, whole, slice.start, slice.end);
    if (row->races)
        td_time_groups(row, to.bound, 0, slice.start, slice.end);
}

TD_INLINE bool td_finish_quickly(const td_plan *plan, td_row *row) {
    if (!td_is_common(plan, row))
        return false;
    const bool top_k = td_has_quick_top_k(plan, row);
    if (!top_k && !td_has_quick_race(plan, row))
        return false;
    const bool patched = td_needs_patches(plan, row);
    const bool penalise_later = patched && top_k && td_penalties_can_wait(plan, row);
    if (patched && !penalise_later)
        td_patch_row(row);
    const float max = td_row_max(row);
    if (td_is_bad(row, max))
        return false;
    return top_k ? td_quick_top_k(plan, row, max, penalise_later) : td_quick_race(plan, row, max);
}

TD_APART void td_finish_in_general(td_row *row) {
    __syncthreads(); /* a quick finish that gave up is done with the shortlist */
    td_finish(row->plan, row, row->races);
}

/* A cluster's barrier in two halves, and its first block's shared memory. To announce is to arrive
 * without waiting for earlier writes. */
#if __CUDA_ARCH__ >= 900
TD_INLINE void td_cluster_announce(void) {
    __cluster_barrier_arrive_relaxed();
}

TD_INLINE void td_cluster_arrive(void) {
    __cluster_barrier_arrive();
}

TD_INLINE void td_cluster_wait(void) {
    __cluster_barrier_wait();
}

TD_INLINE char *td_first_block_near(void) {
    return (char *)__cluster_map_shared_rank(td_near, 0);
}
#else
TD_INLINE void td_cluster_announce(void) {
    __trap();
}

TD_INLINE void td_cluster_arrive(void) {
}

TD_INLINE void td_cluster_wait(void) {}

TD_INLINE char *td_first_block_near(void) {
    return td_near;
}
#endif

static __global__ void __launch_bounds__(TD_MOST_THREADS)
    td_kernel(const td_grid grid, const __grid_constant__ td_plan plan) {
    __shared__ td_row row;
    const uint32_t team = blockIdx.x >> grid.split_log2, teams = gridDim.x >> grid.split_log2;
    const uint32_t slice = blockIdx.x - (team << grid.split_log2);
    const bool clustered = grid.split_log2 > 0 && grid.phase == TD_BOTH;
    char *far = grid.far + team * plan.layout.far_bytes;
    if (clustered)
        td_cluster_announce();
    if (threadIdx.x == blockDim.x / 2) {
        td_claims = 0;
        td_attach(&plan, &row, td_near, far);
    }
    /* Teams are fewer than rows only where each is one block. */
    for (uint32_t number = team; number < plan.row_count; number += teams) {
        td_open(&plan, number, &row);
        if (clustered)
            td_cluster_wait(); /* the first block has started, so its memory exists */
        if (grid.phase & TD_SUMMARISE) {
            const uint32_t each = (row.groups + (1 << grid.split_log2) - 1) >> grid.split_log2;
            const uint32_t start = TD_MIN(slice * each, row.groups);
            td_summary to = td_summary_at(&plan, clustered ? td_first_block_near() : td_near, far);
            td_summarise_slice(&row, to, {start, TD_MIN(start + each, row.groups)});
        }
        /* The summary is whole before the finish reads it. */
        if (clustered) {
            td_cluster_arrive();
            if (slice == 0)
                td_cluster_wait();
        } else {
            __syncthreads();
        }
        if (slice > 0 || !(grid.phase & TD_FINISH))
            return;
        if (td_finish_quickly(&plan, &row))
            td_close(&plan, &row);
        else
            td_finish_in_general(&row);
        __syncthreads(); /* all are done with this row before the next is opened */
    }
}

#endif
