/* The quick finish for greedy rows and for a small top-k, with any top-p and min-p.
 *
 * The block gathers a few more than k tokens. It sorts them, finds their weights and arrival
 * times, and the first warp applies the filters and picks the winner. */
#ifndef TD_CUDA_QUICK_TOP_K_CUH
#define TD_CUDA_QUICK_TOP_K_CUH

#include "quick.cuh"

#define TD_QUICK_K (TD_PARTITIONS * 3 / 4)
#define TD_QUICK_GATHERED 384 /* placing them takes the square of this */
#define TD_QUICK_PLACES 128
#define TD_QUICK_CELLS 1024

/* These lie in the shortlist's first half, after its places. */
TD_INLINE double *td_quick_weights(void) {
    return (double *)td_near + TD_QUICK_PLACES;
}

TD_INLINE float *td_quick_rough_weights(void) {
    return (float *)(td_quick_weights() + TD_QUICK_PLACES);
}

TD_INLINE float *td_quick_arrivals(void) {
    return td_quick_rough_weights() + TD_QUICK_PLACES;
}

TD_INLINE bool td_has_quick_top_k(const td_plan *plan, const td_row *row) {
    const td_settings *settings = &row->settings;
    return row->greedy || (settings->top_k > 0 && settings->top_k <= TD_QUICK_K &&
                           (plan->order != TD_JOINT || settings->top_p >= 1));
}

/* Penalties that only lower can wait until the best tokens are gathered, and then need no table of
 * the whole history. Only the kept set can be reported, since the summary never has them. */
TD_INLINE bool td_penalties_can_wait(const td_plan *plan, const td_row *row) {
    return !td_repeats_are_on(&row->settings) && !plan->bias_ids.length &&
           td_penalties_lower(&row->settings) &&
           (!plan->reports || plan->logprobs_of == TD_OF_KEPT) && row->list_size >= TD_QUICK_CELLS;
}

TD_INLINE void td_count_if_gathered(td_table marks, int64_t id, bool occurs) {
    if (!td_is_token_id(id))
        return;
    td_cell *cell = td_find_cell(marks, id);
    if (cell->tag)
        td_mark_seen(&cell->word, occurs);
}

/* Applies the penalties to the n gathered tokens, and returns their best value. */
TD_APART float td_penalise_gathered(td_row *row, uint32_t n) {
    td_window windows[2];
    td_penalty_windows(row, windows);
    const td_table marks = {(td_cell *)td_near, TD_QUICK_CELLS - 1};
    td_rank *ranks = td_unsorted(row);
    const uint32_t flip = row->flip;
    td_clear_table(marks);
    TD_SHARE (i, n)
        td_claim_cell(marks, td_rank_id(ranks[i], flip));
    __syncthreads();
    TD_WALK(windows, td_count_if_gathered(marks, id, occurs));
    __syncthreads();
    float max = -INFINITY;
    TD_SHARE (i, n) {
        uint32_t id = td_rank_id(ranks[i], flip);
        float x =
            td_penalise(&row->settings, td_find_cell(marks, id)->word, td_rank_value(ranks[i]));
        ranks[i] = td_rank_of(x, id, flip);
        max = fmaxf(max, x);
    }
    return td_team_max_float(max);
}

/* Sorts the best `places` of n gathered tokens into the shortlist, with weights and arrivals. */
template <bool plain>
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
            td_quick_weights()[place] = td_weight(scale, x);
            if (plan->order == TD_TEMPERATURE_LAST)
                scale = td_make_scale(row->logits, max, td_temperature(&row->settings));
            td_quick_rough_weights()[place] = td_rough_weight(scale, x);
        } else {
            td_quick_arrivals()[place] = td_rough_arrival<plain>(row, rank);
        }
    }
    __syncthreads();
}

/* For one warp whose lanes have `each` places in a row: the place with the best rough score, or -1
 * if another is too close or all are too small to trust. */
