/* Loading a span of adjacent items into registers, and what works on it there. All is a thread's
 * own. */
#ifndef TD_CUDA_TEAM_LOAD_CUH
#define TD_CUDA_TEAM_LOAD_CUH

#include "dispatch.h"
#include "team/team.cuh"

#include "core/row/span.h"

TD_INLINE bool td_packs(const char *data, td_type type) {
    return td_gpu_packs((uintptr_t)data, type);
}

TD_INLINE void td_expect(const char *item) {
    td_prefetch(item);
}

/* A span as it lies in memory, for items of `size` bytes. Loading is apart from use, so that loads
 * can overlap. Most rows of an odd width are off the 16-byte grid, by `shift` bytes, and take one
 * more vector. */
template <int size> struct td_raw_span {
    static constexpr int length = TD_SPAN * size / 4;
    uint32_t words[length + 4];

    __device__ __forceinline__ void put(int i, uint4 vector) {
        words[i] = vector.x, words[i + 1] = vector.y, words[i + 2] = vector.z,
        words[i + 3] = vector.w;
    }

    __device__ __forceinline__ void load(const char *global) {
        TD_UNROLL
        for (int i = 0; i < length; i += 4)
            put(i, __ldg((const uint4 *)global + i / 4));
    }

    /* From any memory. `at` is the vector in which the span starts. */
    __device__ __forceinline__ void load_loosely(const char *at, uint32_t shift) {
        TD_UNROLL
        for (int i = 0; i <= length; i += 4)
            put(i, ((const uint4 *)at)[i < length || shift ? i / 4 : 0]);
    }

    /* Then leaves the span's items in the first `length` words. */
    __device__ __forceinline__ void align(uint32_t shift) {
        TD_UNROLL
        for (int i = 0; i < length + 2; i++)
            words[i] = shift & 8 ? words[i + 2] : words[i];
        TD_UNROLL
        for (int i = 0; i < length + 1; i++)
            words[i] = shift & 4 ? words[i + 1] : words[i];
        TD_UNROLL
        for (int i = 0; i < (size == 2 ? length : 0); i++)
            words[i] = __funnelshift_r(words[i], words[i + 1], shift * 8);
    }

    /* Puts `blank` in the place of the items whose bit is not set. */
    __device__ __forceinline__ void keep(td_bits bits, uint32_t blank) {
        TD_UNROLL
        for (int i = 0; i < length; i++) {
            const uint32_t mask = td_mask_of_pair(bits, i % 8);
            words[i] = size == 2       ? (words[i] & mask) | (blank * 0x10001 & ~mask)
                       : bits >> i & 1 ? words[i]
                                       : blank;
        }
    }
};

TD_INLINE uint32_t td_blank_bits(td_type type, bool logits) {
    return !logits ? 0 : type == TD_FLOAT32 ? 0xff800000 : type == TD_BFLOAT16 ? 0xff80 : 0xfc00;
}

TD_INLINE float td_widen_half(uint32_t bits, td_type type) {
    return type == TD_BFLOAT16 ? __uint_as_float(bits << 16)
                               : __half2float(__ushort_as_half((uint16_t)bits));
}

template <int size>
TD_INLINE void td_widen(const td_raw_span<size> &raw, td_type type, float *span) {
    if (size == 4) {
        TD_EACH_VEC (j)
            span[j] = __uint_as_float(raw.words[j * size / 4]);
    } else if (type == TD_BFLOAT16) {
        TD_EACH_VEC (j)
            span[j] =
                __uint_as_float(j % 2 ? raw.words[j / 2] & 0xffff0000 : raw.words[j / 2] << 16);
    } else {
        TD_EACH_VEC (j)
            span[j] = td_widen_half(j % 2 ? raw.words[j / 2] >> 16 : raw.words[j / 2], TD_FLOAT16);
    }
}

template <int size>
TD_INLINE void td_load_loosely(const char *at, uint32_t shift, td_type type, float *span) {
    td_raw_span<size> raw;
    raw.load_loosely(at, shift);
    if (shift)
        raw.align(shift);
    td_widen(raw, type, span);
}

/* Whole vectors must not reach past the row's ends. */
TD_INLINE bool td_can_load_span(const td_row *row, const td_view *view, uint32_t g) {
    const uint32_t column = td_column_of(row, g, 0);
    const uint32_t margin = (uintptr_t)td_item(view, column) % sizeof(uint4) ? TD_SPAN / 2 : 0;
    return view->packed && column >= margin && column < row->count &&
           row->count - column >= TD_SPAN + margin;
}

TD_INLINE const float *td_load_span(const td_row *row, const td_view *view, uint32_t g,
                                    float *buffer) {
    const char *at = td_item(view, td_column_of(row, g, 0));
    const uint32_t shift = (uintptr_t)at % sizeof(uint4);
    if (view->type == TD_FLOAT32)
        td_load_loosely<4>(at - shift, shift, view->type, buffer);
    else
        td_load_loosely<2>(at - shift, shift, view->type, buffer);
    return buffer;
}

TD_INLINE float td_span_max(const float *span, bool logits) {
    float max[2] = {span[0], span[1]};
    TD_UNROLL
    for (int j = 2; j < TD_SPAN; j++)
        max[j % 2] = td_max_or_nan(max[j % 2], span[j]);
    float best = fminf(td_max_or_nan(max[0], max[1]), INFINITY);
    if (logits)
        return best;
    /* As unsigned words, negative numbers exceed -0, which exceeds the rest. */
    uint32_t words = 0;
    TD_EACH_VEC (j)
        words = TD_MAX(words, __float_as_uint(span[j]));
    return words > 0x80000000 ? INFINITY : best;
}

/* A tree of selects: an index would move the span from registers to memory. */
TD_INLINE float td_pick(const float *span, int j) {
    float level[TD_SPAN / 2];
    TD_UNROLL
    for (int i = 0; i < TD_SPAN / 2; i++) {
        float even = span[2 * i], odd = span[2 * i + 1];
        level[i] = j & 1 ? odd : even;
    }
    TD_UNROLL
    for (int bit = 2; bit < TD_SPAN; bit *= 2) {
        TD_UNROLL
        for (int i = 0; i < TD_SPAN / 2 / bit; i++) {
            float even = level[2 * i], odd = level[2 * i + 1];
            level[i] = j & bit ? odd : even;
        }
    }
    return level[0];
}

/* td_span_max of 16-bit logits, two at a time. */
template <int size> TD_INLINE float td_max_of_halves(const td_raw_span<size> &raw, td_type type) {
    uint32_t pair = raw.words[0];
    float low, high;
    if (type == TD_BFLOAT16) {
        TD_UNROLL
        for (int i = 1; i < raw.length; i++)
            pair = td_max_of_bfloat16_pairs(pair, raw.words[i]);
        low = __uint_as_float(pair << 16), high = __uint_as_float(pair & 0xffff0000);
    } else {
        TD_UNROLL
        for (int i = 1; i < raw.length; i++)
            pair = td_max_of_float16_pairs(pair, raw.words[i]);
        low = td_widen_half(pair, TD_FLOAT16), high = td_widen_half(pair >> 16, TD_FLOAT16);
    }
    return fminf(td_max_or_nan(low, high), INFINITY);
}

#endif
