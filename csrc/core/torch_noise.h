/* torch's arrival times: what exponential_(1) would put in a tensor, one element at a time. */
#ifndef TD_CORE_TORCH_NOISE_H
#define TD_CORE_TORCH_NOISE_H

#include "core/noise.h"
#include "core/row.h"

/* Lower bounds. On the CPU, an arrival of 0 has a chance of 2^-53 and is disregarded. CUDA's is
 * 2^-24, with room for __logf: over all its arguments, the least on an H200 is 2^-23.8. */
#define TD_EARLIEST_ON_CPU 0x1p-53
#define TD_EARLIEST_ON_CUDA 0x1p-25

TD_RULE uint32_t td_temper(uint32_t word) {
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680;
    word ^= word << 15 & 0xefc60000;
    return word ^ word >> 18;
}

/* May return any time from `too_late` on in place of a later one, which spares the logarithm. */
TD_INLINE float td_arrival_on_cpu(const td_row *row, uint32_t id, double too_late) {
    const char *words = td_array_item(&row->plan->torch.twisted, row->index, id);
    const uint64_t high = td_temper((uint32_t)td_load_bits(words, 4)) & 0x1fffff;
    const uint64_t low = td_temper((uint32_t)td_load_bits(words + 4, 4));
    const double u = (double)(int64_t)(high << 32 | low) * 0x1p-53;
    return (float)(u > too_late ? u : td_exponential(u));
}

TD_INLINE td_torch_row td_open_torch_row(const td_torch *torch, const td_settings *settings) {
    const uint64_t element = (uint64_t)settings->lane * torch->vocab_size;
    td_torch_row row = {(uint64_t)settings->seed, torch->offset / 4, element / torch->threads,
                        (uint32_t)(element % torch->threads), torch->threads};
    return row;
}

/* Threads take the elements in turns, and one output of Philox serves a thread for four. */
TD_INLINE float td_arrival_on_cuda(td_torch_row row, uint32_t id) {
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
    return (float)-log((double)u);
#endif
}

/* A member's own. */
TD_APART float td_torch_arrival(const td_row *row, uint32_t id, double too_late) {
    if (id >= row->id_limit) /* only if `ids` changes during the call */
        return INFINITY;
    return row->noise == TD_TORCH_CPU ? td_arrival_on_cpu(row, id, too_late)
                                      : td_arrival_on_cuda(row->torch, id);
}

#endif
