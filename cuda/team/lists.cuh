/* The lists that a team or a crew fills together: the queue, gathered ranks and histograms. */
#ifndef TD_CUDA_TEAM_LISTS_CUH
#define TD_CUDA_TEAM_LISTS_CUH

#include "team/team.cuh"

/* Both are 0 between uses. */
static __shared__ uint32_t td_claims, td_pooled;

TD_INLINE uint32_t td_claim(uint32_t *, uint32_t n) {
    return atomicAdd(&td_claims, n);
}

/* Ends the claims, and returns how many this team made. */
TD_INLINE uint32_t td_team_claimed(void) {
    __syncthreads(); /* all have claimed */
    const uint32_t claimed = td_claims;
    __syncthreads(); /* all have read the count */
    if (td_leads())
        td_claims = 0;
    __syncthreads(); /* the next claim finds 0 */
    return claimed;
}

/* Warp i copies the ranks of team i, from places that no team writes meanwhile. */
TD_INLINE uint32_t td_crew_pool(const uint32_t *, td_rank *ranks, uint32_t room) {
    if (td_teams() == 1)
        return td_team_claimed();
    td_crew_sync(); /* all have claimed */
    const uint32_t ours = td_claims;
    if (td_warp() < td_teams() && td_warp() != td_team()) {
        const td_rank *from = td_in_block(ranks, td_warp());
        const uint32_t theirs = *td_in_block(&td_claims, td_warp());
        uint32_t at = td_lane() == 0 && theirs ? atomicAdd(&td_pooled, theirs) : 0;
        at = ours + __shfl_sync(TD_WHOLE_WARP, at, 0);
        TD_ROLLED
        for (uint32_t i = td_lane(); i < theirs && at + theirs <= room; i += TD_WARP)
            ranks[at + i] = from[i];
    }
    td_crew_sync(); /* all have copied */
    const uint32_t claimed = ours + td_pooled;
    __syncthreads(); /* all have read the count */
    if (td_leads())
        td_claims = td_pooled = 0;
    __syncthreads(); /* the next claim finds 0 */
    return claimed;
}

/* Each team adds up one share of the numbers, which no other team reads or writes meanwhile, and
 * then fetches the other shares. Four numbers go together, so a few past the last are added too. */
template <uint32_t width> TD_NOINLINE void td_add_up_across(uint32_t *numbers, uint32_t n) {
    const uint32_t fours = (n + 3) / 4, share = (fours + td_teams() - 1) / td_teams();
    uint4 *vectors = (uint4 *)(td_near + (int32_t)((char *)numbers - td_near));
    td_crew_sync(); /* all have counted */
    TD_ROLLED
    for (uint32_t i = td_team() * share + threadIdx.x; i < TD_MIN((td_team() + 1) * share, fours);
         i += blockDim.x) {
        uint64_t sums[4 * width] = {};
#pragma unroll 4
        for (uint32_t team = 0; team < td_teams(); team++) {
            for (uint32_t k = 0; k < width; k++) {
                const uint4 four = td_in_block(vectors, team)[i * width + k];
                sums[4 * k] += four.x, sums[4 * k + 1] += four.y;
                sums[4 * k + 2] += four.z, sums[4 * k + 3] += four.w;
            }
        }
        for (uint32_t k = 1; k < 4 * width; k++)
            sums[k] += k % width ? sums[k - 1] >> 32 : 0;
        for (uint32_t k = 0; k < width; k++)
            vectors[i * width + k] = {(uint32_t)sums[4 * k], (uint32_t)sums[4 * k + 1],
                                      (uint32_t)sums[4 * k + 2], (uint32_t)sums[4 * k + 3]};
    }
    td_crew_sync(); /* the shares are whole */
    if (td_warp() < td_teams() && td_warp() != td_team()) {
        const uint4 *theirs = td_in_block(vectors, td_warp());
        const uint32_t end = TD_MIN((td_warp() + 1) * share, fours) * width;
        TD_ROLLED
        for (uint32_t i = td_warp() * share * width + td_lane(); i < end; i += 4 * TD_WARP) {
            uint4 some[4];
            for (uint32_t k = 0; k < 4; k++)
                some[k] = theirs[TD_MIN(i + k * TD_WARP, end - 1)];
            for (uint32_t k = 0; k < 4; k++) {
                if (i + k * TD_WARP < end)
                    vectors[i + k * TD_WARP] = some[k];
            }
        }
    }
    td_crew_sync(); /* all have fetched */
}

TD_INLINE void td_crew_add_up(uint32_t *words, uint32_t n, uint32_t width) {
    if (td_teams() == 1)
        __syncthreads();
    else if (width == 1)
        td_add_up_across<1>(words, n);
    else
        td_add_up_across<3>(words, n);
}

/* Each warp takes a run of neighbouring groups, counts those that reach the floor, and then places
 * them. */
TD_INLINE uint32_t td_queue(const td_row *row, const float *values, float floor) {
    const td_stretch slice = row->slice;
    uint32_t *queue = row->scratch.queue, *slots = (uint32_t *)td_warp_slots, mine = 0;
    const uint32_t run =
        ((slice.end - slice.start + blockDim.x - 1) >> td_lowest_bit(blockDim.x)) * TD_WARP;
    const uint32_t start = slice.start + td_warp() * run, end = TD_MIN(start + run, slice.end);
    for (uint32_t g = start + td_lane(); g < end; g += TD_WARP)
        mine += values[g] >= floor;
    mine = td_warp_count(mine);
    if (td_lane() == 0)
        slots[td_warp()] = mine;
    __syncthreads(); /* all have counted, and are done with the old queue */
    const uint32_t theirs = td_lane() < td_warps() ? slots[td_lane()] : 0,
                   total = td_warp_count(theirs);
    uint32_t at = td_warp_count(td_lane() < td_warp() ? theirs : 0);
    TD_ROLLED
    for (uint32_t g = start + td_lane(), last = at + mine; at < last && g - td_lane() < end;
         g += TD_WARP) {
        const bool reaches = g < end && values[g] >= floor;
        const uint32_t lanes = __ballot_sync(TD_WHOLE_WARP, reaches);
        if (reaches)
            queue[at + __popc(lanes & ((1u << td_lane()) - 1))] = g;
        at += __popc(lanes);
    }
    __syncthreads(); /* the queue is whole */
    return total;
}

template <typename Floor>
TD_INLINE uint32_t td_queue_by(const td_row *row, const float *values, Floor floor_of) {
    uint32_t *queue = row->scratch.queue;
    const uint32_t end = row->slice.end;
    TD_ROLLED
    for (uint32_t first = row->slice.start + threadIdx.x; first < end; first += 32 * blockDim.x) {
        uint32_t bits = 0;
        TD_ROLLED
        for (uint32_t g = first, bit = 1; g < end && bit; g += 2 * blockDim.x, bit <<= 2) {
            const uint32_t next = g + blockDim.x < end ? g + blockDim.x : g;
            bits |= (values[g] >= floor_of(g) ? bit : 0) |
                    (values[next] >= floor_of(next) && next != g ? 2 * bit : 0);
        }
        uint32_t at = bits ? td_claim(NULL, __popc(bits)) : 0;
        TD_EACH_BIT (turn, bits)
            queue[at++] = first + turn * blockDim.x;
    }
    return td_team_claimed();
}

/* Every pass ends with a sync, so none is still using the old queue. */
TD_INLINE uint32_t td_queue_anyhow(const td_row *row, const float *values, float floor) {
    return td_queue_by(row, values, [floor](uint32_t) { return floor; });
}

#endif
