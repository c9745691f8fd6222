#include "dispatch.h"

#include "core/plan/rules.h"
#include "core/plan/settle.h"
#include "core/plan/texts.h"

/* These were tuned on an H200 and an H100, with the card of docs/speed.md. */
#define TD_LEAST_THREADS 64
#define TD_PORTABLE_CREW 8
#define TD_LEAST_SLICE 96 /* groups, in a slice that is worth its share of the exchanges */
#define TD_SHORT_ROW 400  /* groups, in a row that one block reads sooner than a crew agrees */
#define TD_TWO_TURNS (TD_MOST_THREADS / 2) /* groups that a block reads in two turns */
#define TD_LONG_ROW 1024                   /* groups */
#define TD_SHARE_OF_DRAWS 16               /* one for each warp */
#define TD_SHARE_OF_TOP (TD_LIST_USUAL * 3 / 4)
#define TD_NEAR_OF_TWO (104 * 1024) /* two blocks leave a cache for the loads in flight */

#define TD_SCORE_LOAD 1900 /* threads for each multiprocessor: about two waves */
#define TD_SCORE_SHARE 16  /* vectors, that a thread of `score` reads before a block grows */

#define TD_BULK_ROWS 4 /* of a block, where each has one warp; not tuned */
#define TD_SMALL_K 100
#define TD_WIDEST_BULK 4 /* warps for a row */

TD_STATIC_ASSERT(sizeof(td_plan) / 16 <= UINT8_MAX, "the grid counts its vectors in a byte");
TD_STATIC_ASSERT(sizeof(td_plan) + sizeof(td_grid) <= 4096, "they are a kernel's parameters");

static bool is_aligned(const td_plan *plan, const void *data, const int64_t *row_stride,
                       uint64_t bits, td_type type) {
    bits |= (uintptr_t)data;
    for (int axis = 0; axis < TD_ROW_AXES; axis++)
        bits |= plan->rows[axis] > 1 ? (uint64_t)row_stride[axis] : 0;
    return type == TD_INDEX || (bits & (td_type_size(type) - 1)) == 0;
}

static bool is_adjacent(const td_array *array) {
    return array->length <= 1 || array->item_stride == td_type_size(array->type);
}

static bool is_scattered(const td_plan *plan) {
    bool regular = td_gpu_packs(0, plan->input.type) && is_adjacent(&plan->input) &&
                   is_adjacent(&plan->bitmask);
    for (uint32_t rest = plan->present; rest; rest &= rest - 1) {
        const td_array *array = &plan->arrays[__builtin_ctz(rest)];
        regular &= is_aligned(plan, array->data, array->row_stride,
                              array->length > 1 ? array->item_stride : 0, array->type);
    }
    for (const td_row_setting *each = plan->per_row; each < plan->per_row + plan->row_settings;
         each++)
        regular &= is_aligned(plan, each->data, each->row_stride, 0, (td_type)each->type);
    const td_sequences *stops = &plan->texts.stop_sequences;
    if (plan->sequence_count > 1)
        regular &= (plan->sequence_stride & (td_type_size(plan->banned_sequences.type) - 1)) == 0;
    if (td_has_texts(plan) && stops->count)
        regular &= is_aligned(plan, stops->ids.data, stops->ids.row_stride,
                              (uint64_t)(stops->ids.item_stride | stops->stride), stops->ids.type);
    if (plan->memo.length)
        regular &= is_aligned(plan, plan->memo.data, plan->memo.row_stride,
                              (uint64_t)plan->memo.item_stride, TD_FLOAT32);
    return !regular;
}

static void add_features(td_plan *plan, td_features features) {
    plan->features |= features;
    plan->fixed |= features;
    plan->facts.features |= features;
}

static uint32_t groups_of(const td_plan *plan) {
    return td_count_groups(plan->vocab_offset, (uint32_t)plan->input.length);
}

