/* The kernel: a row's summary, then its finish.
 *
 * `split` blocks share a row. Each summarises a slice of its groups, and the first then finishes
 * the row. In a cluster they write into that block's shared memory. Without clusters the
 * summary lies in the workspace, and the kernel is launched twice, once for each phase.
 * The caller owns input, workspace and stream. Slots past a row's end are never read. */
#ifndef TD_CUDA_KERNEL_CUH
#define TD_CUDA_KERNEL_CUH

#include "cluster.cuh"
#include "quick_race.cuh"
#include "quick_top_k.cuh"
#include "stream.cuh"
#include "weigh.cuh"

#define TD_MOST_THREADS 1024

enum td_phase { TD_SUMMARISE = 1, TD_FINISH = 2, TD_BOTH = TD_SUMMARISE | TD_FINISH };

struct td_grid {
    char *far; /* layout.far_bytes for each team */
    uint32_t split_log2, phase;
    /* Where the host can tell how every row is streamed, that starts before the row is open. */
    td_stream early;       /* of row 0; its origin is NULL if it cannot */
    uint32_t early_groups; /* whole ones */
    uint32_t slice_groups; /* for each block of a row */
    bool plain, copies_plan;
    bool times_aside; /* the first warp can find the groups' arrivals while the row streams */
};

/* Each function below comes twice. That for a `plain` call has no feature to ask about, which keeps
 * its code short and its values in registers. See is_plain in launch.cu. */

template <bool plain> TD_INLINE bool td_finish_quickly(const td_plan *plan, td_row *row) {
    if (!td_is_common<plain>(plan, row))
        return false;
    const bool top_k = td_has_quick_top_k(plan, row);
    if (!top_k && !td_has_quick_race<plain>(plan, row))
        return false;
    const bool patched = !plain && td_needs_patches(plan, row);
    const bool penalise_later = patched && top_k && td_penalties_can_wait(plan, row);
    if (patched && !penalise_later) {
        td_patch_row(row);
        /* Not inlined, since synccheck takes a warp that has applied patches for divergent at the
         * barriers of the top-k that is. */
        if (top_k)
            return td_has_room_for_medium_k(row) && td_quick_medium_k(row, false);
    }
    return top_k ? td_quick_top_k<plain>(plan, row, penalise_later)
                 : td_quick_race<plain>(plan, row);
}

TD_NOINLINE void td_finish_in_general(td_row *row) {
    __syncthreads(); /* a quick finish that gave up is done with the shortlist */
    td_finish(row->plan, row);
}

/* td_open, with no sync, while the row streams. The first warp has nothing else to do, and the last
 * ones have the least to stream. */
TD_INLINE void td_open_aside(const td_plan *plan, uint32_t number, td_row *row) {
    const uint32_t index[TD_ROW_AXES] = {number};
    if (threadIdx.x < TD_WARP) {
        td_read_settings(plan, index, row);
        __syncwarp();
        if (td_leads())
            td_choose_route(plan, row);
    }
    if (threadIdx.x == blockDim.x - 2 * TD_WARP)
        td_find_arrays(plan, number, index, row);
}

/* td_time_groups for the first warp, which has just opened a row that starts at token 0. */
TD_NOINLINE void td_time_aside(const td_row *row, float *to) {
    __syncwarp();
    const td_noise noise = td_race_noise(row, 0);
    const uint32_t groups = row->races ? row->groups : 0;
#pragma unroll 2
    for (uint32_t g = threadIdx.x; g < groups; g += TD_WARP)
        to[g] = td_earliest_in_group(noise, g);
}

/* Functions that are not inlined reach the plan by its address, and a kernel's parameters are slow
 * to read that way. So a call that is sure to need them gets a copy, after the near pieces. For one
 * warp. */
TD_INLINE const td_plan *td_copy_plan(const td_plan *plan) {
    uint64_t *copy = (uint64_t *)(td_near + plan->layout.near_bytes);
    TD_UNROLL
    for (uint32_t start = 0; start < sizeof *plan / sizeof *copy; start += TD_WARP) {
        const uint32_t word = start + threadIdx.x % TD_WARP;
        if (word < sizeof *plan / sizeof *copy)
            copy[word] = ((const uint64_t *)plan)[word];
    }
    return (const td_plan *)copy;
}

/* What else the blocks of a row share out, after they have summarised their slices. */
TD_NOINLINE void td_share_extras(td_row *row, char *near, char *far, td_stretch groups,
                                 bool clustered) {
    const td_plan *plan = row->plan;
    const td_summary to = td_summary_at(plan, near, far);
    /* Masses make every patched group need mending. Each block builds the patches for itself, so
     * those must lie in its own memory. */
    if (clustered && row->weighed && td_needs_patches(plan, row) && !plan->layout.far)
        td_patch_part(row, to, groups);
    if (row->has_draft) {
        const double sum = td_sum_draft_probs(row, groups.start, groups.end);
        if (td_leads())
            ((double *)td_piece_at(plan, TD_PIECE_DRAFT_SUMS, near,
                                   far))[blockIdx.x % plan->slices] = sum;
    }
    if (td_times_torch_groups(plan, row))
        td_time_torch_groups(row, to, groups);
}

