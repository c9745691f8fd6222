/* torch's arrival times: what exponential_(1) would put in a tensor, one element at a time. */
#ifndef TD_CORE_ROW_TORCH_NOISE_H
#define TD_CORE_ROW_TORCH_NOISE_H

#include "core/base/philox.h"
#include "core/plan/plan.h"
#include "core/row/row.h"

/* No arrival is earlier. On the CPU, one of 0 has a chance of 2^-53 and is disregarded. CUDA's
 * least is 2^-24, and this leaves room for __logf, whose least on an H200 is 2^-23.8. */
TD_INLINE double td_earliest_of_torch(const td_row *row) {
    return row->plan->torch.source == TD_TORCH_CPU ? 0x1p-53 : 0x1p-25;
}

/* One output of MT19937, from its word of the state. */
TD_INLINE uint32_t td_temper(const char *twisted) {
    uint32_t word = (uint32_t)td_load_bits(twisted, 4);
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680;
    word ^= word << 15 & 0xefc60000;
    return word ^ word >> 18;
}

TD_INLINE const char *td_twisted_words(const td_row *row, uint32_t id) {
    return td_array_item(&row->plan->torch.twisted, row->index, id);
}

/* The first 21 of u's 53 bits. */
TD_INLINE uint32_t td_high_bits(const char *words) {
    return td_temper(words) & 0x1fffff;
}

/* Here and below, an arrival after `too_late` may come out earlier, though still after that, which
 * spares its logarithm. */
TD_INLINE float td_arrival_on_cpu(const char *words, double too_late) {
    const int64_t bits = (int64_t)td_high_bits(words) << 32 | td_temper(words + 4);
    const double u = (double)bits * 0x1p-53;
    return (float)(u > too_late ? u : td_exponential(u));
}

TD_INLINE td_torch_row td_open_torch_row(const td_torch *torch, const td_settings *settings) {
    const uint64_t element = (uint64_t)settings->lane * torch->vocab_size;
    td_torch_row row = {(uint64_t)settings->seed, torch->offset / 4, element / torch->threads,
                        (uint32_t)(element % torch->threads), torch->threads};
    return row;
}

/* Threads take the elements in turns, and one output of Philox serves a thread for four. */
TD_INLINE float td_arrival_on_cuda(td_torch_row row, uint32_t id, double too_late) {
    const uint64_t turn = row.turn + (row.thread + id) / row.threads, count = row.count + turn / 4;
    const td_words counter = {(uint32_t)count, (uint32_t)(count >> 32),
                              (row.thread + id) % row.threads, 0};
    const td_words words = td_philox(row.seed, counter);
    const uint32_t even = turn & 2 ? words.r2 : words.r0, odd = turn & 2 ? words.r3 : words.r1;
    const float u = (float)(turn & 1 ? odd : even) * 0x1p-32f + 0x1p-33f;
    if (u >= 1 - 0x1p-24f)
        return 0x1p-24f;
#ifdef __CUDA_ARCH__
    return -__logf(u);
#else
    return 1 - u > too_late ? 1 - u : (float)-log((double)u);
#endif
}

/* A member's own. */
TD_NOINLINE float td_torch_arrival(const td_row *row, uint32_t id, double too_late) {
    if (id >= row->id_limit) /* only if `ids` changes during the call */
        return INFINITY;
    return row->plan->torch.source == TD_TORCH_CPU
               ? td_arrival_on_cpu(td_twisted_words(row, id), too_late)
               : td_arrival_on_cuda(row->torch, id, too_late);
}

#endif