/* The flags that a kernel can look at before it opens a row, or NULL. */
static const uint8_t *early_skip(const td_plan *plan) {
    const td_row_setting *skip =
        plan->features & TD_F(SKIP) ? td_per_row(plan, TD_SETTING_skip) : NULL;
    const bool adjacent = skip && plan->rows[0] == plan->row_count &&
                          (skip->row_stride[0] == 1 || plan->row_count == 1);
    return adjacent ? (const uint8_t *)skip->data : NULL;
}

static bool may_read_early(const td_plan *plan) {
    return !(plan->features & (TD_F(SKIP) | TD_F(SCORE))) ||
           (early_skip(plan) && !(plan->features & TD_F(SCORE)));
}

/* Whether some row's summary may need masses. */
static bool may_weigh(const td_plan *plan) {
    const bool listed = td_is_shortlisted(plan, plan->fixed, &plan->constants);
    return plan->facts.weighed ||
           (plan->features & TD_F(ROW_SETTINGS) && plan->features & TD_F(TOP_P) &&
            (!listed || plan->features & TD_F(JOINT)));
}

/* `plain` streams before it has read a row's own settings. Masses that no row needs cost a split
 * row less than waiting to know. */
static bool streams_blindly(const td_plan *plan, uint32_t crew) {
    return plan->rows[0] == plan->row_count && may_read_early(plan) &&
           !td_per_row(plan, TD_SETTING_count) &&
           (!may_weigh(plan) || (!td_per_row(plan, TD_SETTING_temperature) &&
                                 (crew > 1 || !(plan->features & TD_F(ROW_SETTINGS)))));
}

/* Many draws, and a long top list, spread over the multiprocessors that rows leave idle. Each share
 * repeats the row's summary and filters. Equal ids would blur where one's list ends. */
static uint32_t choose_shares(const td_device *device, const td_plan *plan) {
    const int64_t top = plan->top_ids.length > plan->list_size ? plan->top_ids.length : 0;
    const int64_t wanted = TD_MAX(plan->tokens.length / TD_SHARE_OF_DRAWS,
                                  (top + TD_SHARE_OF_TOP - 1) / TD_SHARE_OF_TOP);
    if ((plan->features & TD_F(IDS) && top) || plan->features & TD_F(DISTINCT))
        return 1;
    return (uint32_t)TD_MAX(TD_MIN(wanted, device->multiprocessors / plan->row_count), 1);
}

static uint32_t tasks_of(const td_plan *plan) {
    return plan->row_count * plan->shares;
}

/* Too large for the quick route. */
static bool has_large_k(const td_plan *plan) {
    return plan->fixed & TD_F(TOP_K) && plan->constants.top_k > TD_MOST_THREADS;
}

static td_kernel choose_kernel(const td_plan *plan, uint32_t crew) {
    const uint32_t forced = plan->trial.forced;
    if (forced & TD_FORCE_PAST_SERVE || !td_serves(TD_SERVE_SERVES, plan->features))
        return TD_GENERAL;
    const bool plain = td_serves(TD_PLAIN_SERVES, plan->features) && streams_blindly(plan, crew) &&
                       !has_large_k(plan);
    return plain && !(forced & TD_FORCE_PAST_PLAIN) ? TD_PLAIN : TD_SERVE;
}

static uint32_t widest_crew(const td_device *device, const td_plan *plan) {
    /* A list longer than the shortlist is sorted where it is written, by one team. Scoring
     * takes one too, since a trainer has rows enough. */
    if (plan->trial.forced & TD_FORCE_NO_CLUSTERS || plan->top_ids.length > plan->list_size ||
        plan->features & TD_F(SCORE))
        return 1;
    uint32_t crew = TD_WIDEST_CREW;
    if (plan->features & TD_F(DISTINCT)) /* each team brings that many to the shortlist */
        crew = TD_MAX(TD_MIN(crew, plan->list_size / (uint32_t)plan->tokens.length), 1);
    while (crew > 1 && !device->crews[crew])
        crew--;
    return crew;
}

/* Rows split while each block has a multiprocessor to itself, and still has work for its threads.
 */
