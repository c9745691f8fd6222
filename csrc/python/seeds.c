/* Where a call's noise comes from: its seed, and its lanes. */
#include "python/request.h"

#include <pthread.h>
#include <sys/random.h>

#include "python/lists.h"

#define REUSE_LIMIT 32

/* One system call serves many seeds. A forked child must not draw the same ones. */
static int64_t entropy[32];
static int entropy_left;

static void forget_entropy(void) {
    entropy_left = 0;
}

bool tdpy_seeds_init(void) {
    return !pthread_atfork(NULL, NULL, forget_entropy) || PyErr_NoMemory();
}

static bool take_fresh_seed(int64_t *seed) {
    if (!entropy_left) {
        if (getentropy(entropy, sizeof entropy))
            return PyErr_SetFromErrno(PyExc_OSError);
        entropy_left = COUNT_OF(entropy);
    }
    *seed = entropy[--entropy_left];
    return true;
}

/* A row's lane is its index over the leading axes along which the seed is broadcast. */
static int64_t lanes_along(const request *r, const operand *seeds, int axis) {
    return !seeds || seeds->shape[axis] == 1 ? r->input->shape[axis] : 1;
}

static void number_lanes(request *r) {
    const operand *seeds = tdpy_operand_in(r, &r->call.seed.rows);
    if ((seeds ? tdpy_size(r->outer, seeds->shape) : 1) >= r->rows / r->positions)
        return;
    operand *lanes = tdpy_new_operand(r, "lane");
    lanes->type = TD_INDEX;
    lanes->ndim = r->outer;
    int64_t stride = 1;
    for (int axis = r->outer; axis-- > 0; stride *= lanes->shape[axis]) {
        lanes->shape[axis] = lanes_along(r, seeds, axis);
        lanes->strides[axis] = stride;
    }
    tdpy_bind_outer(r, lanes, &r->call.lane.rows);
}

/* Gives the rows whose lane is None the one that they would have had. */
static bool number_missing_lanes(request *r) {
    operand *lanes = tdpy_operand_in(r, &r->call.lane.rows);
    if (!lanes || !r->rows || !tdpy_may_hold_none(r->given[KEY_lane]))
        return true;
    const operand *seeds = tdpy_operand_in(r, &r->call.seed.rows);
    int64_t shape[MAX_AXES];
    for (int axis = 0; axis < r->outer; axis++)
        shape[axis] = lanes_along(r, seeds, axis);
    PyObject *filled = tdpy_call_helper(HELPER_CONVERT, "lanes", "(ON)", r->given[KEY_lane],
                                        tdpy_tuple(r->outer, shape));
    if (!filled)
        return false;
    tdpy_operand_release(lanes);
    tdpy_operand_start(lanes, "lane");
    bool ok = tdpy_operand_read(lanes, filled, r->stream) &&
              tdpy_bind_per_row(r, lanes, &r->call.lane.rows);
    Py_DECREF(filled);
    return ok;
}

static bool is_torch_seed(PyObject *object, bool *is) {
    PyObject *answer = tdpy_call_helper(HELPER_TORCH_SEED, "is_torch_seed", "(O)", object);
    *is = answer == Py_True;
    Py_XDECREF(answer);
    return answer != NULL;
}

/* An integer or an array, from any seed but torch's noise, for which it is NULL with no error. */
static PyObject *convert_seed(request *r, PyObject *object) {
    if (PyLong_Check(object) || PyArray_IsScalar(object, Integer) || tdpy_is_tensor(object) ||
        tdpy_is_cupy(object) || (PyArray_Check(object) && !tdpy_may_hold_none(object)))
        return Py_NewRef(object);
    PyObject *array = tdpy_array_of_settings(object, TD_BITS, 0);
    if (array || PyErr_Occurred() || !is_torch_seed(object, &r->torch_seed) || r->torch_seed)
        return array;
    return tdpy_call_helper(HELPER_CONVERT, "seed", "(OO)", object, r->input ? Py_True : Py_False);
}