template <int each> TD_INLINE int td_clear_winner(const float *scores) {
    float best = 0x1p-100f;
    TD_UNROLL
    for (int i = 0; i < each; i++)
        best = fmaxf(best, scores[i]);
    const float close = __int_as_float(td_warp_max(__float_as_int(best))) * (float)(1 / TD_DOUBT);
    int rivals = 0, place = 0;
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const uint32_t lanes = __ballot_sync(TD_WHOLE_WARP, scores[i] >= close);
        rivals += __popc(lanes);
        place = lanes ? td_lowest_bit(lanes) * each + i : place;
    }
    return rivals == 1 ? place : -1;
}

/* For one warp: the contract's filters on the first k places, and the race on rough scores. Each
 * lane has `each` places in a row. Returns how many are kept, or 0 if the race is too close. */
template <int each>
TD_INLINE uint32_t td_pick_winner(const td_plan *plan, const td_row *row, uint32_t k,
                                  td_rank *winner) {
    const double heavy = row->settings.min_p * TD_SLACK;
    const uint32_t first = threadIdx.x * each;
    double weights[each], mine = 0;
    float scores[each];
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const uint32_t place = TD_MIN(first + i, k - 1);
        weights[i] = td_quick_weights()[place];
        scores[i] = __fdividef(td_quick_rough_weights()[place], td_quick_arrivals()[place]);
        if (first + i < k && (plan->order != TD_MIN_P_FIRST || weights[i] >= heavy))
            mine += weights[i];
    }
    const double through_me = td_warp_scan(mine);
    const double total = __shfl_sync(TD_WHOLE_WARP, through_me, TD_WARP - 1);
    double before = __shfl_up_sync(TD_WHOLE_WARP, through_me, 1);
    before = threadIdx.x ? before : 0;
    const float top_p = row->settings.top_p;
    const double target = top_p < 1 ? top_p * TD_SLACK * total : INFINITY;
    int kept = 0;
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const bool stays = first + i < k && weights[i] >= heavy && before < target;
        kept = stays ? first + i + 1 : kept;
        scores[i] = stays ? scores[i] : 0;
        before += weights[i];
    }
    const int place = td_clear_winner<each>(scores);
    *winner = td_list(row)[TD_MAX(place, 0)];
    kept = td_warp_max(kept);
    return place >= 0 ? kept : 0;
}

/* For one warp: td_judge_draft on the kept places, with rough arrivals. Returns the token's place,
 * or -1 if it is too close. */
TD_APART int td_judge_quickly(const td_row *row, uint32_t kept) {
    constexpr int each = TD_QUICK_PLACES / TD_WARP;
    if (row->plan->order == TD_TEMPERATURE_LAST) /* whose weights are not the draw's */
        return -1;
    double weights[each], mass = 0;
    float probs[each], scores[each];
    int draft = -1;
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const uint32_t place = threadIdx.x * each + i, at = TD_MIN(place, kept - 1);
        const uint32_t id = td_rank_id(td_list(row)[at], row->flip);
        probs[i] = td_draft_prob(row, id - row->first_id);
        mass += weights[i] = place < kept ? td_quick_weights()[at] : 0;
        draft = id == row->draft ? at : draft;
    }
    const double coin = td_coin(row, TD_KIND_DRAFT);
    const double handicap = td_warp_sum(mass) / td_draft_total(row);
    bool accepted = false;
    TD_UNROLL
    for (int i = 0; i < each; i++) {
        const uint32_t place = threadIdx.x * each + i;
        accepted |= place == draft && td_accepts_draft(coin, probs[i], handicap, weights[i]);
        scores[i] = __fdividef(fmaxf((float)(weights[i] - handicap * probs[i]), 0),
                               td_quick_arrivals()[TD_MIN(place, kept - 1)]);
    }
    return __any_sync(TD_WHOLE_WARP, accepted) ? td_warp_max(draft) : td_clear_winner<each>(scores);
}

/* Gathers the tokens that reach *floor, which m do unless it is the least value of a candidate.
 * Where that gives many, they show a higher floor. Where the floor itself is a crowded value and
 * `cut_ties`, only its lowest ids are taken. Returns how many, or more than TD_QUICK_GATHERED. */
