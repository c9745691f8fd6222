/* The quick finish for greedy rows and for a top-k of up to 256, with any top-p and min-p.
 *
 * The block gathers a few more than k tokens. It sorts them, finds their weights and arrival
 * times, and the first warp applies the filters and picks the winner. */
#ifndef TD_CUDA_QUICK_TOP_K_CUH
#define TD_CUDA_QUICK_TOP_K_CUH

#include "quick_penalties.cuh"
#include "quick_pick.cuh"

/* The finish comes in two sizes, with its arrays in the shortlist's first half, after its places.
 * Placing the gathered tokens takes the square of their number. */
template <int sets_, uint32_t most_k, uint32_t places_, uint32_t gathered_> struct td_quick_size {
    static constexpr int sets = sets_;
    static constexpr uint32_t k = most_k, places = places_, gathered = gathered_;
    TD_INLINE double *weights(void) { return (double *)td_near + places; }
    TD_INLINE float *rough_weights(void) { return (float *)(weights() + places); }
    TD_INLINE float *arrivals(void) { return rough_weights() + places; }
};

typedef td_quick_size<TD_PARTITIONS, TD_FEW_BEST, 128, 384> td_small_k;
typedef td_quick_size<4 * TD_PARTITIONS, 256, 320, 640> td_medium_k;

TD_INLINE bool td_has_room_for_medium_k(const td_row *row) {
    return row->list_size >= 3 * td_medium_k::places;
}

TD_INLINE bool td_has_quick_top_k(const td_plan *plan, const td_row *row) {
    const td_settings *settings = &row->settings;
    const int64_t most = td_has_room_for_medium_k(row) ? td_medium_k::k : td_small_k::k;
    return row->greedy || (settings->top_k > 0 && settings->top_k <= most &&
                           (plan->order != TD_JOINT || settings->top_p >= 1));
}

/* Sorts the best `places` of n gathered tokens into the shortlist, with weights and arrivals. */
template <typename size, bool plain>
TD_INLINE void td_place_and_score(const td_plan *plan, const td_row *row, uint32_t n,
                                  uint32_t places, float max) {
    const td_rank *from = td_unsorted(row);
    const uint32_t part = threadIdx.x % TD_PARTS;
    const uint32_t in_warp = threadIdx.x % TD_WARP / TD_PARTS;
    for (uint32_t i = threadIdx.x / TD_PARTS; i - in_warp < n; i += blockDim.x / TD_PARTS) {
        const td_rank mine = from[TD_MIN(i, n - 1)];
        uint32_t place = 0;
#pragma unroll 4
        for (uint32_t j = part; j < n; j += TD_PARTS)
            place += from[j] > mine;
        place = td_quad_sum(TD_WHOLE_WARP, place);
        if (part == 0 && i < n && place < places)
            td_list(row)[place] = mine;
    }
    __syncthreads();
    if (row->greedy)
        return;
    /* Two runs of threads, so that the two slow chains go side by side. */
    const uint32_t run = (places + TD_WARP - 1) / TD_WARP * TD_WARP;
    for (uint32_t job = threadIdx.x; job < 2 * run; job += blockDim.x) {
        const uint32_t place = job < run ? job : job - run;
        if (place >= places)
            continue;
        const td_rank rank = td_list(row)[place];
        const float x = td_rank_value(rank);
        if (job < run) {
            td_scale scale =
                td_make_scale(row->logits, max, td_filter_temperature(plan, &row->settings));
            size::weights()[place] = td_weight(scale, x);
            if (plan->order == TD_TEMPERATURE_LAST)
                scale = td_make_scale(row->logits, max, td_temperature(&row->settings));
            size::rough_weights()[place] = td_rough_weight(scale, x);
        } else {
            size::arrivals()[place] = td_rough_arrival<plain>(row, rank);
        }
    }
    __syncthreads();
}

/* Gathers the tokens that reach *floor, which m do unless it is the least value of a candidate.
 * Where that gives many, they show a higher floor. Where the floor itself is a crowded value and
 * `cut_ties`, only its lowest ids are taken. Returns how many, or more than size::gathered. */
