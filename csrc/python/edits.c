/* The arguments that give each row a list or a value for each column. */
#include "python/request.h"

#include "python/lists.h"

operand *tdpy_add_token_ids(request *r, const char *name, PyObject *object) {
    PyObject *array = tdpy_is_direct(object) ? Py_NewRef(object) : tdpy_array_of_ids(object);
    if (!array && !PyErr_Occurred())
        array = tdpy_call_helper(HELPER_CONVERT, "token_lists", "(sO)", name, object);
    operand *op = array ? tdpy_add_operand(r, name, array, false) : NULL;
    Py_XDECREF(array);
    if (!op || td_is_integer(op->type))
        return op;
    if (tdpy_size(op->ndim, op->shape) == 0) { /* an empty array is float unless told otherwise */
        op->type = TD_INT64;
        return op;
    }
    tdpy_refuse_type(op, "integer token ids");
    return NULL;
}

static operand *add_bias_values(request *r, const char *name, PyObject *object) {
    operand *op = tdpy_add_operand(r, name, object, false);
    if (!op || op->type != TD_BOOL)
        return op;
    tdpy_refuse_type(op, "numbers (bools go in mask)");
    return NULL;
}

static bool check_length(const operand *op, int64_t longest) {
    return !op->ndim || op->shape[op->ndim - 1] <= longest ||
           tdpy_fail(PyExc_ValueError, "%s has length %lld; pass at most 2**%d ids for a row",
                     op->name, (long long)op->shape[op->ndim - 1], __builtin_ctzll(longest));
}

static bool check_history(request *r) {
    const char *on = r->input && !r->given[KEY_history] ? tdpy_first_on(r, TD_HISTORY_EDITS) : NULL;
    return !on ||
           tdpy_fail(PyExc_ValueError,
                     "%s is on, but history is None; pass the tokens so far, or [] for none", on);
}

static bool read_token_list(request *r, keyword key, td_array *slot) {
    operand *op = tdpy_add_token_ids(r, tdpy_keyword_name(key), r->given[key]);
    return op && check_length(op, TD_MAX_ITEMS) && tdpy_bind_lists(r, op, slot);
}

