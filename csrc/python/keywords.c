#include "python/keywords.h"

_Static_assert(KEY_COUNT <= 64, "tdpy_sort_arguments keeps a bit for each keyword");

#define X(name, group) {#name, group},
static const struct {
    const char *name;
    int group;
} keywords[] = {KEYWORDS(X)};
#undef X

static PyObject *interned[KEY_COUNT];

bool tdpy_keywords_init(void) {
    for (int key = 0; key < KEY_COUNT; key++)
        if (!(interned[key] = PyUnicode_InternFromString(keywords[key].name)))
            return false;
    return true;
}

const char *tdpy_keyword_name(keyword key) {
    return keywords[key].name;
}

/* KEY_COUNT if there is none such. Names written in source code are interned, like ours. */
static keyword find_keyword(PyObject *name) {
    for (keyword key = 0; key < KEY_COUNT; key++)
        if (name == interned[key])
            return key;
    keyword key = 0;
    while (key < KEY_COUNT && PyUnicode_Compare(name, interned[key]))
        key++;
    return key;
}

static bool refuse_keyword(const signature *function, PyObject *name, keyword key) {
    const char *hint = "";
    if (key != KEY_COUNT && function->groups & VERIFY && keywords[key].group & (SAMPLE | OUT))
        hint = "; it returns tokens and their count alone";
    else if (key != KEY_COUNT && !(function->groups & LOGITS) &&
             (keywords[key].group == LOGITS || key == KEY_logits))
        hint = function->groups & DRAW ? "; it is for logits, so call sample_logits"
                                       : "; it is for logits, so call filter_logits";
    return tdpy_fail(PyExc_TypeError, "%s() got an unexpected keyword argument %R%s",
                     function->name, name, hint);
}

bool tdpy_sort_arguments(const signature *function, PyObject *const *args, Py_ssize_t positional,
                         PyObject *names, PyObject *given[KEY_COUNT]) {
    if (positional > function->positional_count)
        return tdpy_fail(PyExc_TypeError,
                         "%s() takes at most %d positional argument(s), not %zd; name the others",
                         function->name, function->positional_count, positional);
    memset(given, 0, KEY_COUNT * sizeof *given);
    uint64_t seen = 0;
    Py_ssize_t total = positional + (names ? PyTuple_Size(names) : 0);
    for (Py_ssize_t i = 0; i < total; i++) {
        PyObject *name = i < positional ? NULL : PyTuple_GetItem(names, i - positional);
        keyword key = name ? find_keyword(name) : function->positional[i];
        if (key == KEY_COUNT ||
            (key != function->input && !(keywords[key].group & (function->groups | ANY))))
            return refuse_keyword(function, name, key);
        if (seen >> key & 1)
            return tdpy_fail(PyExc_TypeError, "%s() got multiple values for argument %R",
                             function->name, name);
        seen |= UINT64_C(1) << key;
        given[key] = args[i] == Py_None ? NULL : args[i];
    }
    return true;
}
