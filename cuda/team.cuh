/* The GPU's team: a block of whole warps. Four neighbouring threads share a group.
 *
 * A reduction goes through one slot for each warp. Its first barrier lets all read the slots, and
 * its second keeps the next reduction from overwriting them too early. */
#ifndef TD_CUDA_TEAM_CUH
#define TD_CUDA_TEAM_CUH

#include <cuda_fp16.h>
#include <stdint.h>

#define TD_PARTS 4
#define td_member() threadIdx.x
#define td_members() blockDim.x
typedef uint32_t td_bits;

#include "core/row/lanes.h"
#include "core/row/span.h"

#define TD_WARP 32
#define TD_WHOLE_WARP 0xffffffffu

extern __shared__ __align__(16) char td_near[];
static __shared__ uint64_t td_warp_slots[2 * TD_WARP];
static __shared__ uint32_t td_claims; /* 0 between uses */

/* Both are within 2^-22. They take a subnormal for 0, which as a weight it is. */
TD_INLINE float td_vec_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

TD_INLINE float td_vec_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

TD_INLINE void td_team_sync(void) {
    __syncthreads();
}

TD_INLINE int td_warp_max(int mine) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(TD_WHOLE_WARP, mine);
#else
    for (int gap = TD_WARP / 2; gap > 0; gap /= 2)
        mine = max(mine, __shfl_xor_sync(TD_WHOLE_WARP, mine, gap));
    return mine;
#endif
}

TD_INLINE int64_t td_warp_max(int64_t mine) {
    int high = td_warp_max((int)(mine >> 32));
    int low = td_warp_max((int)(mine >> 32) == high ? (int)mine ^ INT32_MIN : INT32_MIN);
    return high * (INT64_C(1) << 32) | (uint32_t)(low ^ INT32_MIN);
}

template <typename T> TD_INLINE T td_warp_sum(T mine) {
    for (int gap = TD_WARP / 2; gap > 0; gap /= 2)
        mine += __shfl_xor_sync(TD_WHOLE_WARP, mine, gap);
    return mine;
}

/* The sum up to and including this lane. */
template <typename T> TD_INLINE T td_warp_scan(T mine) {
    for (int gap = 1; gap < TD_WARP; gap *= 2) {
        T earlier = __shfl_up_sync(TD_WHOLE_WARP, mine, gap);
        mine += threadIdx.x % TD_WARP >= gap ? earlier : 0;
    }
    return mine;
}

/* Takes the value of each warp's last lane, and gives lane i that of warp i. */
template <typename T> TD_INLINE T td_exchange(T mine, T neutral) {
    T *slots = (T *)td_warp_slots;
    const uint32_t lane = threadIdx.x % TD_WARP;
    if (lane == TD_WARP - 1)
        slots[threadIdx.x / TD_WARP] = mine;
    __syncthreads();
    T theirs = lane < blockDim.x / TD_WARP ? slots[lane] : neutral;
    __syncthreads();
    return theirs;
}

TD_INLINE int64_t td_team_max(int64_t mine) {
    return td_warp_max(td_exchange<int64_t>(td_warp_max(mine), INT64_MIN));
}

/* The high word of a rank, and back. */
TD_INLINE int td_key(float value) {
    return (int)(td_rank_floor(value) >> 32);
}

TD_INLINE float td_key_value(int key) {
    return td_rank_value(key * TD_ONE_VALUE);
}

TD_INLINE float td_team_max_float(float mine) {
    return td_key_value(td_warp_max(td_exchange<int>(td_warp_max(td_key(mine)), INT32_MIN)));
}

TD_INLINE double td_team_sum(double mine) {
    return td_warp_sum(td_exchange(td_warp_sum(mine), 0.0));
}

TD_INLINE void td_team_sums(float *mine, int n) {
    float *slots = (float *)td_warp_slots;
    const uint32_t lane = threadIdx.x % TD_WARP;
    TD_UNROLL
    for (int i = 0; i < n; i++) {
        float sum = td_warp_sum(mine[i]);
        if (lane == 0)
            slots[i * TD_WARP + threadIdx.x / TD_WARP] = sum;
    }
    __syncthreads();
    TD_UNROLL
    for (int i = 0; i < n; i++)
        mine[i] = lane < blockDim.x / TD_WARP ? slots[i * TD_WARP + lane] : 0;
    __syncthreads();
    TD_UNROLL
    for (int i = 0; i < n; i++)
        mine[i] = td_warp_sum(mine[i]);
}

