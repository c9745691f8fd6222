/* The C API on the GPU: chooses how blocks share the rows, and launches the kernel. */
#include "context.h"
#include "core/base/float_mode.h"
#include "kernel.cuh"

#define TD_MOST_DEVICES 256
#define TD_PORTABLE_SPLIT_LOG2 3 /* clusters of 8 blocks run on every GPU that has clusters */
#define TD_THREADS 512           /* with the limits below, the fastest of those tried on an H200 */
#define TD_THREADS_OF_THREE 320  /* of which three blocks fit a multiprocessor */
#define TD_SHORT_ROW 1024        /* groups; likewise */
#define TD_ALIGNMENT 256

/* Two blocks on a multiprocessor must leave it a cache for the loads that are in flight. */
#define TD_NEAR_WHEN_SHARING (80 * 1024)

#define TD_SUMMARY_PIECES \
    (1u << TD_PIECE_MAX | 1u << TD_PIECE_MASS | 1u << TD_PIECE_BOUND | 1u << TD_PIECE_DRAFT_SUMS)

struct td_device {
    int multiprocessors;
    size_t near_bytes;          /* that one block can have */
    uint32_t widest_split_log2; /* for a few rows: a GPU has room for few such clusters */
    bool clusters;
};

struct td_launch {
    td_plan plan;
    td_grid grid;
    uint32_t teams, threads;
    bool clusters, two_phases;
    size_t workspace;
};

static bool ask_device(int ordinal, td_device *device) {
    int shared = 0, clusters = 0;
    cudaFuncAttributes kernel;
    if (cudaDeviceGetAttribute(&device->multiprocessors, cudaDevAttrMultiProcessorCount, ordinal) ||
        cudaDeviceGetAttribute(&shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal) ||
        cudaDeviceGetAttribute(&clusters, cudaDevAttrClusterLaunch, ordinal) ||
        cudaFuncGetAttributes(&kernel, td_kernel))
        return false;
    device->near_bytes = shared - kernel.sharedSizeBytes;
    device->clusters = clusters && kernel.ptxVersion >= 90;
    device->widest_split_log2 = TD_PORTABLE_SPLIT_LOG2 + 1;
    if (cudaFuncSetAttribute(td_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             (int)device->near_bytes))
        return false;
    if (!device->clusters)
        return true;
    cudaLaunchConfig_t config = {1u << device->widest_split_log2, TD_MOST_THREADS,
                                 device->near_bytes};
    int widest = 0;
    if (cudaFuncSetAttribute(td_kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1) ||
        cudaOccupancyMaxPotentialClusterSize(&widest, td_kernel, &config))
        return false;
    while (device->widest_split_log2 > 0 && widest < 1 << device->widest_split_log2)
        device->widest_split_log2--;
    return true;
}

/* Asks once for each device, and again in another context, since a kernel's attributes belong to
 * that. A thread that finds another one asking asks for itself. */
static bool current_device(td_device *device) {
    enum { UNKNOWN, ASKING, KNOWN };
    static td_device devices[TD_MOST_DEVICES];
    static int states[TD_MOST_DEVICES];
    static uint64_t prepared[TD_MOST_DEVICES]; /* the last context that was asked */
    int ordinal = 0, unknown = UNKNOWN;
    if (cudaGetDevice(&ordinal))
        return false;
    if (ordinal < TD_MOST_DEVICES && __atomic_load_n(&states[ordinal], __ATOMIC_ACQUIRE) == KNOWN &&
        __atomic_load_n(&prepared[ordinal], __ATOMIC_ACQUIRE) == td_context_id()) {
        *device = devices[ordinal];
        return true;
    }
    if (!ask_device(ordinal, device))
        return false;
    if (ordinal < TD_MOST_DEVICES)
        __atomic_store_n(&prepared[ordinal], td_context_id(), __ATOMIC_RELEASE);
    if (ordinal < TD_MOST_DEVICES &&
        __atomic_compare_exchange_n(&states[ordinal], &unknown, ASKING, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED)) {
        devices[ordinal] = *device;
        __atomic_store_n(&states[ordinal], KNOWN, __ATOMIC_RELEASE);
    }
    return true;
}

