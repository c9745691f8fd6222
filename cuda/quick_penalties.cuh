/* Penalties for the few tokens that the quick top-k gathers. */
#ifndef TD_CUDA_QUICK_PENALTIES_CUH
#define TD_CUDA_QUICK_PENALTIES_CUH

#include "quick.cuh"

#define TD_QUICK_CELLS 1024

/* Penalties that only lower can wait until the best tokens are gathered, and then need no table of
 * the whole history. Only the kept set can be reported, since the summary never has them. */
TD_INLINE bool td_penalties_can_wait(const td_plan *plan, const td_row *row) {
    return !td_repeats_are_on(&row->settings) && !plan->bias_ids.length &&
           td_penalties_lower(&row->settings) &&
           (!plan->reports || plan->logprobs_of == TD_OF_KEPT) && row->list_size >= TD_QUICK_CELLS;
}

TD_INLINE void td_count_if_gathered(td_table marks, int64_t id, bool occurs) {
    if (!td_is_token_id(id))
        return;
    td_cell *cell = td_find_cell(marks, id);
    if (cell->tag)
        td_mark_seen(&cell->word, occurs);
}

/* Applies the penalties to the n gathered tokens, and returns their best value. */
TD_NOINLINE float td_penalise_gathered(td_row *row, uint32_t n) {
    td_window windows[2];
    td_penalty_windows(row, windows);
    const td_table marks = {(td_cell *)td_near, TD_QUICK_CELLS - 1};
    td_rank *ranks = td_unsorted(row);
    const uint32_t flip = row->flip;
    td_clear_table(marks);
    TD_SHARE (i, n)
        td_claim_cell(marks, td_rank_id(ranks[i], flip));
    __syncthreads();
    TD_WALK(windows, td_count_if_gathered(marks, id, occurs));
    __syncthreads();
    float max = -INFINITY;
    TD_SHARE (i, n) {
        uint32_t id = td_rank_id(ranks[i], flip);
        float x =
            td_penalise(&row->settings, td_find_cell(marks, id)->word, td_rank_value(ranks[i]));
        ranks[i] = td_rank_of(x, id, flip);
        max = fmaxf(max, x);
    }
    return td_team_max_float(max);
}

#endif
