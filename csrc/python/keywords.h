/* The arguments of the public functions: their one table, and how a call's are sorted into it. */
#ifndef TD_PYTHON_KEYWORDS_H
#define TD_PYTHON_KEYWORDS_H

#include "python/binding.h"

/* A function takes its input, the groups that it names, and ANY. */
enum { INPUT = 0, ANY = 1, LOGITS = 2, DRAW = 4, SAMPLE = 8, OUT = 16, VERIFY = 32 };

/* X(name, group). A keyword that is also in TD_SETTINGS needs nothing but its line here. */
#define KEYWORDS(X)                 \
    X(top_k, ANY)                   \
    X(top_p, ANY)                   \
    X(seed, ANY)                    \
    X(step, ANY)                    \
    X(temperature, LOGITS)          \
    X(min_p, ANY)                   \
    X(min_keep, ANY)                \
    X(order, ANY)                   \
    X(ties, ANY)                    \
    X(history, LOGITS)              \
    X(history_length, LOGITS)       \
    X(repetition_penalty, LOGITS)   \
    X(frequency_penalty, LOGITS)    \
    X(presence_penalty, LOGITS)     \
    X(penalty_window, LOGITS)       \
    X(prompt_length, LOGITS)        \
    X(bias, LOGITS)                 \
    X(mask, LOGITS)                 \
    X(bitmask, LOGITS)              \
    X(ids, ANY)                     \
    X(count, ANY)                   \
    X(vocab_offset, ANY)            \
    X(lane, ANY)                    \
    X(advance, DRAW)                \
    X(n, SAMPLE)                    \
    X(logprobs, SAMPLE)             \
    X(logprobs_of, SAMPLE)          \
    X(force_drawn, SAMPLE)          \
    X(out, OUT)                     \
    X(stream, ANY)                  \
    X(check, ANY)                   \
    X(top_n_sigma, ANY)             \
    X(typical_p, ANY)               \
    X(epsilon_cutoff, ANY)          \
    X(eta_cutoff, ANY)              \
    X(xtc_probability, ANY)         \
    X(xtc_threshold, ANY)           \
    X(no_repeat_ngram_size, LOGITS) \
    X(dry_multiplier, LOGITS)       \
    X(dry_base, LOGITS)             \
    X(dry_allowed_length, LOGITS)   \
    X(dry_window, LOGITS)           \
    X(dry_breakers, LOGITS)         \
    X(draft_tokens, VERIFY)         \
    X(target_logits, VERIFY)        \
    X(draft_probs, VERIFY)          \
    X(probs, INPUT)                 \
    X(logits, INPUT)

#define X(name, group) KEY_##name,
typedef enum keyword { KEYWORDS(X) KEY_COUNT } keyword;
#undef X

typedef struct signature {
    const char *name;
    int groups;
    keyword input;
    int positional_count;
    keyword positional[4];
} signature;

bool tdpy_keywords_init(void);

const char *tdpy_keyword_name(keyword key);

/* Fills `given` with borrowed references. An argument that is left out or None becomes NULL. */
bool tdpy_sort_arguments(const signature *function, PyObject *const *args, Py_ssize_t positional,
                         PyObject *names, PyObject *given[KEY_COUNT]);

#endif
