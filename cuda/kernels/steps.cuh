/* The steps that the kernels are made of. A crew takes a row: each team opens it, patches and
 * summarises its own slice, and all finish it together. */
#ifndef TD_CUDA_KERNELS_STEPS_CUH
#define TD_CUDA_KERNELS_STEPS_CUH

#include "dispatch.h"
#include "team/floor.cuh"
#include "team/lists.cuh"
#include "team/patch.cuh"
#include "team/read.cuh"
#include "team/stream.cuh"
#include "team/team.cuh"

#include "core/plan/settle.h"
#include "core/plan/texts.h"
#include "core/row/open.h"
#include "core/summary/summary.h"

/* Functions that are not inlined reach the plan by its address, and a kernel's parameters are slow
 * to read that way. */
static __shared__ td_plan td_my_plan;
static __shared__ td_row td_my_row;

/* The last warps have the least to stream. */
TD_INLINE bool td_is_warp_from_last(uint32_t back) {
    return td_warp() == td_warps() - 1 - back;
}

/* For `threads` threads, of which this is number `first`, with no sync after. */
template <uint32_t rounds>
TD_INLINE void td_copy_plan(const td_grid &grid, const td_plan &plan, uint32_t first,
                            uint32_t threads) {
    const uint4 *from = (const uint4 *)td_as_global(&plan);
    TD_ROLLED
    for (uint32_t start = first; start < grid.plan_vectors; start += rounds * threads) {
        uint4 vectors[rounds];
        TD_UNROLL
        for (uint32_t i = 0; i < rounds; i++)
            vectors[i] = from[TD_MIN(start + i * threads, grid.plan_vectors - 1u)];
        TD_UNROLL
        for (uint32_t i = 0; i < rounds; i++) {
            if (start + i * threads < grid.plan_vectors)
                ((uint4 *)&td_my_plan)[start + i * threads] = vectors[i];
        }
    }
    if (first == 0)
        td_claims = td_pooled = 0;
}

/* What comes before this must touch no memory that an earlier kernel may be using. */
TD_INLINE void td_take_turn(const td_grid &grid) {
    td_await_previous();
    if (grid.lets_next_start)
        td_let_next_start();
}

/* For a row that is not open yet. False may mean only that it is too early to tell. */
TD_INLINE bool td_is_skipped_early(const td_grid &grid, uint32_t number) {
    return grid.skip && grid.skip[number];
}

/* The two halves of opening a row. Each is for one warp, with no sync after. */

TD_INLINE void td_find_memory(const td_grid &grid, uint32_t number) {
    const td_plan *plan = &td_my_plan;
    uint32_t index[TD_ROW_AXES];
    td_row_index(plan, number, index);
    if (td_lane() < TD_ARRAY_COUNT)
        td_find_array(plan, index, &td_my_row, td_lane());
    if (td_lane() < TD_PIECE_COUNT)
        td_attach_piece(plan, &td_my_row, td_lane(), TD_NEAR_ORIGIN,
                        TD_SERVED & TD_F(FAR) ? grid.far + blockIdx.x * plan->layout.far_bytes
                                              : TD_NEAR_ORIGIN);
}

TD_INLINE void td_open_in_warp(uint32_t number, td_row *row) {
    const td_plan *plan = &td_my_plan;
    uint32_t index[TD_ROW_AXES];
    td_row_index(plan, number, index);
    for (uint32_t i = td_lane(); i < TD_SETTING_COUNT; i += TD_WARP)
        row->settings.all[i] = plan->constants.all[i];
    if (td_lane() < sizeof(td_facts) / sizeof(uint64_t))
        ((uint64_t *)&row->facts)[td_lane()] = ((const uint64_t *)&plan->facts)[td_lane()];
    __syncwarp(); /* the row's own settings replace those */
    td_features own = 0;
    TD_ROLLED
    for (uint32_t i = td_lane(); i < plan->row_settings; i += TD_WARP)
        own |= td_take_row_setting(plan, index, row, i);
    own = td_warp_or(own);
    __syncwarp(); /* the settings are whole */
    if (td_lane() == 0)
        td_open(plan, number, index, own, row);
}

TD_INLINE void td_read_settings(const td_grid &grid, uint32_t number) {
    td_open_in_warp(number, &td_my_row);
    if (td_my_plan.trial.counts && td_lane() == 0 && td_team() == 0 &&
        td_is_first_share(&td_my_row))
        td_count_one(&td_my_plan.trial.counts[grid.kernel]);
}

