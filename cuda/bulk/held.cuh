/* A short row that is held in registers, and the passes over it.
 *
 * One warp holds the row, or if it is `wide`, each warp of the block holds a part. Lane l has spans
 * l, l + 32 and so on of its part. A token that a filter drops is overwritten with a blank. All the
 * row's threads call each function. */
#ifndef TD_CUDA_BULK_HELD_CUH
#define TD_CUDA_BULK_HELD_CUH

#include "dispatch.h"
#include "team/load.cuh"
#include "team/team.cuh"

#include "core/row/span.h"
#include "core/row/weight.h"

#define TD_TIER (TD_WARP * TD_SPAN) /* the slots that give each lane one span */
#define TD_TIERS (TD_WARP_SLOTS / TD_TIER)

/* A bit for each of a lane's tokens, in the order of their slots. */
typedef uint64_t td_held_bits;

static_assert(TD_TIERS * TD_SPAN <= 64 && TD_WARP_SLOTS <= TD_WARP * TD_GROUP,
              "a lane has a bit for each of its tokens, and each group has a lane");

/* A row's values in memory, for a slot that is not a constant: registers cannot be indexed. */
struct td_items {
    const char *origin; /* of slot 0 */
    td_type type;

    __device__ __forceinline__ float operator[](uint32_t slot) const {
        return type == TD_FLOAT32 ? __ldg((const float *)origin + slot)
                                  : td_widen_half(__ldg((const uint16_t *)origin + slot), type);
    }
};

struct td_held {
    float spans[TD_TIERS][TD_SPAN];
    float max;      /* this lane's: see td_span_max */
    uint32_t tiers; /* in use, which is at least 1 */
    uint32_t start; /* this warp's first slot */
    bool wide;
    float blank;
    td_items items;
};

#define TD_EACH_TIER(t, held) \
    TD_UNROLL for (int t = 0; t < TD_TIERS; t++) if (!t || t < (held).tiers)

/* The compiler knows that all lanes agree on this, and keeps what follows from it out of their
 * registers. */
TD_INLINE uint32_t td_uniform_warp(void) {
    return __shfl_sync(TD_WHOLE_WARP, td_warp(), 0);
}

TD_INLINE uint32_t td_held_slot(const td_held &held, uint32_t bit) {
    return held.start + bit / TD_SPAN * TD_TIER + td_lane() * TD_SPAN + bit % TD_SPAN;
}

/* Reduces over the row's threads. `merge` does so over a warp. */
template <typename T, typename Merge>
TD_INLINE T td_merge_held(const td_held &held, T mine, T neutral, Merge merge) {
    mine = merge(mine);
    return held.wide ? merge(td_exchange(mine, neutral)) : mine;
}

template <typename T> TD_INLINE T td_held_sum(const td_held &held, T mine) {
    return td_merge_held<T>(held, mine, 0, td_by_sum());
}

TD_INLINE uint32_t td_held_count(const td_held &held, uint32_t mine) {
    return td_merge_held(held, mine, 0u, [](uint32_t n) { return td_warp_count(n); });
}

TD_INLINE float td_held_max(const td_held &held) {
    return td_key_value(td_merge_held<int>(held, td_key(held.max), INT32_MIN, td_by_max()));
}

/* Whole vectors must not reach past the row's ends, so the spans there go item by item. */
template <int size>
TD_INLINE void td_fetch_spans(td_held &held, uint32_t count, uint32_t skew, bool logits) {
    const uint32_t shift = (uintptr_t)held.items.origin % sizeof(uint4),
                   margin = shift ? TD_SPAN / 2 : 0;
    const uint32_t blank = td_blank_bits(held.items.type, logits);
    /* Where spans are shifted or pieced together, each tier waits for its loads. */
    const uint32_t ahead = held.start + td_lane() * held.tiers * TD_SPAN;
    if ((shift || (skew | count) % TD_SPAN) && ahead - skew < count)
        td_prefetch(held.items.origin + ahead * size);
    TD_EACH_TIER (t, held) {
        const uint32_t slot = td_held_slot(held, t * TD_SPAN);
        const char *at = held.items.origin + slot * size;
        td_raw_span<size> raw;
        if (slot >= skew + margin && slot + TD_SPAN + margin <= skew + count) {
            raw.load(at - shift);
            if (shift) {
                raw.put(raw.length, __ldg((const uint4 *)(at - shift) + raw.length / 4));
                raw.align(shift);
            }
        } else {
            auto item = [=](int j) -> uint32_t {
                return slot + j - skew >= count ? blank
                       : size == 4              ? __ldg((const uint32_t *)at + j)
                                                : __ldg((const uint16_t *)at + j);
            };
            TD_UNROLL
            for (int i = 0; i < raw.length; i++)
                raw.words[i] = size == 4 ? item(i) : item(2 * i) | item(2 * i + 1) << 16;
        }
        TD_UNROLL
        for (int i = 0; i < raw.length; i++)
            held.spans[t][i] = __uint_as_float(raw.words[i]);
    }
}

