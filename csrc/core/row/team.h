/* What a back end gives to the rest of core/.
 *
 * A team is one thread on the CPU and one block on the GPU. Its members all run the same code and
 * take the same branches around td_team_ calls. A crew is the teams that share a row: one on the
 * CPU, a cluster on the GPU. Each team reads only its own slice of the row, and the td_crew_ calls
 * give all of them the same totals and lists, from which they all reach the same decisions. The
 * first team writes the results.
 *
 * Unless it says otherwise, a function of core/ is called by the whole crew with equal arguments,
 * returns the same to each member, and ends with its writes visible to the whole team.
 *
 * A back end states its traits before it includes the core, and defines the functions below after.
 */
#ifndef TD_CORE_ROW_TEAM_H
#define TD_CORE_ROW_TEAM_H

#include "core/plan/plan.h"
#include "core/row/row.h"

#if !defined(TD_SERVED) || /* the features that this copy of the core is compiled for */          \
    !defined(TD_SOLO) ||   /* whether a crew is one thread, and so has no need to sync */         \
    !defined(TD_PARTS) ||  /* the neighbouring members that share a group, a span each */         \
    !defined(TD_LANES) ||  /* the floats in a td_vec */                                           \
    !defined(TD_SPAN_IN_REGISTERS) || /* so that indexing a span by a variable is slow */         \
    !defined(TD_GUESSES_NUCLEUS) || /* whether td_guess_nucleus stands in for masses of logits */ \
    !defined(TD_DRAWS_ROUGHLY) ||   /* whether it has td_draw_roughly */                          \
    !defined(td_member) || !defined(td_members) || !defined(td_team) || !defined(td_teams)
#error "a back end states its traits before it includes the core"
#endif

typedef td_bits td_bits; /* TD_SPAN bits */
typedef td_vec td_vec;
typedef td_reader td_reader; /* what a sweep keeps at hand to read spans */

#define TD_SPAN (TD_GROUP / TD_PARTS)

/* Whether a row has any of some features. Those that are not served cost no code. */
TD_INLINE bool td_has(const td_row *row, td_features any) {
    return TD_SERVED & any && row->features & TD_SERVED & any;
}

#define TD_ON(row, name) td_has(row, TD_F(name))

TD_INLINE bool td_has_only(const td_row *row, td_features served) {
    return !td_has(row, ~served);
}

/* The same for the edits that reading a span has to apply. */
TD_INLINE bool td_reads_through(const td_row *row, td_features any) {
    return TD_SERVED & ~TD_AS_GIVEN & any && row->edits & TD_SERVED & any;
}

/* core/row/lanes.h shows these for one lane. A back end defines them before it includes this. */
/* NOLINTBEGIN(readability-redundant-declaration) */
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
/* NOLINTEND(readability-redundant-declaration) */

/* Approximations: see TD_ROUGH. */
TD_INLINE td_vec td_vec_exp2(td_vec x);
TD_INLINE td_vec td_vec_log2(td_vec x);

TD_INLINE void td_team_sync(void);

/* Reductions, which also sync. Sums merge in a fixed order. */
TD_INLINE bool td_team_any(bool mine);
TD_INLINE int64_t td_team_max(int64_t mine);
TD_INLINE float td_team_max_float(float mine);
TD_INLINE double td_team_sum(double mine);
TD_INLINE td_totals td_team_totals(td_totals mine);
/* The sum over the members before this one. */
TD_INLINE double td_team_scan(double mine, double *total);
TD_INLINE uint32_t td_team_count(uint32_t mine, uint32_t *total);

/* The same over the whole crew. */
TD_INLINE int64_t td_crew_max(int64_t mine);
TD_INLINE float td_crew_max_float(float mine);
TD_INLINE double td_crew_sum(double mine);
TD_INLINE td_totals td_crew_totals(td_totals mine);
TD_INLINE void td_crew_sums(float mine[3]);
/* Also sets *earlier to the sum of `inside` over the teams before this one. */
TD_INLINE td_survey td_crew_survey(td_survey mine, uint32_t *earlier);
/* Adds up the teams' copies of n numbers in near memory, each of `width` words, lowest first. */
TD_INLINE void td_crew_add_up(uint32_t *words, uint32_t n, uint32_t width);