/* The start of this team's slice travels to the L2 cache while the row is opened and patched. */
TD_INLINE void td_prefetch_slice(const td_grid &grid, uint32_t number) {
    constexpr uint32_t line = 128;
    const size_t size = td_type_size((td_type)grid.type),
                 bytes = (size_t)grid.slice_groups * TD_GROUP * size;
    const size_t at = td_team() * bytes + threadIdx.x * line;
    if (grid.data && threadIdx.x * line < bytes && at < grid.count * size &&
        !td_is_skipped_early(grid, number))
        td_prefetch(grid.data + number * grid.row_stride + at);
}

/* What all warps can do for the patches before the row is open. */
TD_INLINE void td_prepare_patches(const td_grid &grid, uint32_t number) {
    constexpr uint32_t piece = TD_PIECE(touched), line = 128;
    const td_plan &plan = td_my_plan;
    char *home = TD_SERVED & TD_F(FAR) && plan.layout.far >> piece & 1
                     ? grid.far + blockIdx.x * plan.layout.far_bytes
                     : td_near;
    if (grid.data && threadIdx.x * (int64_t)line < plan.remembered * plan.history.item_stride)
        td_prefetch((const char *)plan.history.data + number * plan.history.row_stride[0] +
                    threadIdx.x * line);
    TD_SHARE (i, (grid.slice_groups + 1) / 2)
        ((uint4 *)(home + plan.layout.offset[piece]))[i] = {0, 0, 0, 0};
}

/* For one warp, once the stream can no longer push them out of the cache: what the last step reads
 * travels during the finish. Reading back a result would otherwise wait for the rest of its line.
 */
TD_INLINE void td_expect_text(void) {
    constexpr uint32_t read = 1u << TD_ARRAY_tokens | 1u << TD_ARRAY_stop_tokens |
                              1u << TD_ARRAY_logprob | 1u << TD_ARRAY_entropy |
                              1u << TD_ARRAY_support;
    const td_texts &texts = td_my_plan.texts;
    const td_array &stops = texts.stop_sequences.ids;
    const uint32_t number = td_my_row.number;
    if ((td_my_plan.present & read) >> td_lane() & 1)
        td_prefetch(td_my_row.views[td_lane()].data);
    if (stops.length)
        td_prefetch((const char *)stops.data + number * stops.row_stride[0]);
    td_prefetch(td_place_of_word(texts.steps, number));
    td_prefetch(td_place_of_word(texts.prompt_lengths, number));
    td_prefetch(td_place_of_word(texts.max_tokens, number));
    td_prefetch(texts.finished + number);
}

/* Opens, patches and summarises a row of any kind, once the plan is copied. */
TD_INLINE void td_summarise_row(const td_grid &grid, uint32_t number) {
    td_row *row = &td_my_row;
    __syncthreads(); /* the plan is there, and all are done with any earlier row */
    if (td_is_warp_from_last(0))
        td_read_settings(grid, number);
    else if (td_is_warp_from_last(1))
        td_find_memory(grid, number);
    else
        td_prefetch_slice(grid, number);
    if (grid.patches)
        td_prepare_patches(grid, number);
    __syncthreads();
    const td_source source = td_source_of(row->input.data, row->input.type, row->count, row->skew);
    if (td_leads())
        td_my_source = source;
    if (source.ragged && !TD_ON(row, SCATTERED)) { /* raw logprobs may undo what stops streaming */
        td_copy_ends(source, row->count, row->skew, row->logits);
        __syncthreads();
    }
    if (td_has(row, TD_PATCHES) && row->count)
        td_patch_row(row, source);
    if (!td_is_streamed(row)) {
        td_summarise(row, row->slice.start, row->slice.end);
    } else {
        td_stream(row, {source, row->slice, td_make_summariser(row), blockDim.x});
        td_count_route(&td_my_plan, row, TD_ROUTE_streamed);
    }
    if (__builtin_expect(grid.has_texts, 0) && td_is_warp_from_last(0))
        td_expect_text();
    __syncthreads();
}

/* Every team has read the text by now, or else none writes it. */
TD_NOINLINE void td_continue_text(void) {
    if (td_team() > 0)
        return;
    __syncthreads(); /* the results are written */
    if (td_warp() == 0)
        td_settle_text(&td_my_plan, td_my_row.number);
}

/* Each way to a row's end finishes with this. Code after the point where they meet would cost
 * every call registers. */
TD_INLINE void td_end_row(void) {
    if (__builtin_expect(td_has_texts(&td_my_plan) && !td_verifies(&td_my_plan), 0))
        td_continue_text();
}

#endif