/* Starts to load a row's first `count` columns, which are of no use before td_unpack_held. */
TD_INLINE void td_fetch_held(td_held &held, const td_plan *plan, const char *data, uint32_t count) {
    const uint32_t skew = plan->facts.skew;
    const td_type type = plan->input.type;
    held.tiers = (plan->slice_groups * TD_GROUP + TD_TIER - 1) / TD_TIER;
    held.start = 0;
    held.wide = td_is_wide(plan);
    if (held.wide) {
        const int shift = td_lowest_bit(td_warps());
        const uint32_t first = held.tiers * td_uniform_warp() >> shift;
        held.start = first * TD_TIER;
        held.tiers = (held.tiers * (td_uniform_warp() + 1) >> shift) - first;
    }
    held.blank = plan->facts.blank;
    held.items = {data - (type == TD_FLOAT32 ? 4 * skew : 2 * skew), type};
    if (type == TD_FLOAT32)
        td_fetch_spans<4>(held, count, skew, plan->logits);
    else
        td_fetch_spans<2>(held, count, skew, plan->logits);
}

TD_INLINE void td_unpack_held(td_held &held) {
    if (held.items.type == TD_FLOAT32)
        return;
    TD_EACH_TIER (t, held) {
        td_raw_span<2> raw;
        TD_UNROLL
        for (int i = 0; i < raw.length; i++)
            raw.words[i] = __float_as_uint(held.spans[t][i]);
        td_widen(raw, held.items.type, held.spans[t]);
    }
}

TD_INLINE void td_find_held_max(td_held &held, bool logits) {
    held.max = held.blank;
    TD_EACH_TIER (t, held)
        held.max = fmaxf(held.max, td_span_max(held.spans[t], logits));
}

TD_INLINE void td_keep_held(td_held &held, td_held_bits kept) {
    TD_EACH_TIER (t, held) {
        TD_EACH_VEC (j)
            held.spans[t][j] = kept >> (t * TD_SPAN + j) & 1 ? held.spans[t][j] : held.blank;
    }
}

TD_INLINE td_held_bits td_held_before(const td_held &held, uint32_t slot) {
    slot -= TD_MIN(slot, held.start);
    const int in_tier = (int)(slot % TD_TIER) - (int)(td_lane() * TD_SPAN);
    const uint32_t n = slot / TD_TIER * TD_SPAN + TD_MIN(TD_MAX(in_tier, 0), TD_SPAN);
    return n < 64 ? ((td_held_bits)1 << n) - 1 : ~(td_held_bits)0;
}

/* `floor_of` takes a tier. The bits are summed in a float's mantissa, since floats add at twice the
 * rate of integers. */
template <typename Floor>
TD_INLINE td_held_bits td_held_reach_by(const td_held &held, Floor floor_of) {
    td_held_bits bits = 0;
    TD_EACH_TIER (t, held) {
        const float floor = floor_of(t);
        float sum = 0x1p23f;
        TD_EACH_VEC (j)
            sum = fmaf((float)(held.spans[t][j] >= floor), 1 << j, sum);
        bits |= (td_held_bits)(uint16_t)__float_as_uint(sum) << t * TD_SPAN;
    }
    return bits;
}

TD_INLINE td_held_bits td_held_reach(const td_held &held, float floor) {
    return td_held_reach_by(held, [=](int) { return floor; });
}

TD_INLINE float td_next_value(float value) {
    return td_key_value(td_key(value) + 1);
}

TD_INLINE uint32_t td_count_held(const td_held &held, float floor) {
    float counts[2] = {0, 0};
    TD_EACH_TIER (t, held) {
        TD_EACH_VEC (j)
            counts[j % 2] += (float)(held.spans[t][j] >= floor);
    }
    return td_held_count(held, (uint32_t)(counts[0] + counts[1]));
}

TD_INLINE td_held_bits td_held_candidates(const td_held &held) {
    return td_held_reach(held, td_next_value(held.blank));
}

/* The rough weights of some tokens, and of the rest. */
struct td_split {
    float some, rest;
};

TD_INLINE td_split td_weigh_held(const td_held &held, td_scale scale, td_held_bits some) {
    td_split mine = {0, 0};
    some = td_anew(some);
    TD_EACH_TIER (t, held) {
        TD_EACH_VEC (j) {
            const float weight = td_rough_weight(scale, held.spans[t][j]);
            if (some >> (t * TD_SPAN + j) & 1)
                mine.some += weight;
            else
                mine.rest += weight;
        }
    }
    return td_merge_held(held, mine, {0, 0}, [](td_split split) {
        return td_split{td_warp_sum(split.some), td_warp_sum(split.rest)};
    });
}

/* A scale for rough weights alone. The temperature, or the max of probabilities, is moderate. */
TD_INLINE td_scale td_rough_scale(bool logits, float max, float temperature) {
    return {0, max, 1, 1, logits ? (float)TD_LOG2_E / temperature : __fdividef(1, max), logits};
}

#endif
