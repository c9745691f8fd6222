/* The GPU's team is a block of whole warps, and its crew a cluster with no more blocks than one of
 * them has warps. Four neighbouring threads share a group.
 *
 * A reduction goes through one slot for each warp. Its first barrier lets all read the slots, and
 * its second keeps the next reduction from overwriting them, or a block from ending, too early. */
#ifndef TD_CUDA_TEAM_TEAM_CUH
#define TD_CUDA_TEAM_TEAM_CUH

#include "team/traits.cuh"
#include "team/warp.cuh"

#include "core/row/lanes.h"

#include "core/row/team.h"

#define TD_WIDEST_SLOT 48 /* bytes */
#define TD_MOST_SLOTS 16  /* warps of a team, and teams of a crew */

static __shared__ __align__(16) char td_warp_slots[TD_MOST_SLOTS * TD_WIDEST_SLOT];
static __shared__ __align__(16) char td_team_slots[TD_MOST_SLOTS * TD_WIDEST_SLOT];

TD_INLINE float td_vec_exp2(float x) {
    return td_fast_exp2(x);
}

TD_INLINE float td_vec_log2(float x) {
    return td_fast_log2(x);
}

TD_INLINE void td_team_sync(void) {
    __syncthreads();
}

/* Also shows each team's near memory to the others. */
TD_INLINE void td_crew_sync(void) {
    __syncthreads();
    if (td_teams() > 1)
        td_cluster_sync();
}

/* Takes the value of each warp's last lane, and gives lane i that of warp i. */
template <typename T> TD_INLINE T td_exchange(T mine, T neutral) {
    static_assert(sizeof(T) <= TD_WIDEST_SLOT, "it fits a slot");
    T *slots = (T *)td_warp_slots;
    if (td_lane() == TD_WARP - 1)
        slots[td_warp()] = mine;
    __syncthreads();
    const T theirs = td_lane() < td_warps() ? slots[td_lane()] : neutral;
    __syncthreads();
    return theirs;
}

/* In both, `merge` reduces over a warp. */
template <typename T, typename Merge> TD_INLINE T td_team_reduce(T mine, T neutral, Merge merge) {
    return merge(td_exchange(merge(mine), neutral));
}

/* Warp i reads the slots of team i. On an H200 a block takes some 8 cycles for each request to
 * another, so this is far quicker than every warp reading every team. */
template <typename T, typename Merge> TD_INLINE T td_crew_reduce(T mine, T neutral, Merge merge) {
    static_assert(sizeof(T) <= TD_WIDEST_SLOT, "it fits a slot");
    T *warps = (T *)td_warp_slots, *teams = (T *)td_team_slots;
    mine = merge(mine);
    if (td_lane() == 0)
        warps[td_warp()] = mine;
    __syncthreads();
    if (td_teams() == 1) {
        mine = td_lane() < td_warps() ? warps[td_lane()] : neutral;
        __syncthreads();
    } else {
        td_cluster_sync();
        if (td_warp() < td_teams()) {
            mine =
                merge(td_lane() < td_warps() ? td_in_block(warps, td_warp())[td_lane()] : neutral);
            if (td_lane() == 0)
                teams[td_warp()] = mine;
        }
        td_crew_sync();
        mine = td_lane() < td_teams() ? teams[td_lane()] : neutral;
    }
    return merge(mine);
}

struct td_by_max {
    template <typename T> __device__ __forceinline__ T operator()(T mine) const {
        return td_warp_max(mine);
    }
};

struct td_by_sum {
    template <typename T> __device__ __forceinline__ T operator()(T mine) const {
        return td_warp_sum(mine);
    }
};

TD_INLINE bool td_team_any(bool mine) {
    return __syncthreads_or(mine);
}

TD_INLINE float td_team_max_float(float mine) {
    return td_key_value(td_team_reduce<int>(td_key(mine), INT32_MIN, td_by_max()));
}

TD_INLINE float td_crew_max_float(float mine) {
    return td_key_value(td_crew_reduce<int>(td_key(mine), INT32_MIN, td_by_max()));
}

/* The wide reductions are long, and no quick route waits for them, so each has one copy. */
template <typename T, typename Merge> TD_NOINLINE T td_team_reduce_apart(T mine, T neutral) {
    return td_team_reduce(mine, neutral, Merge());
}