/* Hands out the next n places of a list, and returns the first. `claims` is a member's own, and
 * starts at 0. */
TD_INLINE uint32_t td_claim(uint32_t *claims, uint32_t n);
/* Ends the claims, and appends the other teams' ranks to this one's if all fit `room`. Returns how
 * many the crew claimed. For several teams, the list must be near. */
TD_INLINE uint32_t td_crew_pool(const uint32_t *claims, td_rank *ranks, uint32_t room);

/* Atomic within the team. The first three return what the word held before. */
TD_INLINE uint32_t td_atomic_add(uint32_t *word, uint32_t n);
TD_INLINE uint32_t td_atomic_fill(uint32_t *word, uint32_t value); /* only if it holds 0 */
TD_INLINE uint32_t td_atomic_or(uint32_t *word, uint32_t bits);
TD_INLINE void td_atomic_max(uint32_t *word, uint32_t value);
TD_INLINE void td_atomic_store(float *word, float value);
/* Sets to 1 a word that other teams may be setting too. */
TD_INLINE void td_raise_flag(int32_t *flag);
TD_INLINE void td_count_one(uint32_t *count); /* likewise */

/* Among the members that share a group. */
TD_INLINE float td_group_max(float mine);
TD_INLINE float td_group_sum(float mine);

/* Whether td_load_span can read adjacent items of this type from `data` on. */
TD_INLINE bool td_packs(const char *data, td_type type);
/* This member's span of group g of a view, in place or in `buffer`, if it can be loaded. The test
 * is apart, since a pointer that may be NULL would move `buffer` from registers to memory. */
TD_INLINE bool td_can_load_span(const td_row *row, const td_view *view, uint32_t g);
TD_INLINE const float *td_load_span(const td_row *row, const td_view *view, uint32_t g,
                                    float *buffer);
/* The same of the input, after its edits: td_read_edited, or any quicker way. The second is for the
 * few loops that everyday calls run, where speed is worth the size of the code. */
TD_INLINE const float *td_read_span(const td_row *row, uint32_t g, float *buffer);
TD_INLINE const float *td_read_span_here(const td_row *row, uint32_t g, float *buffer);
/* The same for a sweep, with a hint that a span is read soon. */
TD_INLINE td_reader td_make_reader(const td_row *row);
TD_INLINE const float *td_read_span_by(const td_row *row, td_reader reader, uint32_t g,
                                       float *buffer);
TD_INLINE void td_expect_span(td_reader reader, uint32_t g);
/* A hint that this item, and those after it in its span, are read soon. */
TD_INLINE void td_expect(const char *item);
#if TD_SOLO /* the same of a group some way past this place in the queue */
TD_INLINE void td_expect_queued(const td_row *row, uint32_t at, uint32_t queued);
#endif
/* The largest of a span, or +inf if it holds NaN or, unless `logits`, a negative number. */
TD_INLINE float td_span_max(const float *span, bool logits);
/* span[j], for a j that is not a constant. */
TD_INLINE float td_pick(const float *span, int j);
TD_INLINE int td_lowest_bit(td_bits bits);

/* A pointer into near memory, which a back end may have quicker loads for. */
TD_INLINE void *td_near_pointer(void *pointer);
/* Queues, in order, the groups of the slice whose entry in `values` reaches `floor`. Returns how
 * many, which differs from team to team. */
TD_INLINE uint32_t td_queue(const td_row *row, const float *values, float floor);
/* The same in any order, for a pass whose result does not depend on that. */
TD_INLINE uint32_t td_queue_anyhow(const td_row *row, const float *values, float floor);

/* Once a row has lost MIN_TOKENS, for a back end that keeps its patches' values. A team's own. */
TD_INLINE void td_value_patches_again(td_row *row);

