/* The census: one pass counts tokens in even bins of their depth below the best. It shows about
 * where any cut lies, by count or by mass. It is only a guess, which a survey then checks. */
#ifndef TD_CORE_SELECT_CENSUS_H
#define TD_CORE_SELECT_CENSUS_H

#include "core/row/span.h"
#include "core/row/sweep.h"
#include "core/row/team.h"
#include "core/row/weight.h"
#include "core/select/list.h"
#include "core/select/within.h"

#define TD_MOST_BINS 3072
#define TD_OFF_EDGE 0x1p-6f /* of a step: so moved, no edge of a bin meets a 16-bit value */

/* Bin b holds the values nearest to b steps below `top`. A step is a power of two, so that 16-bit
 * values lie at the middles of their bins. */
typedef struct td_census {
    float top, step;
    uint32_t bins;
    bool logits;
} td_census;

/* The next four are a member's own. The depth of a probability is about the octaves that it lies
 * lower. */
TD_INLINE float td_depth_below(bool logits, float top, float x) {
    return logits ? top - x : (float)(int32_t)(td_float_bits(top) - td_float_bits(x)) * 0x1p-23f;
}

TD_INLINE float td_value_below(bool logits, float top, float depth) {
    if (logits)
        return TD_MAX(top - depth, -FLT_MAX);
    const int32_t bits = (int32_t)td_float_bits(top) - (int32_t)(TD_MIN(depth, 255) * 0x1p23f);
    return td_bits_float((uint32_t)TD_MAX(bits, 1));
}

/* The lowest rank in this bin and those before it. */
TD_INLINE td_rank td_bin_floor(td_census census, uint32_t bin) {
    return td_rank_floor(td_value_below(census.logits, census.top,
                                        ((float)bin + (0.5f - TD_OFF_EDGE)) * census.step));
}

/* The bin after the last stands for all that is deeper. */
TD_INLINE td_range td_ranks_of_bins(td_census census, td_stretch bins, td_range range) {
    const td_range ranks = {bins.end > census.bins ? range.lo : td_bin_floor(census, bins.end - 1),
                            bins.start ? td_bin_floor(census, bins.start - 1) - 1 : range.hi};
    return td_meet(range, ranks);
}

TD_INLINE uint32_t *td_bin_counts(const td_row *row) {
    return (uint32_t *)td_near_pointer(row->scratch.bin_counts);
}

/* Where a bin's count lies. 16-bit values fill every eighth bin or so, which would leave a team few
 * banks of its memory. */
TD_INLINE uint32_t td_bin_place(uint32_t bin) {
    return TD_SOLO ? bin : bin ^ (bin / 32 % 32);
}

TD_INLINE uint32_t td_bin_count(const td_row *row, td_census census, uint32_t bin) {
    return bin < census.bins ? td_bin_counts(row)[td_bin_place(bin)] : 0;
}

TD_INLINE td_census td_plan_census(const td_row *row, td_range range, float depth) {
    const uint32_t most =
        TD_MIN(TD_MIN(2 * row->list_size, TD_MOST_BINS), row->count / 4 + 256) / 32 * 32 - 4;
    td_census census = {td_rank_value(range.hi), 0, 0, row->logits};
    depth = TD_MIN(depth, td_depth_below(row->logits, census.top, td_rank_value(range.lo)));
    depth = TD_MIN(TD_MAX(depth, 0x1p-60f), 0x1p100f);
    census.step = td_bits_float((td_float_bits(depth / (float)(most - 4)) + 0x7fffff) & 0x7f800000);
    census.bins = (uint32_t)(depth / census.step) + 3;
    if (row->logits && fabsf(census.top) < 0x1p23f * census.step)
        census.top = ceilf(census.top / census.step) * census.step;
    return census;
}

/* Of a range that reaches up to the best token, down to about `depth`. Overwrites td_sums. */
TD_NOINLINE td_census td_take_census(td_row *row, td_range range, float depth) {
    const td_census census = td_plan_census(row, range, depth);
    const float rounder = 0x1.8p23f, per_step = 1 / census.step;
    const float origin = census.top + census.step * TD_OFF_EDGE;
    const bool covers = td_covers_row(row, range);
    uint32_t *counts = td_bin_counts(row);
    td_team_sync(); /* members may still be reading the memory that the bins borrow */
    TD_SHARE (bin, (census.bins | 31) + 1)
        counts[bin] = 0;
    td_team_sync();
    const td_rank deepest = TD_MAX(range.lo, td_bin_floor(census, census.bins - 1));
    const td_range counted = {covers && !TD_SOLO ? range.lo : deepest, range.hi};
    for (td_sweep sweep = td_start_sweep(row, td_queue_to_sweep(row, counted));
         td_sweeps(&sweep);) {
        float buffer[TD_SPAN], steps[TD_SPAN];
        const uint32_t g = sweep.g;
        const float *span = td_next_span(row, &sweep, buffer);
        if (census.logits) {
            TD_EACH_VEC (j)
                td_vec_store(steps + j, td_vec_fma(origin - td_vec_load(span + j),
                                                   td_vec_splat(per_step), td_vec_splat(rounder)));
        } else {
            TD_EACH_ITEM (j, )
                steps[j] =
                    td_depth_below(false, census.top, span[j]) * per_step + TD_OFF_EDGE + rounder;
        }
        if (!TD_SOLO && covers) { /* a team counts the deep ones sooner than it tells them apart */
            TD_EACH_VEC (j)
                td_atomic_add(&counts[td_bin_place(TD_MIN(
                                  td_float_bits(steps[j]) - td_float_bits(rounder), census.bins))],
                              1);
        } else {
            const td_bits bits = td_reach_rank(row, g, span, deepest);
            TD_EACH_SET (j, bits)
                td_atomic_add(&counts[td_bin_place(TD_MIN(
                                  td_float_bits(steps[j]) - td_float_bits(rounder), census.bins))],
                              1);
        }
    }
    td_crew_add_up(counts, (census.bins | 31) + 1, 1);
    return census;
}