static void share_rows(const td_device &device, td_launch *launch) {
    td_plan *plan = &launch->plan;
    const uint32_t groups = td_count_groups(plan->vocab_offset, (uint32_t)plan->input.length);
    const uint64_t rows = plan->row_count;

    /* A block needs no more threads than its row has spans, unless it can have them for free. */
    launch->threads = TD_THREADS;
    const uint64_t room = (uint64_t)device.multiprocessors * TD_MOST_THREADS;
    while (launch->threads > 2 * TD_WARP && launch->threads / 2 >= groups * TD_PARTS &&
           rows * launch->threads > room / 2)
        launch->threads /= 2;

    /* More and smaller blocks hide one another's finishes better, where those weigh most. */
    const bool waves = rows * TD_THREADS > room;
    const bool long_finish = plan->constants.top_k <= 0 ? plan->constants.top_p >= 1
                                                        : td_type_size(plan->input.type) == 2;
    if (waves && launch->threads == TD_THREADS && groups <= TD_SHORT_ROW)
        launch->threads = TD_THREADS / 2;
    else if (waves && launch->threads == TD_THREADS && long_finish && !plan->edits &&
             !(plan->varying & TD_BIT(top_k)))
        launch->threads = TD_THREADS_OF_THREE;
    launch->grid.times_aside = rows > (uint64_t)device.multiprocessors && plan->vocab_offset == 0 &&
                               launch->threads >= TD_THREADS / 2;

    /* Passes over a long history or a whole row want all the threads that one block can have. */
    const bool laborious = plan->remembered > 8 * TD_THREADS || plan->constants.top_k > TD_THREADS;
    if (laborious && rows <= (uint64_t)device.multiprocessors &&
        groups * TD_PARTS > TD_MOST_THREADS)
        launch->threads = TD_MOST_THREADS;

    /* Rows split while each block has a multiprocessor to itself, and still has work for its
     * threads. */
    const uint32_t most = TD_MIN(device.widest_split_log2, TD_PORTABLE_SPLIT_LOG2 + (rows <= 4));
    launch->grid.split_log2 = 0;
    while (launch->grid.split_log2 < most &&
           rows << (launch->grid.split_log2 + 1) <= (uint64_t)device.multiprocessors &&
           groups * TD_PARTS > launch->threads << launch->grid.split_log2)
        launch->grid.split_log2++;
    launch->grid.slice_groups =
        (groups + (1u << launch->grid.split_log2) - 1) >> launch->grid.split_log2;
    plan->slices = 1u << launch->grid.split_log2;
    launch->clusters = device.clusters && !(plan->routes & TD_ROUTE_NO_CLUSTERS);
    launch->two_phases = launch->grid.split_log2 > 0 && !launch->clusters;

    /* Clusters cannot use every multiprocessor, since each must lie within one part of the chip. */
    const bool alone = rows << launch->grid.split_log2 <=
                       (uint64_t)device.multiprocessors * (launch->grid.split_log2 > 1 ? 3 : 4) / 4;
    size_t near = alone ? device.near_bytes : TD_MIN(device.near_bytes, TD_NEAR_WHEN_SHARING);
    td_lay_out(plan, near - sizeof *plan, launch->two_phases ? TD_SUMMARY_PIECES : 0);

    /* Where each team needs workspace, only as many are launched as run at once. */
    const size_t far = plan->layout.far_bytes;
    launch->teams =
        (uint32_t)(far && !launch->grid.split_log2 ? TD_MIN(rows, room / launch->threads) : rows);
    launch->workspace = far ? launch->teams * far + TD_ALIGNMENT : 0;
}

/* Tells the kernel how all rows are streamed, if that does not depend on device memory. */
static void plan_early_stream(td_launch *launch) {
    const td_plan *plan = &launch->plan;
    const td_array *input = &plan->input;
    td_grid *grid = &launch->grid;
    const uint32_t filters = TD_BIT(top_k) | TD_BIT(top_p);
    uint32_t needed = TD_BIT(count) | TD_BIT(temperature) | TD_RESEARCH;
    td_settings settings = plan->constants;
    /* Masses that no row needs cost a split row less than waiting to know. */
    if (grid->split_log2 == 0)
        needed |= filters;
    settings.top_k = plan->varying >> TD_SETTING_top_k & 1 ? 0 : settings.top_k;
    settings.top_p = plan->varying >> TD_SETTING_top_p & 1 ? 0.5f : settings.top_p;
    const bool alike = plan->rows[0] == plan->row_count &&
                       (plan->row_count == 1 || input->row_stride[0] % sizeof(uint4) == 0);
    const bool packed = input->item_stride == td_type_size(input->type) &&
                        td_packs((const char *)input->data, input->type) &&
                        plan->vocab_offset % TD_GROUP == 0;
    if (!alike || !packed || plan->varying & needed || plan->ids.type || plan->bias.type ||
        plan->mask.type || plan->bitmask.type)
        return;
    grid->early = {(const char *)input->data, td_mass_scale(plan, &settings), input->type,
                   plan->logits ? TD_LOGITS : TD_PROBS, td_is_weighed(plan, &settings)};
    grid->early_groups = (uint32_t)(settings.count / TD_GROUP);
}

