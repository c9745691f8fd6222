/* The texts of a `Completions`, as its calls bring them: see td_completions. */
#ifndef TD_PYTHON_TEXTS_H
#define TD_PYTHON_TEXTS_H

#include "python/request.h"

/* The places in the tuple that tokendraw.Completions keeps. */
enum {
    TEXTS_pad_token,
    TEXTS_max_tokens,
    TEXTS_stop_sequences,
    TEXTS_tokens,
    TEXTS_lengths,
    TEXTS_reasons,
    TEXTS_logprobs, /* this and the rest may all be None */
    TEXTS_entropies,
    TEXTS_supports,
    TEXTS_last_logprob, /* room for the results of one draw */
    TEXTS_last_entropy,
    TEXTS_last_support,
    TEXTS_COUNT
};

/* Once the input is read, and before any array that could be broadcast to it. */
bool tdpy_check_batch(request *r, PyObject *texts);

/* After the other arguments. `drafts` are those to propose after, or the rows to stop. */
bool tdpy_read_texts(request *r, td_action action, PyObject *texts, PyObject *drafts);

#endif