/* A census for a cut by count. Most of a row lies within three times the depth of its groups' best.
 */
TD_INLINE td_census td_take_deep_census(td_row *row, td_range range) {
    const float *maxima = row->scratch.max, best = td_rank_value(range.hi);
    const float mask = row->logits ? TD_MAX(best - TD_MASK_DEPTH, -FLT_MAX) : FLT_MIN;
    td_vec deepest = td_vec_splat(0);
    TD_EACH_GROUP (g, row) {
        const td_vec max = td_vec_load(maxima + g);
        td_vec depth = best - max;
        if (!row->logits)
            depth = td_vec_log2(td_vec_splat(best)) - td_vec_log2(max);
        deepest = td_vec_max(deepest, td_vec_if_reach(max, td_vec_splat(mask), depth));
    }
    return td_take_census(row, range, 3 * td_crew_max_float(td_vec_fold_max(deepest)));
}

/* One for a cut at a share of the weight, which is 1 or more. What lies deeper weighs under 1/256
 * of what the cut drops. */
TD_INLINE td_census td_take_census_by_mass(td_row *row, td_range range, td_scale scale,
                                           double share) {
    const float octaves =
        td_vec_fold_max(td_vec_log2(td_vec_splat((float)row->count * 128 / (float)(1 - share))));
    return td_take_census(row, range,
                          row->logits ? td_saturate(octaves * TD_LN_2 / scale.inverse) : octaves);
}

/* What a cut is to leave above it: a number of tokens, or a share of the weight. */
typedef struct td_aim {
    double amount;
    bool by_mass;
    td_scale scale;
} td_aim;

/* Bins are taken outwards from `centre`, in rings of up to two. Both are a member's own. */
TD_INLINE uint32_t td_ring_count(const td_row *row, td_census census, uint32_t centre,
                                 uint32_t ring) {
    return td_bin_count(row, census, centre + ring) +
           (ring ? td_bin_count(row, census, centre - ring) : 0);
}

TD_INLINE float td_bin_mass(const td_row *row, td_census census, td_scale scale, uint32_t bin) {
    const uint32_t count = td_bin_count(row, census, bin);
    if (TD_SOLO && count == 0)
        return 0;
    const float value = td_value_below(census.logits, census.top, (float)bin * census.step);
    return (float)count * td_rough_weight(scale, TD_MIN(value, scale.max));
}

/* The rings that likely hold a cut: that in which the aim is reached, and those that an error of
 * `doubt` bins in all weights would bring in, while their tokens are at most `room`. The first is
 * census.bins if the census falls short. Overwrites the shortlist. */
TD_NOINLINE td_stretch td_guess_rings(td_row *row, td_census census, td_aim aim, uint32_t centre,
                                      float doubt, uint32_t room) {
    float *amounts = (float *)td_near_pointer(row->scratch.bin_amounts);
    const td_stretch mine = td_my_stretch(census.bins), none = {census.bins, census.bins + 1};
    double sum = 0, total = 0;
    TD_ROLLED_IN_TEAMS
    for (uint32_t ring = mine.start; ring < mine.end; ring++) {
        amounts[ring] = aim.by_mass ? td_bin_mass(row, census, aim.scale, centre + ring)
                                    : (float)td_ring_count(row, census, centre, ring);
        if (aim.by_mass && ring - 1 < centre)
            amounts[ring] += td_bin_mass(row, census, aim.scale, centre - ring);
        sum += amounts[ring];
    }
    double before = td_team_scan(sum, &total);
    const double target = aim.by_mass ? aim.amount * total : aim.amount;
    /* A team's sums may disagree in their last bit, so several may find it: they meet in a max. */
    int64_t found = -1;
    if (before < target && target <= (before + sum) * (1 + 0x1p-48)) {
        td_stretch rings = {mine.start, 0};
        while (rings.start + 1 < mine.end && before + amounts[rings.start] < target)
            before += amounts[rings.start++];
        rings.end = rings.start + 1;
        const double width = census.step * (census.logits ? aim.scale.inverse : TD_LN_2);
        const double slack = aim.by_mass ? target * (1 - aim.amount) * width * doubt : 0;
        double after = before + amounts[rings.start];
        uint32_t tokens = td_ring_count(row, census, centre, rings.start);
        for (int steps = 0; steps < 64 && tokens <= room; steps++) {
            const bool up = rings.start > 0 && before >= target - slack;
            if (!up && (rings.end == census.bins || after >= target + slack))
                break;
            const uint32_t ring = up ? rings.start - 1 : rings.end;
            if ((tokens += td_ring_count(row, census, centre, ring)) > room)
                break;
            before -= up ? amounts[ring] : 0;
            after += up ? 0 : amounts[ring];
            rings.start -= up;
            rings.end += !up;
        }
        found = (int64_t)rings.start << 32 | rings.end;
    }
    found = td_team_max(found);
    const td_stretch rings = {(uint32_t)(found >> 32), (uint32_t)found};
    return found < 0 ? none : rings;
}

#endif