static bool read_given_seed(request *r, PyObject *object) {
    PyObject *seed = convert_seed(r, object);
    if (r->torch_seed)
        return tdpy_check_torch_seed(r);
    bool ok = seed && tdpy_read_setting(r, TD_SETTING_seed, seed);
    r->seed_repeats = seed == object || tdpy_may_hold_none(object);
    Py_XDECREF(seed);
    return ok;
}

static bool has_noise(request *r) {
    return r->function->groups & DRAW || tdpy_setting_is_on(r, TD_SETTING_xtc_probability);
}

bool tdpy_read_seed(request *r) {
    PyObject *object = r->given[KEY_seed];
    if (object && !read_given_seed(r, object))
        return false;
    if (!r->input || !has_noise(r))
        return true;
    if (!r->given[KEY_lane])
        number_lanes(r);
    else if (!number_missing_lanes(r))
        return false;
    return object || take_fresh_seed(&r->call.seed.value);
}

#define IS_SCALAR(setting) ((setting).rows.type == TD_NONE)

bool tdpy_is_random(request *r) {
    const td_call *call = &r->call;
    if (!has_noise(r) || (IS_SCALAR(call->temperature) && call->temperature.value <= 0))
        return false;
    bool one_by_k =
        IS_SCALAR(call->top_k) && call->top_k.value == 1 && call->ties == TD_TIES_LOWEST_ID;
    bool one_by_p = IS_SCALAR(call->top_p) && call->top_p.value <= 0 && call->ties != TD_TIES_KEEP;
    return !((one_by_k || one_by_p) && IS_SCALAR(call->min_keep) && call->min_keep.value == 1);
}

/* Stirs a setting into *digest. False if its values are on a device. */
static bool digest_setting(request *r, const td_integer *setting, uint64_t *digest) {
    const uint64_t odd = 0x9e3779b97f4a7c15;
    const operand *op = IS_SCALAR(*setting) ? NULL : tdpy_operand_in(r, &setting->rows);
    *digest = (*digest ^ *digest >> 32) * odd + (uint64_t)setting->value;
    if (!op || op->type == TD_INDEX)
        return true;
    for (int64_t i = op->device == HOST ? tdpy_size(op->ndim, op->shape) : 0; i-- > 0;) {
        const char *item = op->data + tdpy_offset(op->ndim, op->shape, op->strides, i);
        uint64_t bits = 0;
        memcpy(&bits, item, (size_t)td_type_size(op->type));
        *digest = (*digest ^ *digest >> 32) * odd + bits;
    }
    return op->device == HOST;
}

static bool every_row_is_greedy(request *r) {
    const operand *op = tdpy_operand_in(r, &r->call.temperature.rows);
    if (!op || op->device != HOST)
        return false;
    for (int64_t row = 0; row < r->rows; row++)
        if (td_load_float(tdpy_row_of(r, op, row), op->type) > 0)
            return false;
    return true;
}

bool tdpy_watch_seed_reuse(request *r) {
    static uint64_t last_noise;
    static int64_t streak;
    if (!(r->function->groups & DRAW) || !tdpy_is_random(r))
        return true;
    uint64_t noise = 0;
    if (!r->seed_repeats || r->given[KEY_step] || !digest_setting(r, &r->call.seed, &noise)) {
        streak = 0;
        return true;
    }
    if (every_row_is_greedy(r))
        return true;
    digest_setting(r, &r->call.lane, &noise);
    streak = noise == last_noise ? streak + 1 : 1;
    last_noise = noise;
    return streak != REUSE_LIMIT ||
           tdpy_warn(
               "SeedReuseWarning",
               Py_STRINGIFY(
                   REUSE_LIMIT) " calls in a row had the same seed and no step, so "
                                "they drew with the same noise, which skews a text. Pass a step "
                                "that goes up, "
                                "or use tokendraw.Sampler; step=0 says that the repeat is meant.");
}
