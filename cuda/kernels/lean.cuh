/* What the lean kernels may assume, since they serve neither SCATTERED nor FAR. It comes before
 * every other header. */
#ifndef TD_CUDA_KERNELS_LEAN_CUH
#define TD_CUDA_KERNELS_LEAN_CUH

#include "team/traits.cuh"

#define TD_ALIGNED_ITEMS

/* Pieces are attached to this address, which leaves each with its offset in its low word. */
#define TD_NEAR_ORIGIN ((char *)(UINT64_C(1) << 32))

template <typename T> struct td_near_piece {
    T *attached;

    __device__ __forceinline__ operator T *() const {
        return (T *)(td_near + (int32_t)(uintptr_t)attached);
    }
};

#define TD_PIECE_OF(type) td_near_piece<type>

#endif