template <typename T> TD_INLINE T td_block_scan(T mine, T *total) {
    const uint32_t warp = threadIdx.x / TD_WARP;
    T through_me = td_warp_scan(mine), before_me = __shfl_up_sync(TD_WHOLE_WARP, through_me, 1);
    T warps = td_warp_scan(td_exchange<T>(through_me, 0));
    T before_warp = __shfl_sync(TD_WHOLE_WARP, warps, (warp + TD_WARP - 1) % TD_WARP);
    *total = __shfl_sync(TD_WHOLE_WARP, warps, TD_WARP - 1);
    return (warp ? before_warp : 0) + (threadIdx.x % TD_WARP ? before_me : 0);
}

TD_INLINE double td_team_scan(double mine, double *total) {
    return td_block_scan(mine, total);
}

TD_INLINE uint32_t td_claim(uint32_t *) {
    return atomicAdd(&td_claims, 1);
}

TD_INLINE uint32_t td_team_claimed(const uint32_t *) {
    __syncthreads(); /* all have claimed */
    uint32_t claimed = td_claims;
    __syncthreads(); /* all have read the count */
    if (threadIdx.x == 0)
        td_claims = 0;
    __syncthreads(); /* the next claim finds 0 */
    return claimed;
}

TD_INLINE uint32_t td_atomic_add(uint32_t *word, uint32_t n) {
    return atomicAdd(word, n);
}

TD_INLINE uint32_t td_atomic_fill(uint32_t *word, uint32_t value) {
    return atomicCAS(word, 0, value);
}

TD_INLINE uint32_t td_atomic_or(uint32_t *word, uint32_t bits) {
    return atomicOr(word, bits);
}

TD_INLINE void td_atomic_max(uint32_t *word, uint32_t value) {
    atomicMax(word, value);
}

TD_INLINE void td_atomic_store(float *word, float value) {
    atomicExch(word, value);
}

/* A plain store: the flag may be in host memory, which not every system can update atomically. */
TD_INLINE void td_raise_flag(int32_t *flag) {
    *(volatile int32_t *)flag = 1;
}

/* Over the four threads of a group. `lanes` names all that take part. */
TD_INLINE float td_quad_max(uint32_t lanes, float mine) {
    mine = fmaxf(mine, __shfl_xor_sync(lanes, mine, 1));
    return fmaxf(mine, __shfl_xor_sync(lanes, mine, 2));
}

template <typename T> TD_INLINE T td_quad_sum(uint32_t lanes, T mine) {
    mine += __shfl_xor_sync(lanes, mine, 1);
    return mine + __shfl_xor_sync(lanes, mine, 2);
}

TD_INLINE uint32_t td_my_quad(void) {
    return 0xfu << (threadIdx.x % TD_WARP & ~3u);
}

TD_INLINE float td_group_max(float mine) {
    return td_quad_max(td_my_quad(), mine);
}

TD_INLINE float td_group_sum(float mine) {
    return td_quad_sum(td_my_quad(), mine);
}

TD_HOST_DEVICE bool td_packs(const char *start, td_type type) {
    return type >= TD_FLOAT16 && type <= TD_FLOAT32 && (uintptr_t)start % sizeof(uint4) == 0;
}

/* A span as it lies in memory. Loading is apart from widening, so that loads can overlap. */
template <td_type type> struct td_raw_span {
    static constexpr int size = type == TD_FLOAT32 ? 4 : 2, run = 8 * size / sizeof(uint4);
    uint4 vectors[2 * run];

    __device__ __forceinline__ void load(const char *group) {
        const uint4 *from = (const uint4 *)group + threadIdx.x % TD_PARTS * run;
        TD_UNROLL
        for (int i = 0; i < 2 * run; i++)
            vectors[i] = __ldg(from + i / run * run * TD_PARTS + i % run);
    }

    /* For a group at any multiple of `size`. The span is then not in the order of td_slot. */
    __device__ __forceinline__ void load_loosely(const char *group) {
        const uint32_t part = threadIdx.x % TD_PARTS;
        auto word = [=](int i) -> uint32_t {
            const uint16_t *halves = (const uint16_t *)group + part;
            if (size == 4)
                return __ldg((const uint32_t *)group + part + i * TD_PARTS);
            return __ldg(halves + 2 * i * TD_PARTS) | __ldg(halves + (2 * i + 1) * TD_PARTS) << 16;
        };
        TD_UNROLL
        for (int i = 0; i < 2 * run; i++)
            vectors[i] = {word(4 * i), word(4 * i + 1), word(4 * i + 2), word(4 * i + 3)};
    }

    __device__ __forceinline__ void widen(float *span) const {
        TD_UNROLL
        for (int j = 0; j < TD_SPAN; j++) {
            const uint4 vector = vectors[j * size / sizeof(uint4)];
            const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
            const uint32_t word = words[j * size / 4 % 4];
            if (type == TD_FLOAT16)
                span[j] = __half2float(__ushort_as_half((uint16_t)(j % 2 ? word >> 16 : word)));
            else if (type == TD_BFLOAT16)
                span[j] = __uint_as_float(j % 2 ? word & 0xffff0000 : word << 16);
            else
                span[j] = __uint_as_float(word);
        }
    }
};