static uint32_t choose_crew(const td_device *device, const td_plan *plan) {
    const uint32_t groups = groups_of(plan), widest = widest_crew(device, plan);
    if (plan->trial.crew)
        return TD_MIN(plan->trial.crew, widest);
    /* A wider crew must leave room for the next call to start early, and has too few sets to find
     * the floor of a large k. */
    const bool listed_k = has_large_k(plan) && plan->constants.top_k <= plan->list_size;
    const uint32_t for_two_turns = listed_k ? 0
                                            : TD_MIN((groups + TD_TWO_TURNS - 1) / TD_TWO_TURNS,
                                                     device->multiprocessors / 2 / tasks_of(plan));
    const uint32_t wanted =
        TD_MAX(TD_MIN(TD_PORTABLE_CREW, groups / TD_LEAST_SLICE), for_two_turns);
    uint32_t crew = groups > TD_SHORT_ROW ? TD_MIN(widest, wanted) : 1;
    while (crew > 1 && device->crews[crew] < tasks_of(plan))
        crew--;
    return crew;
}

/* A power of two. A `roomy` block has a multiprocessor to itself. */
static uint32_t choose_threads(const td_device *device, const td_launch *launch, bool roomy) {
    const td_plan *plan = &launch->plan;
    const uint32_t spans = groups_of(plan) / launch->crew * 4;
    const uint32_t most = TD_MOST_THREADS;
    const uint64_t room = (uint64_t)device->multiprocessors * most;
    const bool any_k = plan->features & ~plan->fixed & TD_F(TOP_K);
    uint32_t threads = roomy && (spans > most || any_k) ? most : most / 2;
    const bool heavy = plan->facts.weighed || plan->features & TD_PATCHES;
    /* Where rows come in waves, smaller blocks hide one another's finishes better. */
    while (!roomy && threads > TD_LEAST_THREADS && (uint64_t)plan->row_count * threads > room &&
           spans <= (heavy ? 8 : 16) * threads)
        threads /= 2;
    while (threads < TD_MIN(plan->constants.top_k, most) &&
           plan->constants.top_k <= plan->list_size)
        threads *= 2;
    threads = plan->trial.threads ? TD_MIN(plan->trial.threads, most) : threads;
    while (threads < 32 * launch->crew)
        threads *= 2;
    return threads;
}

static void choose_shape(const td_device *device, td_launch *launch) {
    td_plan *plan = &launch->plan;
    const uint32_t rows = tasks_of(plan);
    uint32_t crew = choose_crew(device, plan);
    const bool alone = rows <= device->crews[crew];
    const size_t shared = TD_MIN(device->near_bytes, TD_NEAR_OF_TWO);
    td_lay_out(plan, crew, alone ? device->near_bytes : shared, true);
    /* Rather than leave a lean kernel, or keep much in far memory, a block takes a whole
     * multiprocessor, and then less of the row. */
    const bool spreads =
        choose_kernel(plan, crew) != TD_GENERAL || plan->layout.far_bytes > shared / 2;
    const uint32_t widest =
        plan->trial.crew ? crew : TD_MIN(widest_crew(device, plan), TD_PORTABLE_CREW / 2);
    for (uint32_t wider = crew; spreads && plan->layout.far_bytes && wider <= TD_MAX(widest, crew);
         wider++) {
        td_lay_out(plan, wider, device->near_bytes, true);
        crew = plan->layout.far_bytes ? crew : wider;
    }
    if (plan->layout.far_bytes)
        td_lay_out(plan, crew, alone ? device->near_bytes : shared, true);
    launch->crew = crew;
    add_features(plan, plan->layout.far_bytes ? TD_F(FAR) : 0);
    launch->kernel = choose_kernel(plan, crew);
    /* A batch waits for the row whose winner takes most passes to test, and one block makes them
     * all. */
    const bool waits_for_one = launch->kernel != TD_GENERAL && groups_of(plan) > TD_LONG_ROW &&
                               plan->facts.weighed && rows <= 4 * device->multiprocessors &&
                               !(plan->features & (TD_F(KEPT_LOGPROBS) | TD_F(TOP_K)));
    launch->threads =
        choose_threads(device, launch, alone || waits_for_one || plan->layout.near_bytes > shared);

    /* Where each block needs workspace, only as many are launched as run at once. */
    const size_t far = plan->layout.far_bytes;
    const uint32_t at_once =
        TD_MAX(device->multiprocessors * (TD_MOST_THREADS / launch->threads) / crew, 1);
    launch->crews = far ? TD_MIN(rows, at_once) : rows;
    launch->workspace = far ? (size_t)launch->crews * crew * far + TD_FAR_ALIGNMENT : 0;
    launch->settles_early = device->hopper && !(plan->trial.forced & TD_FORCE_NO_CLUSTERS);
    launch->starts_early =
        launch->settles_early && (uint64_t)rows * crew * 2 <= device->multiprocessors;
}