template <typename size>
TD_INLINE uint32_t td_gather_best(td_row *row, float *floor, uint32_t m, bool cut_ties) {
    const td_rank *gathered = td_unsorted(row);
    uint32_t tied_groups = UINT32_MAX; /* the leading ones, which give their ties */
    for (int tries = 0;; tries++) {
        const float at = *floor, above = td_rank_value(td_rank_floor(at) + TD_ONE_VALUE);
        const uint32_t n =
            td_gather_quickly(row, [=](uint32_t g) { return g < tied_groups ? at : above; });
        if (tied_groups != UINT32_MAX)
            return n < m ? UINT32_MAX : n;
        if (n <= size::k * 2 || tries == 4)
            return n;
        if (n != UINT32_MAX) {
            auto value_at = [gathered](uint32_t i) { return td_rank_value(gathered[i]); };
            *floor = fmaxf(at, td_floor_of<size::sets>(value_at, TD_MIN(n, row->list_size), m));
        }
        if (*floor == at && (n <= size::gathered || !cut_ties))
            return n;
        if (*floor == at)
            tied_groups = m / (TD_GROUP / 2) + 2;
    }
}

/* A row with few groups deals out its tokens. A bad group's stand as +inf. */
template <typename size>
TD_INLINE float td_floor_of_tokens(const td_row *row, uint32_t m, float *max) {
    const td_view input = row->input;
    const float *maxima = row->summary.max;
    const uint32_t skew = row->skew;
    auto value_at = [=](uint32_t column) {
        const float x = td_load_float(td_item(&input, column), input.type);
        return maxima[(column + skew) / TD_GROUP] > FLT_MAX ? INFINITY : x;
    };
    return td_floor_of<size::sets>(value_at, row->count, m, max);
}

template <typename size, bool plain>
TD_INLINE bool td_quick_top_k_of(const td_plan *plan, td_row *row, bool penalise) {
    uint32_t k = row->greedy ? 1 : (uint32_t)row->settings.top_k;
    const uint32_t m = penalise ? TD_MIN(k + k / 2 + 4, size::k + size::sets / 16) : k;
    const float least = td_rank_value(td_least_rank(row));
    const bool keep_ties = !row->greedy && plan->ties == TD_TIES_TRANSFORMERS;
    const float *maxima = row->summary.max;
    float max, floor = least;
    if (m > 1 && row->groups < m + TD_MIN(m, td_small_k::k) && !row->edited)
        floor = fmaxf(least, td_floor_of_tokens<size>(row, m, &max));
    else if (m == 1 || m > row->groups)
        max = td_row_max(row);
    else
        floor = fmaxf(least, td_floor_of<size::sets>([maxima](uint32_t g) { return maxima[g]; },
                                                     row->groups, m, &max));
    if (td_is_bad(row, max))
        return false;
    floor = m == 1 ? max : floor;
    const uint32_t n = td_gather_best<size>(row, &floor, m, !keep_ties && !penalise);
    if (n > size::gathered || n == 0)
        return false;
    if (penalise)
        max = td_penalise_gathered(row, n);
    k = TD_MIN(k, n);
    const uint32_t places = keep_ties ? TD_MIN(n, size::places) : k;
    td_place_and_score<size, plain>(plan, row, n, places, max);

    const td_rank last = td_ties_floor(td_list(row)[k - 1]);
    if (keep_ties)
        k = td_count_reaching(row, places, last);
    /* A penalised token below the floor may have been passed by one that was not gathered. */
    if (td_rank_value(last) < floor || (keep_ties && k == size::places))
        return false;

    if (threadIdx.x < TD_WARP) {
        td_rank winner = td_list(row)[0];
        uint32_t kept = 1;
        if (!row->greedy)
            kept = k <= 2 * TD_WARP
                       ? td_pick_winner<size, 2>(plan, row, k, &winner)
                       : td_pick_winner<size, size::places / TD_WARP>(plan, row, k, &winner);
        if (!plain && row->has_draft && kept > 1) {
            const int place = td_judge_quickly<size>(row, kept);
            winner = td_list(row)[TD_MAX(place, 0)];
            kept = place >= 0 ? kept : 0;
        }
        if (td_leads())
            row->found.inside = kept;
        if (td_leads() && kept)
            td_put_token(plan, row, 0, winner);
    }
    __syncthreads(); /* the first warp has counted the kept */
    if (row->found.inside == 0)
        return false;
    if (!plain && plan->reports) {
        td_kept kept = td_candidates(row, max);
        kept.listed = row->found.inside;
        kept.listed_to = kept.range.lo = td_list(row)[kept.listed - 1];
        td_report(row, kept, max);
    }
    return true;
}

TD_NOINLINE bool td_quick_medium_k(td_row *row, bool penalise) {
    return td_quick_top_k_of<td_medium_k, false>(row->plan, row, penalise);
}

template <bool plain>
TD_INLINE bool td_quick_top_k(const td_plan *plan, td_row *row, bool penalise) {
    return row->greedy || row->settings.top_k <= td_small_k::k
               ? td_quick_top_k_of<td_small_k, plain>(plan, row, penalise)
               : td_quick_medium_k(row, penalise);
}

#endif