static bool has_features(const td_plan *plan) {
    return plan->edits || plan->reports || plan->research || plan->verify || plan->noise;
}

/* Most calls: one draw from packed rows with the contract's own filters, in one phase. */
static bool is_plain(const td_launch *launch) {
    const td_plan *plan = &launch->plan;
    return !has_features(plan) && launch->grid.early.origin && !launch->two_phases &&
           !launch->workspace && plan->tokens.length == 1 && !(plan->routes & TD_ROUTE_EXACT);
}

static td_status prepare(const td_call *call, td_launch *launch) {
    launch->workspace = 0;
    td_status status = td_make_plan(call, &launch->plan);
    if (status != TD_OK || launch->plan.row_count == 0)
        return status;
    if (call->advance == TD_ADVANCE_ALL_OR_NONE)
        return TD_BAD_COMBINATION;
    td_device device;
    if (!current_device(&device))
        return TD_CUDA_FAILED;
    launch->grid = {};
    share_rows(device, launch);
    plan_early_stream(launch);
    launch->grid.plain = is_plain(launch);
    launch->grid.copies_plan = has_features(&launch->plan);
    return TD_OK;
}

static bool enqueue(td_launch *launch, td_phase phase, cudaStream_t stream) {
    td_grid grid = launch->grid;
    grid.phase = phase;
    grid.split_log2 = phase == TD_FINISH ? 0 : grid.split_log2;
    cudaLaunchAttribute cluster = {};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {1u << grid.split_log2, 1, 1};
    cudaLaunchConfig_t config = {};
    config.gridDim = launch->teams << grid.split_log2;
    config.blockDim = launch->threads;
    config.dynamicSmemBytes = launch->plan.layout.near_bytes + grid.copies_plan * sizeof(td_plan);
    config.stream = stream;
    config.attrs = &cluster;
    config.numAttrs = grid.split_log2 > 0 && grid.phase == TD_BOTH;
    void *arguments[] = {&grid, &launch->plan};
    return !cudaLaunchKernelExC(&config, (const void *)td_kernel, arguments);
}

static bool enqueue_settling(td_launch *launch, cudaStream_t stream) {
    td_plan *plan = &launch->plan;
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {};
    config.attrs = &early;
    config.numAttrs = launch->clusters;
    config.blockDim = TD_WARP;
    config.gridDim = (plan->row_count / plan->rows[0] + TD_WARP - 1) / TD_WARP;
    config.stream = stream;
    void *arguments[] = {plan};
    return !cudaLaunchKernelExC(&config, (const void *)td_settle_kernel, arguments);
}

td_status td_cuda_workspace(const td_call *call, size_t *bytes) {
    td_launch launch;
    td_float_mode mode;
    td_enter_default_mode(&mode);
    td_status status = prepare(call, &launch);
    td_restore_mode(&mode);
    *bytes = launch.workspace;
    return status;
}

static td_status run(const td_call *call, void *workspace, size_t bytes, void *stream) {
    td_launch launch;
    td_status status = prepare(call, &launch);
    if (status != TD_OK || launch.plan.row_count == 0)
        return status;
    if (launch.workspace && (!workspace || bytes < launch.workspace))
        return TD_SMALL_WORKSPACE;
    launch.grid.far = (char *)workspace + (-(uintptr_t)workspace & (TD_ALIGNMENT - 1));
    cudaStream_t on = (cudaStream_t)stream;
    bool enqueued = launch.two_phases
                        ? enqueue(&launch, TD_SUMMARISE, on) && enqueue(&launch, TD_FINISH, on)
                        : enqueue(&launch, TD_BOTH, on);
    if (enqueued && launch.plan.verify)
        enqueued = enqueue_settling(&launch, on);
    return enqueued ? TD_OK : TD_CUDA_FAILED;
}

td_status td_cuda_run(const td_call *call, void *workspace, size_t bytes, void *stream) {
    td_float_mode mode;
    td_enter_default_mode(&mode);
    td_status status = run(call, workspace, bytes, stream);
    td_restore_mode(&mode);
    return status;
}
