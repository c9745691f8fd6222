/* A front end of csrc/call/ that is not Python: it describes arrays, and the frame does the rest.
 */
#include "call/arrays.h"
#include "call/faults.h"
#include "call/noise.h"
#include "call/overlap.h"
#include "call/parts.h"
#include "call/results.h"
#include "call/settings.h"
#include "call/shapes.h"

#include "cases.h"

#define ROWS 16

static tdc_frame frame, *const f = &frame;
static float logits[ROWS][3];
static int64_t tokens[ROWS];

static tdc_view *add(const char *name, void *data, td_type type, int ndim, const int64_t *shape) {
    tdc_view *view = tdc_add_view(f, name);
    view->data = data;
    view->type = type;
    view->ndim = ndim;
    memcpy(view->shape, shape, (size_t)ndim * sizeof *shape);
    tdc_set_c_order(view);
    return view;
}

static void start(void) {
    static const tdc_hooks none;
    tdc_start(f, (tdc_purpose){.logits = true, .draws = true}, &none);
    CHECK(tdc_take_input(f, add("logits", logits, TD_FLOAT32, 5, (int64_t[]){2, 2, 2, 2, 3})));
}

/* Shared along every second axis, so that no axes can be joined. */
static void add_mask(void) {
    static bool allowed[4][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {1, 1, 1}};
    CHECK(tdc_take_mask(f, add("mask", allowed, TD_BOOL, 5, (int64_t[]){2, 1, 2, 1, 3})));
}

static bool draw(void) {
    static char workspace[1 << 16];
    int64_t lanes[TDC_MAX_AXES];
    if (tdc_shape_lanes(f, lanes))
        tdc_number_lanes(f, tdc_add_view(f, "lane"), lanes);
    tdc_result results[TDC_MOST_RESULTS];
    CHECK(tdc_list_results(f, results) == 1);
    tdc_view *view = tdc_add_view(f, results->name);
    tdc_shape_result(f, results, view);
    view->data = (char *)tokens;
    tdc_set_c_order(view);
    tdc_bind_result(f, results, view);

    const int64_t part_rows = tdc_plan_parts(f);
    size_t bytes;
    CHECK(tdc_measure_parts(f, part_rows, td_host_workspace, &bytes) == TD_OK);
    CHECK(bytes <= sizeof workspace);
    td_fault faults[ROWS];
    f->call.faults = faults;
    for (int64_t row = 0; row < ROWS; row += part_rows) {
        tdc_select_part(f, row);
        const td_status status = td_host_run(&f->call, workspace, bytes);
        CHECK(status == TD_OK || status == TD_BAD_ROW);
        if (!tdc_check_faults(f, faults, row, part_rows))
            return false;
    }
    return true;
}

static bool says(const char *start) {
    return f->error == TDC_VALUE_ERROR && !strncmp(f->message, start, strlen(start));
}

CASE(parts_draw_as_one_plain_call) {
    int64_t plain[ROWS];
    start();
    CHECK(draw() && f->call.rows[0] == ROWS);
    memcpy(plain, tokens, sizeof plain);
    start();
    add_mask();
    CHECK(draw() && tdc_size(TD_ROW_AXES, f->call.rows) == ROWS / 2);
    for (int row = 0; row < ROWS; row++) {
        const int mask = row / 8 * 2 + row / 2 % 2;
        CHECK(tokens[row] == (mask < 3 ? mask : plain[row]));
    }
}

CASE(a_bad_row_is_named) {
    logits[14][2] = NAN;
    start();
    add_mask();
    CHECK(!draw() && says("bad row (1, 1, 1, 0): logits[1, 1, 1, 0, 2] is nan"));
}

CASE(a_setting_is_checked) {
    float p[2] = {0.5F, NAN};
    start();
    CHECK(!tdc_take_rows(f, TD_SETTING_top_p, add("top_p", p, TD_FLOAT32, 1, (int64_t[]){2})));
    CHECK(says("top_p has shape (2,) and logits (2, 2, 2, 2, 3)"));
    start();
    tdc_view *view = add("top_p", p, TD_FLOAT32, 4, (int64_t[]){1, 2, 1, 1});
    CHECK(!tdc_take_rows(f, TD_SETTING_top_p, view) && says("top_p[0, 1, 0, 0] is nan"));
}

CASE(an_overlap_is_refused) {
    start();
    tdc_view *out = add("out", logits[1], TD_INT32, 4, (int64_t[]){2, 2, 2, 2});
    out->written = out->writable = true;
    CHECK(tdc_take_out(f, out) && !tdc_check_writes(f) && says("out overlaps logits"));
}
