/* The arguments of the public functions: their one table, and how a call's are sorted into it. */
#ifndef TD_PYTHON_KEYWORDS_H
#define TD_PYTHON_KEYWORDS_H

#include "python/binding.h"

/* A function takes the groups that it names, and ANY. */
enum { ANY = 1, PROBS = 2, LOGITS = 4, DRAW = 8 };

/* X(name, group). A keyword that is also in TD_SETTINGS needs nothing but its line here. */
#define KEYWORDS(X)               \
    X(top_k, ANY)                 \
    X(top_p, ANY)                 \
    X(seed, DRAW)                 \
    X(step, DRAW)                 \
    X(temperature, LOGITS)        \
    X(min_p, ANY)                 \
    X(min_keep, ANY)              \
    X(order, ANY)                 \
    X(ties, ANY)                  \
    X(history, LOGITS)            \
    X(history_length, LOGITS)     \
    X(repetition_penalty, LOGITS) \
    X(frequency_penalty, LOGITS)  \
    X(presence_penalty, LOGITS)   \
    X(penalty_window, LOGITS)     \
    X(prompt_length, LOGITS)      \
    X(bias, LOGITS)               \
    X(mask, LOGITS)               \
    X(bitmask, LOGITS)            \
    X(ids, ANY)                   \
    X(count, ANY)                 \
    X(vocab_offset, ANY)          \
    X(lane, DRAW)                 \
    X(advance, DRAW)              \
    X(n, DRAW)                    \
    X(logprobs, DRAW)             \
    X(logprobs_of, DRAW)          \
    X(force_drawn, DRAW)          \
    X(out, ANY)                   \
    X(stream, ANY)                \
    X(check, ANY)                 \
    X(probs, PROBS)               \
    X(logits, LOGITS)

#define X(name, group) KEY_##name,
typedef enum keyword { KEYWORDS(X) KEY_COUNT } keyword;
#undef X

typedef struct signature {
    const char *name;
    int groups;
    int positional_count;
    keyword positional[4]; /* the first is the input */
} signature;

bool tdpy_keywords_init(void);

const char *tdpy_keyword_name(keyword key);

/* Fills `given` with borrowed references. An argument that is left out or None becomes NULL. */
bool tdpy_sort_arguments(const signature *function, PyObject *const *args, Py_ssize_t positional,
                         PyObject *names, PyObject *given[KEY_COUNT]);

#endif