template <td_type type> TD_INLINE void td_load_as(const char *group, float *buffer) {
    td_raw_span<type> raw;
    raw.load(group);
    raw.widen(buffer);
}

TD_INLINE const float *td_load_packed(const char *group, td_type type, float *buffer) {
    if (type == TD_FLOAT32)
        td_load_as<TD_FLOAT32>(group, buffer);
    else if (type == TD_BFLOAT16)
        td_load_as<TD_BFLOAT16>(group, buffer);
    else
        td_load_as<TD_FLOAT16>(group, buffer);
    return buffer;
}

/* NaN wins, as +inf on GPUs that have no instruction for it. */
TD_INLINE float td_max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a + b == a + b || (a == a && b == b) ? fmaxf(a, b) : INFINITY;
#endif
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

TD_INLINE int td_lowest_bit(td_bits bits) {
    return __ffs(bits) - 1;
}

TD_INLINE td_rank *td_list(const td_row *) {
    return (td_rank *)td_near;
}

TD_INLINE uint32_t td_queue(td_row *row, const float *values, float floor) {
    const td_stretch stretch = td_my_stretch(row->groups);
    uint32_t *queue = row->queue, mine = 0, total;
    for (uint32_t g = stretch.start; g < stretch.end; g++)
        mine += values[g] >= floor;
    uint32_t at = td_block_scan(mine, &total); /* whose barriers end all use of the old queue */
    for (uint32_t g = stretch.start; mine > 0 && g < stretch.end; g++) {
        if (values[g] >= floor) {
            queue[at++] = g;
            mine--;
        }
    }
    __syncthreads();
    return total;
}

/* td_partition_floor of value_at(0) to value_at(n - 1), with any number of sets, and their max.
 * Four threads find a set's max, and then count the sets that reach it. */
template <int sets, typename Values>
TD_INLINE float td_floor_of(Values value_at, uint32_t n, uint32_t m, float *max = NULL) {
    const uint32_t part = threadIdx.x % TD_PARTS;
    float *best = (float *)td_near, floor = -INFINITY;
    for (uint32_t p = threadIdx.x / TD_PARTS; p < sets; p += blockDim.x / TD_PARTS) {
        float mine = -INFINITY;
#pragma unroll 5
        for (uint32_t i = p + part * sets; i < n; i += TD_PARTS * sets)
            mine = fmaxf(mine, value_at(i));
        mine = td_quad_max(TD_WHOLE_WARP, mine);
        if (part == 0)
            best[p] = mine;
    }
    __syncthreads();
    if (max) {
        float mine = -INFINITY;
        TD_UNROLL
        for (int i = 0; i < sets / 4; i += TD_WARP) {
            const float4 four = ((const float4 *)best)[i + threadIdx.x % TD_WARP];
            mine = fmaxf(mine, fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w)));
        }
        *max = td_key_value(td_warp_max(td_key(mine)));
    }
    for (uint32_t p = threadIdx.x / TD_PARTS; p < sets; p += blockDim.x / TD_PARTS) {
        float mine = best[p], reaching = 0;
#pragma unroll 8
        for (int i = 0; i < sets / 4; i += TD_PARTS) {
            float4 four = ((const float4 *)best)[i + part];
            reaching += ((float)(four.x >= mine) + (float)(four.y >= mine)) +
                        ((float)(four.z >= mine) + (float)(four.w >= mine));
        }
        if (td_quad_sum(TD_WHOLE_WARP, reaching) >= (float)m)
            floor = fmaxf(floor, mine);
    }
    return td_team_max_float(floor);
}

TD_INLINE float td_partition_floor(td_row *row, uint32_t m) {
    const float *max = row->summary.max;
    return m > row->groups
               ? -INFINITY
               : td_floor_of<TD_PARTITIONS>([max](uint32_t g) { return max[g]; }, row->groups, m);
}

#endif
