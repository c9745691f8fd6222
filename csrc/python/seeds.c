/* Where a call's noise comes from: its seed, and its lanes. */
#include "python/request.h"

#include <pthread.h>
#include <sys/random.h>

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
static void number_lanes(request *r) {
    const operand *seeds = tdpy_operand_in(r, &r->call.seed.rows);
    if ((seeds ? tdpy_size(r->outer, seeds->shape) : 1) >= r->rows / r->positions)
        return;
    operand *lanes = tdpy_new_operand(r, "lane");
    lanes->type = TD_INDEX;
    lanes->ndim = r->outer;
    int64_t stride = 1;
    for (int axis = r->outer; axis-- > 0; stride *= lanes->shape[axis]) {
        lanes->shape[axis] = !seeds || seeds->shape[axis] == 1 ? r->input->shape[axis] : 1;
        lanes->strides[axis] = stride;
    }
    tdpy_bind_outer(r, lanes, &r->call.lane.rows);
}

static bool is_torch_seed(PyObject *object, bool *is) {
    PyObject *answer = tdpy_call_helper(HELPER_TORCH_SEED, "is_torch_seed", "(O)", object);
    *is = answer == Py_True;
    Py_XDECREF(answer);
    return answer != NULL;
}

static bool read_given_seed(request *r, PyObject *object) {
    const bool plain =
        PyLong_Check(object) || PyArray_IsScalar(object, Integer) || tdpy_is_direct(object);
    if (!plain && !is_torch_seed(object, &r->torch_seed))
        return false;
    if (r->torch_seed)
        return tdpy_check_torch_seed(r);
    PyObject *seed = plain ? Py_NewRef(object)
                           : tdpy_call_helper(HELPER_CONVERT, "seed", "(OO)", object,
                                              r->input ? Py_True : Py_False);
    bool ok = seed && tdpy_read_setting(r, TD_SETTING_seed, seed);
    r->seed_repeats = seed == object && r->call.seed.rows.type == TD_NONE;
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

bool tdpy_watch_seed_reuse(request *r) {
    static int64_t seed, lane, streak;
    const td_call *call = &r->call;
    if (!(r->function->groups & DRAW) || !tdpy_is_random(r))
        return true;
    bool suspect = r->seed_repeats && !r->given[KEY_step];
    bool same_noise = call->seed.value == seed && call->lane.value == lane;
    streak = !suspect ? 0 : same_noise ? streak + 1 : 1;
    seed = call->seed.value;
    lane = call->lane.value;
    return streak != REUSE_LIMIT ||
           tdpy_warn(
               "SeedReuseWarning",
               Py_STRINGIFY(
                   REUSE_LIMIT) " calls in a row had the same seed and no step, so "
                                "they drew with the same noise, which skews a text. Pass a step "
                                "that goes up, "
                                "or use tokendraw.Sampler; step=0 says that the repeat is meant.");
}
