/* The gradient of a row with one scored token, from its memo: each item is read and written once.
 */
#ifndef TD_CUDA_SCORE_BACKWARD_CUH
#define TD_CUDA_SCORE_BACKWARD_CUH

#include "score/items.cuh"
#include "team/team.cuh"

#include "core/output/softmax.h"
#include "core/row/weight.h"

/* For a gradient that is aligned as the logits are. */
template <td_type type>
TD_INLINE void td_slopes_by_vectors(td_items<type> items, const td_slopes &slopes, char *to) {
    uint4 *results = (uint4 *)(to + items.head * items.size);
    TD_ROLLED
    for (uint32_t first = threadIdx.x; first < items.vectors;
         first += TD_SCORE_DEPTH * blockDim.x) {
        uint4 vectors[TD_SCORE_DEPTH];
        TD_UNROLL
        for (uint32_t i = 0; i < TD_SCORE_DEPTH; i++)
            vectors[i] = items.load(first + i * blockDim.x);
        TD_UNROLL
        for (uint32_t i = 0; i < TD_SCORE_DEPTH; i++) {
            float values[items.each];
            items.widen(vectors[i], values);
            TD_UNROLL
            for (uint32_t j = 0; j < items.each; j++)
                values[j] = td_slopes_at(&slopes, values[j]);
            if (first + i * blockDim.x < items.vectors)
                results[first + i * blockDim.x] = items.narrow(values);
        }
    }
    if (const uint32_t column = items.loose(threadIdx.x); column < items.count)
        items.put(to, column, td_slopes_at(&slopes, items.item(column)));
}

template <td_type type>
TD_INLINE void td_slopes_by_items(td_items<type> items, const td_slopes &slopes, char *to) {
    constexpr uint32_t depth = 4 * TD_SCORE_DEPTH;
    TD_ROLLED
    for (uint32_t first = threadIdx.x; first < items.count; first += depth * blockDim.x) {
        float values[depth];
        TD_UNROLL
        for (uint32_t i = 0; i < depth; i++)
            values[i] = items.item(TD_MIN(first + i * blockDim.x, items.count - 1));
        TD_UNROLL
        for (uint32_t i = 0; i < depth; i++) {
            if (first + i * blockDim.x < items.count)
                items.put(to, first + i * blockDim.x, td_slopes_at(&slopes, values[i]));
        }
    }
}

template <td_type type> TD_INLINE void td_fill_zeros(char *to, uint32_t count) {
    const td_items<type> zeros(to, count);
    TD_SHARE (i, zeros.vectors)
        ((uint4 *)(to + zeros.head * zeros.size))[i] = {0, 0, 0, 0};
    if (zeros.loose(threadIdx.x) < count)
        zeros.put(to, zeros.loose(threadIdx.x), 0);
}

/* A row that nothing pulls on, as under a loss's mask, is not read. */
template <td_type type>
TD_INLINE void td_differentiate_in_one_pass(const td_plan &plan, const uint32_t *index,
                                            td_items<type> items, double inverse) {
    const td_softmax softmax = td_read_memo(&plan, index);
    const float given_pull = td_real_at(&plan.logprob_grad, index, 0),
                entropy_pull = td_real_at(&plan.entropy_grad, index, 0);
    const uint32_t column = td_column_named(plan, td_load_item(&plan.scored, index, 0));
    const float x = column < items.count ? items.item(column) : -INFINITY,
                pull = x > -INFINITY ? given_pull : 0;
    const bool flat = !(softmax.max <= FLT_MAX) || (pull == 0 && entropy_pull == 0);
    const uint32_t read = flat ? 0 : items.count;
    char *to = td_array_item(&plan.gradient, index, 0);
    td_fill_zeros<type>(to + (size_t)read * items.size, (uint32_t)plan.gradient.length - read);
    if (flat)
        return;

    const td_slopes slopes =
        td_make_slopes(td_moderate_scale(softmax.max, inverse), softmax, pull, entropy_pull);
    if ((to - items.data) % (ptrdiff_t)sizeof(uint4))
        td_slopes_by_items(items, slopes, to);
    else
        td_slopes_by_vectors(items, slopes, to);
    __syncthreads(); /* the scored token's column is written a first time */
    if (td_leads() && x > -INFINITY)
        items.put(to, column, td_slope_of_scored(slopes, x, pull));
}

#endif
