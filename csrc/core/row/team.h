/* What a back end gives to the rest of core/.
 *
 * A team works on one row: one thread on the CPU, one block on the GPU. Its members all run the
 * same code and take the same branches around td_team_ calls. Unless it says otherwise, a
 * function of core/ is called by the whole team with equal arguments, returns the same to each,
 * and ends with its writes visible to all.
 *
 * TD_PARTS neighbouring members share a group, and each holds a span of TD_SPAN of its values, in
 * runs of 8. A member computes on a td_vec of TD_LANES floats at once. A back end states those
 * traits before it includes the core, and defines the functions below after. */
#ifndef TD_CORE_ROW_TEAM_H
#define TD_CORE_ROW_TEAM_H

#include "core/base/portable.h"
#include "core/base/rank.h"
#include "core/row/row.h"

#if !defined(TD_PARTS) || !defined(TD_LANES) || !defined(td_member) || !defined(td_members)
#error "a back end states its traits before it includes the core"
#endif

typedef td_bits td_bits; /* TD_SPAN bits */
typedef td_vec td_vec;

#define TD_SPAN (TD_GROUP / TD_PARTS)
#define TD_PARTITIONS 128
#define TD_FEW_BEST (TD_PARTITIONS * 3 / 4) /* the most that td_partition_floor finds well */

/* core/row/lanes.h shows these for one lane. */
TD_INLINE td_vec td_vec_splat(float x);
TD_INLINE td_vec td_vec_load(const float *from);
TD_INLINE void td_vec_store(float *to, td_vec x);
TD_INLINE td_vec td_vec_fma(td_vec a, td_vec b, td_vec c);
TD_INLINE td_vec td_vec_max(td_vec a, td_vec b);
TD_INLINE td_vec td_vec_min(td_vec a, td_vec b);
TD_INLINE uint32_t td_vec_reach(td_vec x, td_vec floor);
TD_INLINE td_vec td_vec_if_reach(td_vec x, td_vec floor, td_vec then);
TD_INLINE td_vec td_vec_keep(uint32_t word, int first, td_vec x, td_vec blank);
TD_INLINE float td_vec_fold_max(td_vec x);
TD_INLINE float td_vec_fold_sum(td_vec x);

/* Approximations: see TD_ROUGH. */
TD_INLINE td_vec td_vec_exp2(td_vec x);
TD_INLINE td_vec td_vec_log2(td_vec x);

TD_INLINE void td_team_sync(void);

/* Reductions, which also sync. Sums merge in a fixed order. */
TD_INLINE int64_t td_team_max(int64_t mine);
TD_INLINE float td_team_max_float(float mine);
TD_INLINE double td_team_sum(double mine);
TD_INLINE void td_team_sums(float *mine, int n); /* of each of n <= 4 numbers, in place */
/* The sum over the members before this one. */
TD_INLINE double td_team_scan(double mine, double *total);

/* Hands out 0, 1, 2... to whoever asks; td_team_claimed syncs and says how many went. `claims`
 * is a member's own variable, and starts at 0. */
TD_INLINE uint32_t td_claim(uint32_t *claims);
TD_INLINE uint32_t td_team_claimed(const uint32_t *claims);

/* Atomic within the team. The first three return what the word held before. */
TD_INLINE uint32_t td_atomic_add(uint32_t *word, uint32_t n);
TD_INLINE uint32_t td_atomic_fill(uint32_t *word, uint32_t value); /* only if it holds 0 */
TD_INLINE uint32_t td_atomic_or(uint32_t *word, uint32_t bits);
TD_INLINE void td_atomic_max(uint32_t *word, uint32_t value);
TD_INLINE void td_atomic_store(float *word, float value);
/* Sets to 1 a word that other teams may be setting too. */
TD_INLINE void td_raise_flag(int32_t *flag);

/* Among the members that share a group. */
TD_INLINE float td_group_max(float mine);
TD_INLINE float td_group_sum(float mine);

/* Whether td_load_packed can read the groups of a view whose slot 0 is at `start`. */
TD_HOST_DEVICE bool td_packs(const char *start, td_type type);
/* This member's span of the whole group at `group`, in place or in `buffer`. */
TD_INLINE const float *td_load_packed(const char *group, td_type type, float *buffer);
/* The largest of a span, or +inf if it holds NaN or, unless `logits`, a negative number. */
TD_INLINE float td_span_max(const float *span, bool logits);
/* span[j], for a j that is not a constant. */
TD_INLINE float td_pick(const float *span, int j);
TD_INLINE int td_lowest_bit(td_bits bits);

TD_INLINE td_rank *td_list(const td_row *row);
/* Queues, in order, the groups whose entry in `values` reaches `floor`. Returns how many. */
TD_INLINE uint32_t td_queue(td_row *row, const float *values, float floor);
/* Deals the groups out into TD_PARTITIONS sets, and returns the m-th largest of their maxima, or
 * -inf: at least m tokens reach it, and few more. Overwrites the shortlist. */
TD_INLINE float td_partition_floor(td_row *row, uint32_t m);

/* The team shares out i = 0 .. n - 1. */
#define TD_SHARE(i, n) for (uint32_t i = td_member(); i < (n); i += td_members())

/* The same over the summary, a td_vec at a time. Its padding is blank and has no mass. */
#define TD_EACH_GROUP(g, row) \
    for (uint32_t g = td_member() * TD_LANES; g < (row)->groups; g += td_members() * TD_LANES)

/* Each of the first n groups of the queue goes to TD_PARTS members. */
#define TD_EACH_QUEUED(g, row, n)                      \
    for (uint32_t at_ = td_member() / TD_PARTS, g = 0; \
         at_ < (n) && ((g) = (row)->queue[at_], true); at_ += td_members() / TD_PARTS)

#define TD_EACH_BIT(j, bits)                                                         \
    for (td_bits rest_ = (bits), j = 0; rest_ && ((j) = td_lowest_bit(rest_), true); \
         rest_ &= rest_ - 1)

TD_INLINE bool td_leads(void) {
    return td_member() == 0;
}

/* The member's stretch of n items, where order matters. */
typedef struct td_stretch {
    uint32_t start, end;
} td_stretch;

TD_INLINE td_stretch td_my_stretch(uint32_t n) {
    uint32_t each = (n + td_members() - 1) / td_members(), start = TD_MIN(td_member() * each, n);
    td_stretch stretch = {start, TD_MIN(start + each, n)};
    return stretch;
}

/* The shortlist's second half: running sums of its weights, or scratch. */
TD_INLINE double *td_sums(const td_row *row) {
    return (double *)(td_list(row) + row->list_size);
}

#endif