/* A warp finds any k at one cost, but top-p only by a long search. A block is quicker for a small
 * k, and for a wider row, until rows come in many waves. */
static bool bulk_pays(const td_device *device, const td_plan *plan, uint32_t warps) {
    const uint32_t waves = plan->row_count / device->multiprocessors;
    const bool top_k = plan->features & TD_F(TOP_K), top_p = plan->features & TD_F(TOP_P);
    if (plan->constants.top_k > TD_SMALL_K)
        return true;
    if (warps == 1)
        return waves >= (!top_k ? 0 : top_p ? 8 : 2);
    return waves >= 8 && !top_k && !(top_p && plan->features & TD_F(KEPT_LOGPROBS));
}

/* Changes the launch to one in bulk where that kernel serves the call, and pays. */
static void choose_bulk(const td_device *device, td_launch *launch) {
    td_plan *plan = &launch->plan;
    const uint32_t forced = plan->trial.forced;
    uint32_t warps = 1; /* for a row */
    while (warps * (TD_WARP_SLOTS / TD_GROUP) < groups_of(plan))
        warps *= 2;
    const bool pays = warps <= TD_WIDEST_BULK && bulk_pays(device, plan, warps);
    if (!(pays || forced & TD_FORCE_BULK) || forced & (TD_FORCE_NO_BULK | TD_FORCE_PAST_SERVE) ||
        32 * warps > TD_MOST_THREADS || launch->crew > 1 ||
        !td_serves(TD_BULK_SERVES, plan->features) || plan->top_ids.length || !may_read_early(plan))
        return;
    const uint32_t rows = warps > 1             ? 1
                          : plan->trial.threads ? TD_MIN(launch->threads, TD_MOST_THREADS / 2) / 32
                                                : TD_BULK_ROWS;
    launch->kernel = TD_BULK;
    launch->threads = 32 * warps * rows;
    launch->crews = (plan->row_count + rows - 1) / rows;
    plan->layout.near_bytes =
        TD_MAX(plan->layout.near_bytes, (size_t)warps * rows * td_bulk_bytes(plan));
}

static bool score_differentiates(const td_plan *plan, td_features features) {
    return td_serves(TD_MEMO_SERVES, features) && plan->memo.length && plan->scored.length == 1 &&
           plan->gradient.type == plan->input.type && is_adjacent(&plan->gradient);
}

