/* The draw: among the kept tokens, the largest weight over arrival time wins. Scores that can win
 * are float64. Rough weights and earliest arrivals only rule tokens out. */
#ifndef TD_CORE_RACE_H
#define TD_CORE_RACE_H

#include "core/noise.h"
#include "core/select.h"

#define TD_DOUBT (1 + 4 * TD_ROUGH) /* more than the error of a rough score */
#define TD_HOPELESS 0x1p-70         /* arrival times differ by less than this factor */

/* The best so far. With TD_NO_RANK, its score is the least that an entry must have. */
typedef struct td_entry {
    double score;
    td_rank rank;
} td_entry;

TD_INLINE td_noise td_row_noise(const td_row *row, uint32_t draw) {
    td_noise noise = {(uint64_t)row->settings.seed, 256 * draw, (uint32_t)row->settings.step,
                      (uint32_t)row->settings.lane};
    return noise;
}

/* A member's own. `first` is that of the token's group. */
TD_INLINE td_entry td_enter(td_entry best, td_noise noise, td_first first, td_scale scale,
                            td_rank rank, uint32_t id, float rough) {
    double wait = td_token_wait(noise, first, id);
    if (rough * TD_DOUBT < best.score * td_arrival(first.u, wait))
        return best;
    double arrival = td_arrival(td_exponential(first.u), td_exponential(wait));
    td_entry entry = {td_weight(scale, td_rank_value(rank)) / arrival, rank};
    return entry.score > best.score || (entry.score == best.score && rank > best.rank) ? entry
                                                                                       : best;
}

TD_INLINE td_entry td_enter_alone(td_entry best, td_noise noise, td_scale scale, td_rank rank,
                                  uint32_t flip) {
    uint32_t id = td_rank_id(rank, flip);
    float rough = td_rough_weight(scale, td_rank_value(rank));
    td_first first = td_group_first(noise, id / TD_GROUP);
    if (rough * TD_DOUBT < best.score * td_arrival(first.u, 0))
        return best;
    return td_enter(best, noise, first, scale, rank, id, rough);
}

TD_INLINE td_rank td_winner(td_entry mine) {
    /* Scores are not negative, so their bits order them. */
    int64_t score = (int64_t)td_double_bits(mine.score);
    return td_team_max(score == td_team_max(score) ? mine.rank : TD_NO_RANK);
}

/* A member's best of the listed tokens start, start + step... */
TD_INLINE td_entry td_race_listed(const td_row *row, uint32_t n, td_scale scale, uint32_t draw,
                                  uint32_t start, uint32_t step) {
    const td_noise noise = td_row_noise(row, draw);
    td_entry best = {0, TD_NO_RANK};
    for (uint32_t i = start; i < n; i += step)
        best = td_enter_alone(best, noise, scale, td_list(row)[i], row->flip);
    return best;
}

/* For rows whose groups are not those of the noise: every token that has a chance runs. */
TD_APART td_rank td_race_all(td_row *row, td_range range, td_scale scale, uint32_t draw) {
    const td_noise noise = td_row_noise(row, draw);
    td_entry best = {0, TD_NO_RANK};
    td_rank hopeful = td_weight_floor(scale, TD_HOPELESS);
    range.lo = TD_MAX(range.lo, hopeful);
    uint32_t queued = td_queue_reaching(row, range.lo);
    TD_EACH_QUEUED (g, row, queued) {
        float buffer[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        TD_EACH_BIT (j, td_ranks_within(row, g, span, range))
            best = td_enter_alone(best, noise, scale, td_rank_at(row, g, span, j), row->flip);
    }
    return td_winner(best);
}

/* Writes the earliest arrivals of groups `start` to `end` - 1, with no sync. */
TD_INLINE void td_time_groups(const td_row *row, float *to, uint32_t draw, uint32_t start,
                              uint32_t end) {
    const td_noise noise = td_row_noise(row, draw);
    const uint32_t first_group = row->first_id / TD_GROUP;
    for (size_t g = start + td_member(); g < end; g += td_members())
        to[g] = td_earliest_in_group(noise, first_group + (uint32_t)g);
}

/* Turns earliest arrivals into bounds on scores. Returns the total weight of the groups' maxima. */
TD_INLINE float td_bound_groups(td_row *row, td_range range, td_scale scale) {
    const td_summary summary = row->summary;
    const td_vec floor = td_vec_splat(td_rank_value(range.lo)), top = td_vec_splat(scale.max);
    td_vec total = td_vec_splat(0);
    TD_EACH_GROUP (g, row) {
        td_vec max = td_vec_load(summary.max + g);
        td_vec best = td_vec_if_reach(max, floor, td_rough_weights(scale, td_vec_min(max, top)));
        total += best;
        td_vec bound = best * (float)TD_DOUBT / td_vec_load(summary.bound + g);
        td_vec_store(summary.bound + g, td_vec_if_reach(max, floor, bound));
    }
    return (float)td_team_sum(td_vec_fold_sum(total));
}

/* The winner among those that score `least` or more, or TD_NO_RANK. */
TD_INLINE td_rank td_race_above(td_row *row, td_range range, td_scale scale, uint32_t draw,
                                float least) {
    const td_noise noise = td_row_noise(row, draw);
    td_entry best = {least, TD_NO_RANK};
    uint32_t queued = td_queue(row, row->summary.bound, least);
    TD_EACH_QUEUED (g, row, queued) {
        if (row->summary.bound[g] < best.score || !td_group_reaches(row, g, range.lo))
            continue;
        float buffer[TD_SPAN], weights[TD_SPAN];
        const float *span = td_read_span(row, g, buffer);
        td_first first = td_group_first(noise, row->first_id / TD_GROUP + g);
        TD_EACH_VEC (j)
            td_vec_store(weights + j, td_rough_weights(scale, td_vec_load(span + j)));
        float needed = (float)(best.score * td_arrival(first.u, 0) * (1 / TD_DOUBT));
        TD_EACH_BIT (j, td_reach(weights, needed)) {
            uint32_t id = row->first_id + td_slot(g, j);
            td_rank rank = td_rank_of(td_pick(span, j), id, row->flip);
            if (td_within(range, rank))
                best = td_enter(best, noise, first, scale, rank, id, td_pick(weights, j));
        }
    }
    return td_winner(best);
}

/* The winner scores Z / E for an exponential E, and `weight` is at most Z as a rule. So the first
 * wave, which opens at most about 256 groups, holds the winner 98 times in 100. */
TD_INLINE td_rank td_race_in_waves(td_row *row, td_range range, td_scale scale, uint32_t draw,
                                   float weight) {
    td_rank winner = TD_NO_RANK;
    /* The best token scores above 1 / 38, which the last wave is sure to reach. */
    for (; winner == TD_NO_RANK && weight > 0x1p-6f && weight <= FLT_MAX; weight *= 0.25f)
        winner = td_race_above(row, range, scale, draw, weight * 0.25f);
    return winner;
}

#endif
