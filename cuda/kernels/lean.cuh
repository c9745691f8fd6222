/* What the lean kernels may assume, since they serve neither SCATTERED nor FAR. It comes before
 * every other header. */
#ifndef TD_CUDA_KERNELS_LEAN_CUH
#define TD_CUDA_KERNELS_LEAN_CUH

#include "team/machine.cuh"

#define TD_ALIGNED_ITEMS

template <typename T> struct td_near_piece {
    T *pointer;

    __device__ __forceinline__ operator T *() const { return td_as_shared(pointer); }
};

#define TD_PIECE_OF(type) td_near_piece<type>

#endif
