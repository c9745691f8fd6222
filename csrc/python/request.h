/* A request is one Python call on its way to the C API: read, run, and answered. */
#ifndef TD_PYTHON_REQUEST_H
#define TD_PYTHON_REQUEST_H

#include "python/keywords.h"
#include "python/operand.h"

/* Each has a slot of its own, but torch's noise, which stands in for the seed. */
#define MAX_OPERANDS (TD_SETTING_COUNT + TD_ARRAY_COUNT)

typedef enum check_mode { CHECK_DEFAULT, CHECK_ALWAYS, CHECK_NEVER } check_mode;

/* Who allocates a call's results. */
typedef enum maker { BY_NUMPY, BY_TORCH, BY_CUPY, BY_EXCHANGE, BY_HELPER } maker;

typedef struct request {
    const signature *function;
    PyObject *given[KEY_COUNT];

    /* NULL when settings are only being checked; then any shape and device will do. */
    operand *input;
    int lead; /* the number of leading axes */
    int64_t rows, columns;
    /* In verify, the last of those runs over positions, and settings have only the `outer` ones. */
    int outer;
    int64_t positions;
    int device;
    void *stream;

    check_mode check;
    int64_t draws, logprobs;
    bool seed_repeats; /* the caller gave integers, and no generator */
    bool torch_seed;
    PyObject *stream_before; /* owned: what undoes the taking of torch's noise, or NULL */

    int operand_count;
    operand *out;
    maker maker;
    operand *results; /* the first of those made for the call, which come last */

    td_call call;
    td_extras extras;
    int scalar_count;
    int64_t scalars[4]; /* the memory of results that become NumPy scalars */

    /* One that has a slot has lead + 1 axes, and stride 0 wherever its size is 1. */
    operand operands[MAX_OPERANDS];
} request;

/* The head of a for loop. */
#define EACH_OPERAND(op, r)                  \
    operand *op = (r)->operands;             \
    op < (r)->operands + (r)->operand_count; \
    op++

static inline int64_t tdpy_id_limit(const request *r) {
    return r->extras.torch.vocab_size ? r->extras.torch.vocab_size : TD_MAX_TOKENS;
}

/* request.c */

bool tdpy_request_init(void);

/* The body of every public function. */
PyObject *tdpy_serve(const signature *function, PyObject *const *args, Py_ssize_t positional,
                     PyObject *names);

/* Reads the arguments as far as that is possible without an input, and returns None. */
PyObject *tdpy_check_only(const signature *function, PyObject *const *args, Py_ssize_t positional,
                          PyObject *names);

/* Converts a host operand of integers or bools to float32. */
bool tdpy_make_floats(operand *op);

/* bind.c: giving an operand its slot, by one of the rules for shapes */

operand *tdpy_new_operand(request *r, const char *name);

/* A new operand that reads `object`, which must be on the host or on the input's device. */
operand *tdpy_add_operand(request *r, const char *name, PyObject *object, bool written);

/* NULL if the slot is empty. */
operand *tdpy_operand_in(request *r, const td_array *slot);

/* Always false. */
bool tdpy_refuse_type(const operand *op, const char *wanted);

/* For a shape that is known to fit: the leading axes, with or without one more. */
void tdpy_bind(request *r, operand *op, td_array *slot);

bool tdpy_bind_per_row(request *r, operand *op, td_array *slot);
bool tdpy_bind_lists(request *r, operand *op, td_array *slot);
bool tdpy_bind_broadcast(request *r, operand *op, td_array *slot);

/* The shape must be the leading axes and then `length`, or they alone if that is NO_AXIS. */
#define NO_AXIS (-1)
bool tdpy_bind_exact(request *r, operand *op, td_array *slot, int64_t length);

/* For a shape that is known to fit the outer axes, with or without one more. */
void tdpy_bind_outer(request *r, operand *op, td_array *slot);

/* The first item that a bound operand has for a row. */
char *tdpy_row_of(const request *r, const operand *op, int64_t row);

/* settings.c */

bool tdpy_read_settings(request *r);
bool tdpy_read_setting(request *r, int setting, PyObject *object);

/* Whether a setting is given as Python objects, among which None is a row's default. */
bool tdpy_may_hold_none(PyObject *object);

/* One whole number for the call, from `low` to `high`. *value is left alone if none is given. */
bool tdpy_read_whole(request *r, keyword key, int64_t low, int64_t high, int64_t *value);