TD_INLINE uint32_t td_gather_best(td_row *row, float *floor, uint32_t m, bool cut_ties) {
    const td_rank *gathered = td_unsorted(row);
    uint32_t tied_groups = UINT32_MAX; /* the leading ones, which give their ties */
    for (int tries = 0;; tries++) {
        const float at = *floor, above = td_rank_value(td_rank_floor(at) + TD_ONE_VALUE);
        const uint32_t n =
            td_gather_quickly(row, [=](uint32_t g) { return g < tied_groups ? at : above; });
        if (tied_groups != UINT32_MAX)
            return n < m ? UINT32_MAX : n;
        if (n <= TD_QUICK_GATHERED / 2 || tries == 4)
            return n;
        if (n != UINT32_MAX) {
            auto value_at = [gathered](uint32_t i) { return td_rank_value(gathered[i]); };
            *floor = fmaxf(at, td_floor_of(value_at, TD_MIN(n, row->list_size), m));
        }
        if (*floor == at && (n <= TD_QUICK_GATHERED || !cut_ties))
            return n;
        if (*floor == at)
            tied_groups = m / (TD_GROUP / 2) + 2;
    }
}

/* A row with few groups deals out its tokens. A bad group's stand as +inf. */
TD_INLINE float td_floor_of_tokens(const td_row *row, uint32_t m, float *max) {
    const td_view input = row->input;
    const float *maxima = row->summary.max;
    const uint32_t skew = row->skew;
    auto value_at = [=](uint32_t column) {
        const float x = td_load_float(td_item(&input, column), input.type);
        return maxima[(column + skew) / TD_GROUP] > FLT_MAX ? INFINITY : x;
    };
    return td_floor_of(value_at, row->count, m, max);
}

template <bool plain>
TD_INLINE bool td_quick_top_k(const td_plan *plan, td_row *row, bool penalise) {
    uint32_t k = row->greedy ? 1 : (uint32_t)row->settings.top_k;
    const uint32_t m = penalise ? TD_MIN(k + k / 2 + 4, TD_QUICK_K + 8) : k;
    const float least = td_rank_value(td_least_rank(row));
    const bool keep_ties = !row->greedy && plan->ties == TD_TIES_TRANSFORMERS;
    const float *maxima = row->summary.max;
    float max, floor = least;
    if (m > 1 && row->groups < 2 * m && !row->edited)
        floor = fmaxf(least, td_floor_of_tokens(row, m, &max));
    else if (m == 1 || m > row->groups)
        max = td_row_max(row);
    else
        floor = fmaxf(
            least, td_floor_of([maxima](uint32_t g) { return maxima[g]; }, row->groups, m, &max));
    if (td_is_bad(row, max))
        return false;
    floor = m == 1 ? max : floor;
    const uint32_t n = td_gather_best(row, &floor, m, !keep_ties && !penalise);
    if (n > TD_QUICK_GATHERED || n == 0)
        return false;
    if (penalise)
        max = td_penalise_gathered(row, n);
    k = TD_MIN(k, n);
    const uint32_t places = keep_ties ? TD_MIN(n, TD_QUICK_PLACES) : k;
    td_place_and_score<plain>(plan, row, n, places, max);

    const td_rank last = td_ties_floor(td_list(row)[k - 1]);
    if (keep_ties)
        k = td_count_reaching(row, places, last);
    /* A penalised token below the floor may have been passed by one that was not gathered. */
    if (td_rank_value(last) < floor || (keep_ties && k == TD_QUICK_PLACES))
        return false;

    if (threadIdx.x < TD_WARP) {
        td_rank winner = td_list(row)[0];
        uint32_t kept = 1;
        if (!row->greedy)
            kept = k <= 2 * TD_WARP
                       ? td_pick_winner<2>(plan, row, k, &winner)
                       : td_pick_winner<TD_QUICK_PLACES / TD_WARP>(plan, row, k, &winner);
        if (!plain && row->judges && kept > 1) {
            const int place = td_judge_quickly(row, kept);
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

#endif