/* Every edit and filter that takes integers takes them as lists of token ids. */
static bool read_token_lists(request *r) {
    td_call *call = &r->call;
    td_extras *extras = &r->extras;
#define X(name, owner, types, lengths, group, ...)                                     \
    if ((types) == TD_INTEGERS && (group) & (EDIT | FILTER) && r->given[KEY_##name] && \
        !read_token_list(r, KEY_##name, &owner->name))                                 \
        return false;
    TD_ARRAYS(X)
#undef X
    return true;
}

static bool read_sparse_bias(request *r, PyObject *pair) {
    if (PyTuple_Size(pair) != 2)
        return tdpy_fail(PyExc_ValueError, "bias is a tuple of %zd; pass (ids, values)",
                         PyTuple_Size(pair));
    operand *ids = tdpy_add_token_ids(r, "bias ids", PyTuple_GetItem(pair, 0));
    operand *values = ids ? add_bias_values(r, "bias values", PyTuple_GetItem(pair, 1)) : NULL;
    if (!values || !check_length(ids, TD_MAX_TOKENS / 2) ||
        !tdpy_bind_lists(r, ids, &r->call.bias_ids) ||
        !tdpy_bind_lists(r, values, &r->call.bias_values))
        return false;
    return r->call.bias_ids.length == r->call.bias_values.length ||
           tdpy_fail(PyExc_ValueError, "bias has %lld ids and %lld values; pass as many of each",
                     (long long)r->call.bias_ids.length, (long long)r->call.bias_values.length);
}

static bool read_dense_bias(request *r, PyObject *object) {
    operand *op = add_bias_values(r, "bias", object);
    return op && tdpy_bind_broadcast(r, op, &r->call.bias);
}

static bool read_bias(request *r) {
    PyObject *object = r->given[KEY_bias];
    if (!object)
        return true;
    PyObject *bias = PyTuple_Check(object) || tdpy_is_direct(object) ? Py_NewRef(object)
                                                                     : tdpy_arrays_of_bias(object);
    if (!bias && !PyErr_Occurred())
        bias = tdpy_call_helper(HELPER_CONVERT, "bias", "(O)", object);
    bool ok = bias && (PyTuple_Check(bias) ? read_sparse_bias(r, bias) : read_dense_bias(r, bias));
    Py_XDECREF(bias);
    return ok;
}

static bool read_mask(request *r) {
    if (!r->given[KEY_mask])
        return true;
    PyObject *object = r->given[KEY_mask];
    PyObject *mask = PyList_Check(object) || PyTuple_Check(object)
                         ? tdpy_call_helper(HELPER_CONVERT, "mask", "(O)", object)
                         : Py_NewRef(object);
    operand *op = mask ? tdpy_add_operand(r, "mask", mask, false) : NULL;
    Py_XDECREF(mask);
    if (op && op->type != TD_BOOL)
        return tdpy_refuse_type(op, "bools, True where allowed (numbers go in bias or bitmask)");
    return op && tdpy_bind_broadcast(r, op, &r->call.mask);
}

static bool read_bitmask(request *r) {
    if (!r->given[KEY_bitmask])
        return true;
    PyObject *object = r->given[KEY_bitmask];
    const int64_t end = !r->input ? 0 : r->given[KEY_ids] ? -1 : r->call.vocab_offset + r->columns;
    PyObject *words = PyList_Check(object) || PyTuple_Check(object)
                          ? tdpy_call_helper(HELPER_CONVERT, "bitmask", "(OL)", object, end)
                          : Py_NewRef(object);
    operand *op = words ? tdpy_add_operand(r, "bitmask", words, false) : NULL;
    Py_XDECREF(words);
    if (op && op->type != TD_INT32 && op->type != TD_UINT32)
        return tdpy_refuse_type(op, "int32 or uint32 words (bools go in mask)");
    return op && tdpy_bind_lists(r, op, &r->call.bitmask);
}

bool tdpy_read_edits(request *r) {
    return check_history(r) && read_token_lists(r) && read_bias(r) && read_mask(r) &&
           read_bitmask(r);
}

static int64_t columns_in_use(const request *r, const operand *counts, int64_t row) {
    td_value count = {.integer = r->call.count.value};
    if (counts)
        td_read_setting(TD_COLUMNS, tdpy_row_of(r, counts, row), counts->type, r->columns, &count);
    return TD_MIN(count.integer, r->columns);
}

/* A wrong id on the host is an error whatever `check` says, where a kernel only sees a bad row. */
bool tdpy_check_ids(request *r) {
    const operand *ids = tdpy_operand_in(r, &r->call.ids);
    const operand *counts = tdpy_operand_in(r, &r->call.count.rows);
    bool kernel_raises = r->device == HOST && r->check != CHECK_NEVER;
    if (!ids || kernel_raises || ids->device != HOST || (counts && counts->device != HOST))
        return true;
    for (int64_t row = 0; row < r->rows; row++) {
        if (PyErr_CheckSignals() < 0)
            return false;
        const char *first = tdpy_row_of(r, ids, row);
        int64_t count = columns_in_use(r, counts, row);
        for (int64_t column = 0; column < count; column++) {
            int64_t id = td_load_integer(first + column * ids->strides[r->lead], ids->type);
            if (id < 0 || id >= tdpy_id_limit(r))
                return tdpy_refuse_row(r, row,
                                       &(td_fault){TD_CAUSE_ID, (int32_t)column, (double)id});
        }
    }
    return true;
}

bool tdpy_read_ids(request *r) {
    if (!r->given[KEY_ids])
        return true;
    if (r->call.vocab_offset)
        return tdpy_fail(PyExc_ValueError, "vocab_offset is %lld beside ids; add it to ids instead",
                         (long long)r->call.vocab_offset);
    operand *op = tdpy_add_token_ids(r, "ids", r->given[KEY_ids]);
    return op && tdpy_bind_exact(r, op, &r->call.ids, r->columns);
}
