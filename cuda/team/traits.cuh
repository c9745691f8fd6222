/* What the core needs to know of the GPU: see core/row/team.h. Each kernel adds TD_SERVED. */
#ifndef TD_CUDA_TEAM_TRAITS_CUH
#define TD_CUDA_TEAM_TRAITS_CUH

#include "team/machine.cuh"

#define TD_SOLO 0
#define TD_PARTS 4
#define TD_SPAN_IN_REGISTERS 1
#define TD_GUESSES_NUCLEUS 0
#ifndef TD_DRAWS_ROUGHLY
#define TD_DRAWS_ROUGHLY 1
#endif

#define td_member() threadIdx.x
#define td_members() blockDim.x
#define td_team() td_place_in_cluster()
#define td_teams() td_cluster_size()

typedef uint32_t td_bits;

struct td_reader {
    const char *origin; /* of this thread's span of group 0 */
    uint32_t bytes;     /* of a group; 0 where the row is not packed */
    uint32_t type;      /* TD_NONE where a span needs more than a load */
};

/* A pointer that is made from this gets the quick instructions for shared memory. To promise the
 * same with __builtin_assume(__isShared(...)) can make nvcc 13.0 drop live code. */
extern __shared__ __align__(16) char td_near[];

#endif
