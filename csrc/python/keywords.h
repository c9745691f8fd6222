/* The arguments of the public functions, and how a call's are sorted by them. */
#ifndef TD_PYTHON_KEYWORDS_H
#define TD_PYTHON_KEYWORDS_H

#include "python/binding.h"

#include "core/plan/arrays.h"
#include "core/plan/settings.h"

/* A function takes its input, the groups that it names, and those of ANY. */
enum {
    INPUT = 0,
    RESULT = 0,
    EDIT = 1,
    FILTER = 2,
    COLUMNS = 4,
    NOISE = 8,
    DRAW = 16,
    SAMPLE = 32,
    OUT = 64,
    RUN = 128,
    SCORING = 256,
    VERIFY = 512,
    SCORE = 1024, /* private to the functions behind tokendraw.torch.score */
    ANY = FILTER | COLUMNS | NOISE | RUN
};

/* The keywords that are in neither TD_SETTINGS nor TD_ARRAYS: X(name, group, default) */
#define OPTIONS(X)                   \
    X(order, FILTER, "'k-then-p'")   \
    X(ties, FILTER, "'lowest-id'")   \
    X(vocab_offset, COLUMNS, "0")    \
    X(advance, DRAW, "False")        \
    X(n, SAMPLE, "None")             \
    X(replace, SAMPLE, "True")       \
    X(logprobs, SAMPLE, "None")      \
    X(logprobs_of, SAMPLE, "'kept'") \
    X(force_drawn, SAMPLE, "False")  \
    X(keep_given, SCORING, "False")  \
    X(ranks, SCORING, "False")       \
    X(memo, SCORE, "None")           \
    X(out, OUT, "None")              \
    X(stream, RUN, "None")           \
    X(check, RUN, "None")            \
    X(draft_tokens, VERIFY, "None")  \
    X(target_logits, VERIFY, "None") \
    X(probs, INPUT, "None")          \
    X(logits, INPUT, "None")

/* A setting's key is its number in TD_SETTINGS, and the arrays follow. */
#define X(name, ...) KEY_##name,
typedef enum keyword { TD_SETTINGS(X) TD_ARRAYS(X) OPTIONS(X) KEY_COUNT } keyword;
#undef X

#define KEY_OF_ARRAY(array) ((keyword)(TD_SETTING_COUNT + (array)))

typedef struct signature {
    const char *name;
    int groups;
    keyword input;
    int positional_count;
    keyword positional[4];
} signature;

bool tdpy_keywords_init(void);

const char *tdpy_keyword_name(keyword key);
int tdpy_keyword_group(keyword key);

bool tdpy_takes(const signature *function, keyword key);

/* As Python source. */
tdc_phrase tdpy_say_default(keyword key);

/* Fills `given` with borrowed references. An argument that is left out or None becomes NULL. */
bool tdpy_sort_arguments(const signature *function, PyObject *const *args, Py_ssize_t positional,
                         PyObject *names, PyObject *given[KEY_COUNT]);

/* The same from a dict, or None, over what `given` has. */
bool tdpy_sort_dict(const signature *function, PyObject *dict, PyObject *given[KEY_COUNT]);

/* For tokendraw._keywords, which names the fields. */
PyObject *tdpy_list_keywords(PyObject *module, PyObject *unused);

#endif
