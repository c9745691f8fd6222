/* Sizes the pieces of a team's scratch, and places them. One that a call does not need has size 0.
 */
#include "core/plan/plan.h"
#include "core/plan/rules.h"

#define TD_ALIGNMENT 64

/* So the uses of the first two pieces fit, however short the shortlist is. */
TD_STATIC_ASSERT(TD_BINS * sizeof(uint32_t) <= TD_LIST_LEAST * sizeof(td_rank), "bins fit");
TD_STATIC_ASSERT(TD_DEPTHS <= TD_BINS, "depths fit");

static size_t round_up(size_t n, size_t unit) {
    return (n + unit - 1) / unit * unit;
}

static void size_pieces(td_plan *plan, bool patches_first, size_t *sizes) {
    const td_features features = plan->features;
    /* The summary is read in whole spans, so it is padded to whole groups of its own. */
    const size_t groups = round_up(plan->slice_groups, TD_GROUP);
    const size_t columns =
        TD_MIN((size_t)plan->input.length, (size_t)plan->slice_groups * TD_GROUP);

#define TD_NEED(name, items) \
    (sizes[TD_PIECE(name)] = \
         TD_MAX(sizes[TD_PIECE(name)], (items) * sizeof *((td_scratch *)0)->name))
#define TD_NEED_FOR_EACH_GROUP(name, items) \
    (TD_NEED(name, (items) * groups),       \
     plan->layout.per_group[TD_PIECE(name)] = (items) * sizeof *((td_scratch *)0)->name)

    TD_NEED(list, plan->list_size);
    TD_NEED(unsorted, plan->list_size);
    TD_NEED(queue, groups);
    TD_NEED(buckets, TD_BINS);
    TD_NEED_FOR_EACH_GROUP(max, 1);
    if (features & TD_F(ROW_SETTINGS) || td_is_weighed(plan, features, &plan->constants))
        TD_NEED_FOR_EACH_GROUP(mass, 1);
    TD_NEED_FOR_EACH_GROUP(bound, 1);
    if (td_keeps_given_maxima(plan, features))
        TD_NEED_FOR_EACH_GROUP(given_max, 1);
    if (features & TD_F(XTC) && plan->exempt.length)
        TD_NEED(spared, td_table_cells(plan->exempt.length));
    if (features & TD_F(DISTINCT))
        TD_NEED(entries, td_entry_room((uint32_t)plan->tokens.length, !patches_first));
    if (features & TD_F(GRADIENT) && plan->scored.length > 1)
        TD_NEED(pulls, td_table_cells(plan->scored.length));
    if (features & TD_F(IDS) && features & (TD_PATCHES | TD_F(SCORE)))
        TD_NEED(columns, td_table_cells(columns));
    if (!(features & TD_PATCHES))
        return;

    const size_t linked = !patches_first && features & TD_F(EXEMPT) ? plan->exempt.length : 0;
    const size_t named = plan->remembered + plan->bias_ids.length + td_most_bans(plan) + linked;
    const size_t patches = TD_MIN(named, columns);
    TD_NEED_FOR_EACH_GROUP(touched, TD_GROUP / 32);
    TD_NEED_FOR_EACH_GROUP(starts, 1);
    TD_NEED(marks, patches);
    if (patches_first && features & (TD_F(GRADIENT) | TD_F(MIN_TOKENS)))
        TD_NEED(values, patches);
    if (!patches_first) {
        TD_NEED_FOR_EACH_GROUP(stale, 1);
        TD_NEED(links, named + 1);
    }
    if (features & TD_F(SPARSE_BIAS))
        TD_NEED(biases, patches);
    if (features & TD_REPEATS) {
        TD_NEED(runs, patches);
        TD_NEED(breakers, td_table_cells(plan->dry_breakers.length));
        TD_NEED(repeats, plan->remembered / TD_LINE + 1);
        TD_NEED(recent_ids, round_up((size_t)plan->remembered + 1, TD_LINE));
        TD_NEED(recent_runs, plan->remembered + 1);
    }
}

void td_lay_out(td_plan *plan, uint32_t crew, size_t near_limit, bool patches_first) {
    const uint32_t groups = td_count_groups(plan->vocab_offset, (uint32_t)plan->input.length);
    size_t sizes[TD_PIECE_COUNT] = {0}, near = 0, far = 0;
    td_layout *layout = &plan->layout;
    plan->slice_groups = crew > 1 ? (groups + crew - 1) / crew : groups;
    layout->far = 0;
    memset(layout->per_group, 0, sizeof layout->per_group);
    size_pieces(plan, patches_first, sizes);
    for (size_t piece = 0; piece < TD_PIECE_COUNT; piece++) {
        const size_t size = round_up(sizes[piece], TD_ALIGNMENT);
        if (size <= near_limit - near) {
            layout->offset[piece] = near;
            near += size;
        } else {
            layout->far |= 1u << piece;
            layout->offset[piece] = far;
            far += size;
        }
    }
    if (!sizes[TD_PIECE(values)]) {
        layout->offset[TD_PIECE(values)] = layout->offset[TD_PIECE(marks)];
        layout->far |= (layout->far >> TD_PIECE(marks) & 1) << TD_PIECE(values);
    }
    layout->near_bytes = near;
    layout->far_bytes = far;
}