template <typename T, typename Merge> TD_NOINLINE T td_crew_reduce_apart(T mine, T neutral) {
    return td_crew_reduce(mine, neutral, Merge());
}

TD_INLINE int64_t td_team_max(int64_t mine) {
    return td_team_reduce_apart<int64_t, td_by_max>(mine, INT64_MIN);
}

TD_INLINE int64_t td_crew_max(int64_t mine) {
    return td_crew_reduce_apart<int64_t, td_by_max>(mine, INT64_MIN);
}

TD_INLINE double td_team_sum(double mine) {
    return td_team_reduce_apart<double, td_by_sum>(mine, 0);
}

TD_INLINE double td_crew_sum(double mine) {
    return td_crew_reduce_apart<double, td_by_sum>(mine, 0);
}

struct td_by_totals {
    __device__ __forceinline__ td_totals operator()(td_totals mine) const {
        return {td_warp_sum(mine.mass), td_warp_sum(mine.moment), td_warp_sum(mine.count)};
    }
};

TD_INLINE td_totals td_team_totals(td_totals mine) {
    return td_team_reduce_apart<td_totals, td_by_totals>(mine, {0, 0, 0});
}

TD_INLINE td_totals td_crew_totals(td_totals mine) {
    return td_crew_reduce_apart<td_totals, td_by_totals>(mine, {0, 0, 0});
}

TD_INLINE td_survey td_crew_survey(td_survey mine, uint32_t *earlier) {
    const td_survey all =
        td_crew_reduce<td_survey>(mine, {0, 0, 0, 0, 0, 0, INFINITY, -INFINITY}, [](td_survey x) {
            return td_survey{td_warp_sum(x.mass),       td_warp_sum(x.moment),
                             td_warp_sum(x.mass_above), td_warp_sum(x.moment_above),
                             td_warp_count(x.above),    td_warp_count(x.inside),
                             -td_warp_max(-x.least),    td_warp_max(x.most)};
        });
    *earlier =
        td_warp_count(td_lane() < td_team() ? ((td_survey *)td_team_slots)[td_lane()].inside : 0);
    return all;
}

TD_INLINE void td_crew_sums(float mine[3]) {
    const float4 sums =
        td_crew_reduce<float4>({mine[0], mine[1], mine[2], 0}, {0, 0, 0, 0}, [](float4 x) {
            return float4{td_warp_sum(x.x), td_warp_sum(x.y), td_warp_sum(x.z), 0};
        });
    mine[0] = sums.x, mine[1] = sums.y, mine[2] = sums.z;
}

TD_INLINE double td_team_scan(double mine, double *total) {
    const double through_me = td_warp_scan(mine),
                 before_me = __shfl_up_sync(TD_WHOLE_WARP, through_me, 1);
    const double warps = td_warp_scan(td_exchange<double>(through_me, 0));
    const double before_warp =
        __shfl_sync(TD_WHOLE_WARP, warps, (td_warp() + TD_WARP - 1) % TD_WARP);
    *total = __shfl_sync(TD_WHOLE_WARP, warps, TD_WARP - 1);
    return (td_warp() ? before_warp : 0) + (td_lane() ? before_me : 0);
}

TD_INLINE uint32_t td_team_count(uint32_t mine, uint32_t *total) {
    const uint32_t through_me = td_warp_scan(mine), warps = td_exchange<uint32_t>(through_me, 0);
    *total = td_warp_count(warps);
    return td_warp_count(td_lane() < td_warp() ? warps : 0) + through_me - mine;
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

TD_INLINE void td_count_one(uint32_t *count) {
    atomicAdd(count, 1);
}

TD_INLINE void *td_near_pointer(void *pointer) {
    /* A lean kernel's pieces are made so already. */
    return TD_SERVED & TD_F(FAR) ? td_near + (int32_t)((char *)pointer - td_near) : pointer;
}

TD_INLINE float td_group_max(float mine) {
    return td_quad_max(td_my_quad(), mine);
}

TD_INLINE float td_group_sum(float mine) {
    return td_quad_sum(td_my_quad(), mine);
}

TD_INLINE int td_lowest_bit(td_bits bits) {
    return __ffs(bits) - 1;
}

#endif