/* Opens a row and summarises this block's slice of it, with no sync after. */
template <bool plain>
TD_INLINE void td_summarise_slice(const td_grid &grid, const td_plan *plan, uint32_t number,
                                  uint32_t slice, char *far, td_row *row) {
    const bool clustered = grid.split_log2 > 0 && (plain || grid.phase == TD_BOTH);
    const bool early = plain || grid.early.origin;
    const uint32_t start = slice * grid.slice_groups;
    td_stretch whole = {start, TD_MIN(start + grid.slice_groups, grid.early_groups)};
    td_stream stream = grid.early;
    if (!early) {
        td_open(plan, number, row);
        whole = td_streamable(row, td_can_stream(row), start,
                              TD_MIN(start + grid.slice_groups, row->groups));
        stream = td_stream_of(row, whole.end);
    } else {
        td_open_aside(plan, number, row);
        stream.origin += number * plan->input.row_stride[0];
    }
    if (clustered)
        td_cluster_wait(); /* the first block has started, so its memory exists */
    char *near = clustered ? td_in_block(td_near, 0) : td_near;
    const td_summary to = td_summary_at(plan, near, far);
    const bool times_aside = plain && grid.times_aside;
    if (times_aside && threadIdx.x < TD_WARP)
        td_time_aside(row, to.bound);
    td_run_stream<plain>(row, stream, to, whole);
    if (early)
        __syncthreads(); /* the row is open */
    const uint32_t end = TD_MIN(start + grid.slice_groups, row->groups);
    td_summarise_rest(row, to, {TD_MIN(whole.start, end), TD_MAX(whole.start, whole.end)}, start,
                      end);
    if (row->races && !times_aside)
        td_time_groups(row, to.bound, 0, start, end);
    if (!plain && (row->weighed || plan->verify == TD_BY_CHANCE || plan->noise != TD_OWN_NOISE))
        td_share_extras(row, near, far, {start, end}, clustered);
}

template <bool plain>
TD_INLINE void td_run_team(const td_grid &grid, const td_plan &plan, td_row *row) {
    const uint32_t phase = plain ? TD_BOTH : grid.phase;
    const bool clustered = grid.split_log2 > 0 && phase == TD_BOTH;
    if (clustered)
        td_cluster_announce();
    const uint32_t team = blockIdx.x >> grid.split_log2,
                   slice = blockIdx.x - (team << grid.split_log2);
    char *far = plain ? td_near : grid.far + team * plan.layout.far_bytes;
    if (threadIdx.x >= blockDim.x - TD_WARP) {
        const td_plan *copy = plain || !grid.copies_plan ? &plan : td_copy_plan(&plan);
        if (threadIdx.x % TD_WARP == 0) {
            td_claims = 0;
            td_my_errand.fine = 0;
            td_attach(&plan, row, td_near, far);
            row->plan = copy;
        }
    }
    /* Teams are fewer than rows only where each is one block. */
    for (uint32_t number = team;;) {
        if (phase & TD_SUMMARISE)
            td_summarise_slice<plain>(grid, &plan, number, slice, far, row);
        else
            td_open(&plan, number, row);
        if (td_leads())
            td_weighers = clustered && row->weighed ? 1 << grid.split_log2 : 1;
        /* The summary is whole before the finish reads it. */
        if (clustered)
            td_cluster_arrive();
        if (!(phase & TD_FINISH) || (slice > 0 && !row->weighed))
            return;
        if (clustered)
            td_cluster_wait();
        else
            __syncthreads();
        if (slice > 0)
            return td_help_to_weigh(row, slice);
        if (td_finish_quickly<plain>(&plan, row))
            td_close(&plan, row);
        else
            td_finish_in_general(row);
        td_dismiss_weighers();
        number = row->number + (gridDim.x >> grid.split_log2);
        if (plain || number >= plan.row_count)
            return;
        __syncthreads(); /* all are done with this row before the next is opened */
    }
}

static __global__ void __launch_bounds__(TD_MOST_THREADS)
    td_kernel(const __grid_constant__ td_grid grid, const __grid_constant__ td_plan plan) {
    __shared__ td_row row;
    if (__builtin_expect(grid.plain, 1))
        return td_run_team<true>(grid, plan, &row);
    if (plan.verify)
        td_let_next_start();
    td_run_team<false>(grid, plan, &row);
}

/* After td_kernel, with a thread for each speculative sequence. */
static __global__ void td_settle_kernel(const __grid_constant__ td_plan plan) {
    const uint64_t number = (uint64_t)(blockIdx.x * blockDim.x + threadIdx.x) * plan.rows[0];
    td_await_previous();
    if (number < plan.row_count && !td_settle_sequence(&plan, (uint32_t)number) && plan.any_bad)
        td_raise_flag(plan.any_bad);
}

#endif