/* Puts `score` in the place of the general kernel where it serves the call, or ahead of it. */
static void choose_score(const td_device *device, td_launch *launch) {
    td_plan *plan = &launch->plan;
    const td_features features = plan->features & ~TD_F(FAR);
    const td_features counted = plan->input.type == TD_BFLOAT16 ? features & TD_COUNTS_SERVE : 0;
    const bool backward = features & TD_F(GRADIENT);
    if (!(features & TD_F(SCORE)) || td_per_row(plan, TD_SETTING_count) ||
        plan->trial.forced & TD_FORCE_PAST_SERVE ||
        !(backward
              ? score_differentiates(plan, features)
              : td_serves(TD_SCORE_SERVES | counted | (counted ? 0 : TD_ORDERS), features) &&
                    !plan->rank.length && plan->scored.length && !(plan->fixed & TD_F(GREEDY))))
        return;
    const int64_t vectors = plan->input.length * td_type_size(plan->input.type) / 16;
    uint32_t threads = TD_LEAST_THREADS;
    while (threads < TD_MOST_THREADS && (int64_t)threads * TD_SCORE_SHARE < vectors)
        threads *= 2;
    /* Where rows are many, smaller blocks hide one another's ends. */
    const uint64_t enough = (uint64_t)device->multiprocessors * TD_SCORE_LOAD * (backward ? 8 : 1);
    while (threads > TD_LEAST_THREADS && (uint64_t)plan->row_count * threads / 2 >= enough)
        threads /= 2;
    threads = plan->trial.threads ? TD_MIN(plan->trial.threads, TD_MOST_THREADS) : threads;
    launch->scorers = counted && !backward ? TD_MOST_THREADS : threads;
    launch->score_bytes = counted && !backward ? TD_VALUE_BINS * sizeof(uint32_t) : 0;
    const bool uniform =
        plan->row_settings == 0 || (plan->row_settings == 1 && plan->per_row[0].type == TD_INDEX);
    if (backward || (uniform && !counted && td_is_moderate(td_temperature(&plan->constants)))) {
        launch->kernel = TD_SCORE;
        launch->crews = 0;
        launch->workspace = 0;
    } else {
        launch->crews =
            TD_MIN(launch->crews, device->multiprocessors * (TD_MOST_THREADS / launch->threads));
    }
}

void td_dispatch(const td_device *device, td_launch *launch) {
    td_plan *plan = &launch->plan;
    const bool packed = !is_scattered(plan);
    add_features(plan, packed ? 0 : TD_F(SCATTERED));
    plan->shares = choose_shares(device, plan);
    add_features(plan, plan->shares > 1 ? TD_F(SHARED) : 0);
    choose_shape(device, launch);
    const bool settles =
        td_verifies(plan) || (plan->shares > 1 && plan->advance == TD_ADVANCE_GOOD_ROWS);
    launch->settlers = settles ? plan->row_count / td_settled_together(plan) : 0;
    choose_bulk(device, launch);
    launch->scorers = 0;
    choose_score(device, launch);
    if (td_only_stops(plan)) {
        launch->crews = 0;
        launch->settlers = plan->row_count;
    }
    const size_t used = offsetof(td_plan, per_row) + plan->row_settings * sizeof(td_row_setting);
    launch->grid = (td_grid){
        .data = packed && plan->rows[0] == plan->row_count && may_read_early(plan)
                    ? plan->input.data
                    : NULL,
        .row_stride = plan->input.row_stride[0],
        .skip = early_skip(plan),
        .count = (uint32_t)TD_MIN(plan->constants.count, plan->input.length),
        .slice_groups = plan->slice_groups,
        .max_at = (uint32_t)plan->layout.offset[TD_PIECE(max)],
        .mass_at = (uint32_t)plan->layout.offset[TD_PIECE(mass)],
        .mass_scale = plan->facts.mass_scale,
        .type = (uint8_t)plan->input.type,
        .skew = (uint8_t)(plan->vocab_offset % TD_GROUP),
        .kernel = (uint8_t)launch->kernel,
        .plan_vectors = (uint8_t)((used + 15) / 16),
        .logits = plan->logits,
        .weighed = may_weigh(plan),
        .patches = (plan->features & TD_PATCHES) != 0,
        .leaves_rows = launch->scorers && launch->crews,
        .has_texts = td_has_texts(plan) && !td_verifies(plan),
        .times_early = !(plan->features & (TD_F(GREEDY) | TD_F(TOP_K))) &&
                       launch->threads < TD_MOST_THREADS &&
                       2 * (uint64_t)plan->row_count > 3 * device->multiprocessors,
        .lets_next_start = launch->starts_early || settles,
    };
}