/* A value that at least m tokens reach, and few more; or -inf. */
typedef struct td_floor {
    bool found;
    float value;
    uint32_t sets; /* that reach it, of those into which the groups were dealt */
} td_floor;

/* From the summary, if m suits the back end's way of finding it. Overwrites the shortlist. */
TD_INLINE td_floor td_find_floor(td_row *row, uint32_t m, float max);

/* A team's loops have few turns, and unrolling them would first divide by its size. */
#if TD_SOLO
#define TD_ROLLED_IN_TEAMS
#else
#define TD_ROLLED_IN_TEAMS TD_ROLLED
#endif

/* The team shares out i = 0 .. n - 1. */
#define TD_SHARE(i, n) TD_ROLLED_IN_TEAMS for (uint32_t i = td_member(); i < (n); i += td_members())

/* The same over the slice's summary, a td_vec at a time. Its padding is blank and has no mass. */
#define TD_EACH_GROUP(g, row)                                                          \
    TD_ROLLED_IN_TEAMS for (uint32_t g = td_first_group(row) + td_member() * TD_LANES; \
                            g < (row)->slice.end; g += td_members() * TD_LANES)

/* Each group of the slice goes to TD_PARTS members. */
#define TD_EACH_SLICED(g, row)                                                         \
    TD_ROLLED_IN_TEAMS for (uint32_t g = td_first_group(row) + td_member() / TD_PARTS; \
                            g < (row)->slice.end; g += td_members() / TD_PARTS)

/* Each of the first n groups of the queue goes to TD_PARTS members. */
#define TD_EACH_QUEUED(g, row, n)                                                 \
    TD_ROLLED_IN_TEAMS for (uint32_t at_ = td_member() / TD_PARTS, g = 0;         \
                            at_ < (n) && ((g) = (row)->scratch.queue[at_], true); \
                            at_ += td_members() / TD_PARTS)

#define TD_EACH_BIT(j, bits)                               \
    TD_ROLLED_IN_TEAMS for (td_bits rest_ = (bits), j = 0; \
                            rest_ && ((j) = td_lowest_bit(rest_), true); rest_ &= rest_ - 1)

/* The same for the items of a span, where most bits may be set. */
#if TD_SPAN_IN_REGISTERS
#define TD_EACH_SET(j, bits) TD_UNROLL for (int j = 0; j < TD_SPAN; j++) if ((bits) >> j & 1)
#else
#define TD_EACH_SET(j, bits) TD_EACH_BIT (j, bits)
#endif

/* The member that updates its team's row, and the one that writes the crew's results. */
TD_INLINE bool td_leads(void) {
    return td_member() == 0;
}

TD_INLINE bool td_writes(void) {
    return td_leads() && td_team() == 0;
}

TD_INLINE uint32_t td_first_group(const td_row *row) {
    return TD_SOLO ? 0 : row->slice.start;
}

TD_INLINE bool td_is_first_share(const td_row *row) {
    return !TD_ON(row, SHARED) || row->share == 0;
}

/* `plan` is the row's, which a kernel can name without a load. */
TD_INLINE void td_count_route(const td_plan *plan, const td_row *row, td_route route) {
    if (plan->trial.counts && td_writes() && td_is_first_share(row))
        td_count_one(&plan->trial.counts[route]);
}

TD_INLINE void td_note_route(const td_row *row, td_route route) {
    td_count_route(row->plan, row, route);
}

/* The member's stretch of n items, where order matters. */
TD_INLINE td_stretch td_my_stretch(uint32_t n) {
    uint32_t each = (n + td_members() - 1) / td_members(), start = TD_MIN(td_member() * each, n);
    td_stretch stretch = {start, TD_MIN(start + each, n)};
    return stretch;
}

TD_INLINE td_rank *td_list(const td_row *row) {
    return (td_rank *)td_near_pointer(row->scratch.list);
}

TD_INLINE td_rank *td_unsorted(const td_row *row) {
    return (td_rank *)td_near_pointer(row->scratch.unsorted);
}

TD_INLINE double *td_sums(const td_row *row) {
    return (double *)td_near_pointer(row->scratch.sums);
}

#endif
