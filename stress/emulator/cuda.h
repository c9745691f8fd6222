/* As much of CUDA C++ as the kernels use, for the host's compiler. A block is a thread of the
 * process, whose thread-local variables are its shared memory, and its own threads are fibers. */
#ifndef TD_EMULATOR_CUDA_H
#define TD_EMULATOR_CUDA_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define __CUDACC__
#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline, unused))
#define __shared__ __thread
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __grid_constant__
#define __launch_bounds__(...)

struct __align__(16) uint4 {
    uint32_t x, y, z, w;
};

struct __align__(16) float4 {
    float x, y, z, w;
};

struct td_index {
    uint32_t x;
};

extern __thread td_index threadIdx, blockIdx;
extern td_index blockDim, gridDim;
extern uint32_t emulated_cluster_size;

/* Each waits for the others: the block, the cluster, or the lanes of a warp that `lanes` names. */
int emulated_block_count(bool mine);
void emulated_cluster_sync(void);
const uint64_t *emulated_lanes(uint32_t lanes, uint64_t mine);
const void *emulated_in_block(const void *mine, uint32_t block);

#define __syncthreads() (void)emulated_block_count(false)
#define __syncthreads_count(mine) emulated_block_count(mine)
#define __syncthreads_or(mine) emulated_block_count(mine)
#define __syncwarp() (void)emulated_lanes(~0u, 0)

template <typename To, typename From> inline To emulated_bits(From from) {
    To to = 0;
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

template <typename T> inline T __shfl_sync(uint32_t lanes, T mine, uint32_t from) {
    return emulated_bits<T>(emulated_lanes(lanes, emulated_bits<uint64_t>(mine))[from % 32]);
}

template <typename T> inline T __shfl_xor_sync(uint32_t lanes, T mine, uint32_t gap) {
    return __shfl_sync(lanes, mine, threadIdx.x ^ gap);
}

template <typename T> inline T __shfl_up_sync(uint32_t lanes, T mine, uint32_t gap) {
    return __shfl_sync(lanes, mine, threadIdx.x - (threadIdx.x % 32 < gap ? 0 : gap));
}

template <typename T, typename Merge> inline T emulated_reduce(T mine, Merge merge) {
    const uint64_t *all = emulated_lanes(~0u, emulated_bits<uint64_t>(mine));
    T merged = emulated_bits<T>(all[0]);
    for (int lane = 1; lane < 32; lane++)
        merged = merge(merged, emulated_bits<T>(all[lane]));
    return merged;
}

inline uint32_t __ballot_sync(uint32_t, bool mine) {
    return emulated_reduce((uint32_t)mine << threadIdx.x % 32,
                           [](uint32_t a, uint32_t b) { return a | b; });
}

/* A load that is off its grid stops the process, as it would a kernel. */
template <typename T> inline T __ldg(const T *from) {
    if ((uintptr_t)from % sizeof(T))
        __builtin_trap();
    return *from;
}

/* Fibers take turns only where they wait, so these need nothing more. */
template <typename T, typename U> inline T atomicExch(T *word, U value) {
    const T held = *word;
    *word = value;
    return held;
}

#define atomicAdd(word, n) __atomic_fetch_add(word, n, __ATOMIC_RELAXED)
#define atomicOr(word, bits) atomicExch(word, *(word) | (bits))
#define atomicMax(word, value) atomicExch(word, *(word) > (value) ? *(word) : (value))
#define atomicCAS(word, old, value) atomicExch(word, *(word) == (old) ? (value) : *(word))

#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __clz(x) ((x) ? __builtin_clz(x) : 32)
#define __float_as_int emulated_bits<int, float>
#define __float_as_uint emulated_bits<uint32_t, float>
#define __int_as_float emulated_bits<float, int>
#define __uint_as_float emulated_bits<float, uint32_t>
#define __funnelshift_r(low, high, bits) (uint32_t)(((uint64_t)(high) << 32 | (low)) >> (bits) % 32)
#define __ushort_as_half(bits) (bits)
#define __half2float td_widen_float16
#define __fdividef(a, b) ((a) / (b))

inline float emulated_down(double x) {
    return (float)x > x ? nextafterf((float)x, -INFINITY) : (float)x;
}

#define __fmaf_rd(a, b, c) emulated_down((double)(a) * (b) + (c))
#define __fmul_rd(a, b) emulated_down((double)(a) * (b))

#endif
