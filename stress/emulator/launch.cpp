/* Takes the place of csrc/cpu/host.c, and sends each host call through the GPU's kernels. */
#include <mutex>
#include <string>
#include <vector>

#include "grid.h"

#include "dispatch.h"

#include "core/plan/settle.h"
#include "core/plan/texts.h"

/* An H200's. */
static const td_device device = {132,
                                 (227 << 10) - TD_STATIC_NEAR,
                                 true,
                                 {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};

static void run_grid(td_launch *launch) {
    typedef void kernel(td_grid, td_plan);
    const void *functions[] = {td_plain_kernel(), td_serve_kernel(), td_bulk_kernel(),
                               td_score_kernel(), td_general_kernel()};
    const td_plan &plan = launch->plan;
    std::vector<char> workspace(launch->workspace, '\xcd');
    launch->grid.far = workspace.data();
    if (launch->scorers)
        emulate_grid(plan.row_count, 1, launch->scorers, launch->score_bytes,
                     [&] { ((kernel *)functions[TD_SCORE])(launch->grid, plan); });
    if (launch->crews)
        emulate_grid(launch->crews * launch->crew, launch->crew, launch->threads,
                     plan.layout.near_bytes,
                     [&] { ((kernel *)functions[launch->kernel])(launch->grid, plan); });
    if (launch->settlers)
        emulate_grid(launch->settlers, 1, 32, 0,
                     [&] { ((kernel *)td_settle_kernel())(launch->grid, plan); });
}

td_status td_host_workspace(const td_call *call, size_t *bytes) {
    td_plan plan;
    *bytes = 0;
    return td_make_plan(call, &plan);
}

td_status td_host_run(const td_call *call, void *, size_t) {
    static std::mutex busy;
    const std::lock_guard<std::mutex> lock(busy);
    td_launch launch;
    td_plan *plan = &launch.plan;
    const td_status status = td_make_plan(call, plan);
    if (status != TD_OK || plan->row_count == 0)
        return status;
    int32_t bad = 0;
    plan->any_bad = &bad;
    td_dispatch(&device, &launch);
    if (td_has_texts(plan) && call->extras->completions->all_or_none && !td_only_stops(plan)) {
        /* The kernels move good texts on at once, so after a bad row they are put back. */
        const td_completions *texts = call->extras->completions;
        std::vector<std::pair<char *, std::string>> saved;
        const uint32_t count = plan->row_count / td_settled_together(plan);
        for (const td_array *array :
             {&call->history, &call->step.rows, &call->skip.rows, &texts->lengths, &texts->reasons,
              &texts->tokens, &texts->logprobs, &texts->entropies, &texts->supports}) {
            if (array->type != TD_NONE && array->length)
                saved.emplace_back((char *)array->data,
                                   std::string((char *)array->data,
                                               count * array->length * td_type_size(array->type)));
        }
        run_grid(&launch);
        for (size_t i = 0; bad && i < saved.size(); i++)
            saved[i].second.copy(saved[i].first, saved[i].second.size());
        return bad ? TD_BAD_ROW : TD_OK;
    }
    run_grid(&launch);
    for (uint32_t number = 0;
         !bad && plan->advance == TD_ADVANCE_ALL_OR_NONE && number < plan->row_count;
         number += td_settled_together(plan))
        td_advance_if_drawn(plan, number);
    return bad ? TD_BAD_ROW : TD_OK;
}
