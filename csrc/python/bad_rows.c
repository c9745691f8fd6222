/* Telling the caller of a bad row: at once with an error, or later with a warning. */
#include "python/request.h"

static const char *way_out_of_value(const request *r, double value) {
    if (r->call.logits)
        return "logits cannot be NaN or +inf (to ban a token, use -inf)";
    if (value < 0)
        return "probabilities cannot be negative (for logits, call sample_logits or filter_logits)";
    return "probabilities must be finite in float32";
}

static PyObject *describe(const request *r, const char *index, const td_fault *fault) {
    const char *name = r->input->name, *comma = r->lead ? ", " : "";
    bool edited = r->given[KEY_bias] || r->given[KEY_history];
    phrase value = tdpy_say_number(fault->value);
    if (fault->cause == TD_CAUSE_DRAFT && fault->where < 0)
        return PyUnicode_FromFormat(
            "draft_probs[%s, :] is all 0; pass what the draft was drawn from", index);
    if (fault->cause == TD_CAUSE_DRAFT)
        return PyUnicode_FromFormat(
            "draft_probs[%s, %d] is %s; probabilities must be finite and not negative", index,
            fault->where, value.text);
    switch (fault->cause) {
    case TD_CAUSE_VALUE:
        return PyUnicode_FromFormat("%s[%s%s%d] is %s%s; %s", name, index, comma, fault->where,
                                    value.text, edited ? " after the edits" : "",
                                    way_out_of_value(r, fault->value));
    case TD_CAUSE_EMPTY:
        return PyUnicode_FromFormat(
            "%s[%s%s:] has no candidate; at least one token must %s", name, index, comma,
            r->call.logits ? "be allowed, with a logit above -inf" : "have a probability above 0");
    case TD_CAUSE_ID:
        return PyUnicode_FromFormat("ids[%s%s%d] is %s; pass token ids from 0 to %s, or a "
                                    "count that leaves the padding out",
                                    index, comma, fault->where, value.text,
                                    r->extras.torch.vocab_size ? "below the seed's vocab_size"
                                                               : "2**31 - 1");
    case TD_CAUSE_LAST_STEP:
        return PyUnicode_FromFormat(
            "step is %s, at the end of its type or range, and cannot advance; start a new seed",
            value.text);
    default: return tdpy_describe_refusal(fault);
    }
}

bool tdpy_refuse_row(const request *r, int64_t row, const td_fault *fault) {
    phrase index = tdpy_say_index(r->lead, r->input->shape, row);
    PyObject *cause = describe(r, index.text, fault);
    if (cause)
        tdpy_fail(PyExc_ValueError, r->lead > 1 ? "bad row (%s): %U" : "bad row %s: %U",
                  r->lead ? index.text : "0", cause);
    Py_XDECREF(cause);
    return false;
}

bool tdpy_check_faults(const request *r, const td_fault *faults, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (faults[i].cause != TD_CAUSE_NONE)
            return tdpy_refuse_row(r, first + i, &faults[i]);
    return true;
}

bool tdpy_warn_of_bad_rows(void) {
    if (!tdpy_take_unchecked_flags())
        return true;
    return tdpy_warn(
        "BadRowWarning",
        "an earlier call on a GPU met a bad row (NaN, +inf, a negative probability, no "
        "candidate or a refused setting), which got token -1 or all NaN. Pass "
        "check=True to find it, or check=False if bad rows are expected.");
}