/* Whether a setting that is a switch may be on in some row. If not, it becomes a scalar. */
bool tdpy_setting_is_on(request *r, int setting);

/* The name of a setting that may be on and has one of these features, or NULL. */
const char *tdpy_first_on(request *r, td_features features);

/* Words a TD_CAUSE_SETTING fault as "top_k is 2.5; ...". */
PyObject *tdpy_describe_refusal(const td_fault *fault);

/* options.c, edits.c, drafts.c, seeds.c, overlap.c: the other arguments */

bool tdpy_read_options(request *r);
bool tdpy_read_stream(request *r);

bool tdpy_read_edits(request *r);
bool tdpy_read_ids(request *r);
/* After torch's noise is taken, which may set the limit. */
bool tdpy_check_ids(request *r);
operand *tdpy_add_token_ids(request *r, const char *name, PyObject *object);

bool tdpy_read_drafts(request *r);

bool tdpy_seeds_init(void);
bool tdpy_read_seed(request *r);
bool tdpy_watch_seed_reuse(request *r);

/* Whether the call may use noise, as far as the host can tell. */
bool tdpy_is_random(request *r);

bool tdpy_check_writes(request *r);

/* torch_seed.c */

bool tdpy_check_torch_seed(request *r);

/* Moves the stream on, if the call has one. Should the call then fail, it returns what it took. */
bool tdpy_take_torch_noise(request *r);
void tdpy_return_torch_noise(request *r);

/* results.c */

bool tdpy_read_out(request *r);
bool tdpy_make_results(request *r);
PyObject *tdpy_deliver(request *r);

/* parts.c: a call has TD_ROW_AXES row axes, so rows that need more take several calls */

/* Sets the call's row axes and strides, and returns the number of rows in a part. */
int64_t tdpy_plan_parts(request *r);

/* Points the call at the part that starts at `row`. Needs no GIL. */
void tdpy_select_part(request *r, int64_t row);

/* The workspace that serves every part. `measure` is td_host_workspace or td_cuda_workspace. */
bool tdpy_measure_parts(request *r, int64_t part_rows,
                        td_status (*measure)(const td_call *call, size_t *bytes), size_t *bytes);

/* bad_rows.c */

bool tdpy_refuse_row(const request *r, int64_t row, const td_fault *fault);

/* Raises for the first bad row among `count`, whose faults start with that of row `first`. */
bool tdpy_check_faults(const request *r, const td_fault *faults, int64_t first, int64_t count);

bool tdpy_warn_of_bad_rows(void);

/* flags.c: where device calls report that they met a bad row */

typedef struct bad_row_flags {
    int32_t unchecked; /* for a later call to warn of */
    int32_t checked;   /* for the main thread, which is waiting to know */
} bad_row_flags;

bool tdpy_flags_init(void);

/* Those of the current context. *on_device is NULL if kernels cannot reach them. */
bool tdpy_find_flags(bad_row_flags **on_host, bad_row_flags **on_device);

/* Each tells whether a flag was set, and clears it. Neither fails or calls CUDA. */
bool tdpy_take_flag(int32_t *flag);
bool tdpy_take_unchecked_flags(void);

/* scratch.c */

/* Starts as zeros. At most one of the last three holds the memory. */
typedef struct device_scratch {
    char *data;
    dl_versioned *managed;
    PyObject *holder;
    td_allocation own;
} device_scratch;

/* In the order of the call's stream. What was asked for is returned, even if it was not given. */
bool tdpy_take_device_scratch(const request *r, size_t bytes, device_scratch *s);
bool tdpy_return_device_scratch(const request *r, device_scratch *s, bool ok);

/* run_host.c, run_device.c, staging.c: each needs at least one row, but tdpy_run_on_device */

bool tdpy_run_on_host(request *r, bool raise_for_bad_rows);

/* Makes the results too, since that needs the device to be current. */
bool tdpy_run_on_device(request *r);

/* Moves host operands to the device, into scratch that the caller returns. */
bool tdpy_upload_operands(request *r, device_scratch *memory);

/* Runs a device call on the host, through copies. */
bool tdpy_run_through_host(request *r);

/* Waits for `stream` until a signal's handler raises. Needs tdpy_can_watch_signals(). */
bool tdpy_await_stream(void *stream);

/* Copies in the order of `stream`, and waits for it without the GIL. */
bool tdpy_copy_and_wait(void *to, const void *from, size_t bytes, void *stream);

#endif
