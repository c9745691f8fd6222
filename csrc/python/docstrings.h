/* The docstrings of the public functions. Each opens with the signature that `inspect` reads. */
#ifndef TD_PYTHON_DOCSTRINGS_H
#define TD_PYTHON_DOCSTRINGS_H

#define EDIT_KEYWORDS                                                                   \
    "temperature=1.0, history=None, history_length=None, repetition_penalty=1.0, "      \
    "frequency_penalty=0.0, presence_penalty=0.0, penalty_window=0, prompt_length=0, "  \
    "no_repeat_ngram_size=0, dry_multiplier=0.0, dry_base=1.75, dry_allowed_length=2, " \
    "dry_window=0, dry_breakers=(), bias=None, mask=None, bitmask=None, "
#define FILTER_KEYWORDS                                                               \
    "min_p=0.0, top_n_sigma=0.0, typical_p=1.0, epsilon_cutoff=0.0, eta_cutoff=0.0, " \
    "xtc_probability=0.0, xtc_threshold=0.1, "                                        \
    "min_keep=1, order='k-then-p', ties='lowest-id', ids=None, count=None, "          \
    "vocab_offset=0, "
#define DRAW_KEYWORDS                                                                  \
    "step=None, lane=None, advance=False, n=None, logprobs=None, logprobs_of='kept', " \
    "force_drawn=False, "
#define RUN_KEYWORDS "out=None, stream=None, check=None)\n--\n\n"

#define EDIT_HELP                                                                                \
    "    temperature: Divides the logits. 0 or less picks the best token.\n"                     \
    "    history: The token ids so far, (..., length) or ragged lists; negatives are padding.\n" \
    "    history_length: How much of a preallocated history is in use.\n"                        \
    "    repetition_penalty: Divides a seen token's logit if positive, else multiplies it.\n"    \
    "    frequency_penalty: Is subtracted for each time that a token was seen.\n"                \
    "    presence_penalty: Is subtracted once from each token that was seen.\n"                  \
    "    penalty_window: Penalties see only this many of the last tokens; 0 is all.\n"           \
    "    prompt_length: Frequency and presence penalties skip this many positions.\n"            \
    "    no_repeat_ngram_size: Bans tokens that would repeat an n-gram of this size.\n"          \
    "    dry_multiplier, dry_base, dry_allowed_length: DRY, which subtracts multiplier *\n"      \
    "        base ** (length - allowed) from a token that would continue a repeated run.\n"      \
    "    dry_window, dry_breakers: The last tokens that DRY sees, and ids that end a run.\n"     \
    "    bias: Added first: {id: value}, a list of those, (ids, values), or a dense array.\n"    \
    "    mask: Bools that broadcast to the input; True allows.\n"                                \
    "    bitmask: 32-bit words by token id, as xgrammar and llguidance fill them.\n"

#define FILTER_HELP                                                                              \
    "    top_k: Keeps the k best tokens; 0 is off.\n"                                            \
    "    top_p: Keeps the fewest best tokens whose share reaches p; 1 is off.\n"                 \
    "    min_p: Keeps the tokens with at least this fraction of the best one's chance.\n"        \
    "    top_n_sigma: Keeps the logits within this many deviations of the best.\n"               \
    "    typical_p: Keeps this share, taking first those whose surprise is near the entropy.\n"  \
    "    epsilon_cutoff, eta_cutoff: Drop tokens below a chance, fixed or set by the entropy.\n" \
    "    xtc_probability, xtc_threshold: So often, drops all but the last above that chance.\n"  \
    "    min_keep: No filter keeps fewer than this.\n"                                           \
    "    order: 'k-then-p', 'joint', 'min-p-first' or 'temperature-last'.\n"                     \
    "    ties: How a cut treats equal values: 'lowest-id', 'keep' or 'transformers'.\n"          \
    "    ids: The token in each column, where the input is a list of candidates.\n"              \
    "    count: How many leading columns of a row are in use.\n"                                 \
    "    vocab_offset: The token in column 0, where the input is a slice of the vocabulary.\n"

#define DRAW_HELP                                                                            \
    "    seed: None for fresh entropy, an integer, one for each row, a NumPy Generator,\n"   \
    "        or for torch's noise a TorchRNG or a torch.Generator.\n"                        \
    "    step: The position in the text. The same (seed, step, lane) is the same noise.\n"   \
    "    lane: Tells apart rows that share a seed; by default, their index.\n"               \
    "    advance: Adds 1 in place to step, an array with an entry for each row.\n"           \
    "    n: Makes this many independent draws from each row, on a new last axis.\n"          \
    "    logprobs: Returns a Draw, with logprobs and this many of the best tokens.\n"        \
    "    logprobs_of: The distribution that they describe: 'kept', 'unfiltered' or 'raw'.\n" \
    "    force_drawn: Lists the drawn token last, if it is not among the best.\n"

#define COIN_KEYWORDS "seed=None, step=None, lane=None, "
#define COIN_HELP "    seed, step, lane: Those of the draw, for XTC's coin.\n"

#define RUN_HELP                                                                                  \
    "    out: An array to write the result into.\n"                                               \
    "    stream: A CUDA stream, or its handle, in place of the current one.\n"                    \
    "    check: Whether a bad row (NaN, +inf, no candidate) raises ValueError. By default\n"      \
    "        it does on the host; on a GPU, where that would synchronise, a later call warns.\n"  \
    "\n"                                                                                          \
    "Each numeric setting but n, logprobs and vocab_offset may also be one value for each row.\n" \
    "\n"

#define PROBS_HELP \
    "Args:\n    probs: Weights of shape (..., vocab), on the host or a GPU. Any sum will do.\n"
#define LOGITS_HELP \
    "Args:\n    logits: An array of shape (..., vocab), on the host or a GPU. It is only read.\n"

#define TOKENS_HELP                                                                            \
    "Returns:\n"                                                                               \
    "    int64 tokens of shape (...), in the input's library and on its device; -1 for a bad " \
    "row.\n"                                                                                   \
    "\n"

static const char sample_doc[] =
    "sample(probs, top_k=0, top_p=1.0, seed=None, *, " FILTER_KEYWORDS DRAW_KEYWORDS RUN_KEYWORDS
    "Draw one token from each row of probabilities.\n\n" PROBS_HELP FILTER_HELP DRAW_HELP
        RUN_HELP TOKENS_HELP ">>> int(sample([0.1, 0.7, 0.2], top_p=0.5, seed=0))\n"
    "1";

static const char sample_logits_doc[] =
    "sample_logits(logits, *, top_k=0, top_p=1.0, seed=None, " EDIT_KEYWORDS FILTER_KEYWORDS
        DRAW_KEYWORDS RUN_KEYWORDS
    "Draw one token from each row of logits, after edits, temperature and filters.\n\n" LOGITS_HELP
        EDIT_HELP FILTER_HELP DRAW_HELP RUN_HELP TOKENS_HELP
    ">>> int(sample_logits([1.0, 3.0, 2.0], temperature=0, history=[1], repetition_penalty=2))\n"
    "2";

static const char filter_probs_doc[] =
    "filter_probs(probs, top_k=0, top_p=1.0, *, " FILTER_KEYWORDS COIN_KEYWORDS RUN_KEYWORDS
    "Give the distribution that sample() draws from.\n\n" PROBS_HELP FILTER_HELP COIN_HELP RUN_HELP
    "Returns:\n"
    "    float32 in the input's shape: renormalised where kept, 0 elsewhere, NaN in a bad row.\n\n"
    ">>> filter_probs([3.0, 0.5, 1.0], top_k=2).tolist()\n"
    "[0.75, 0.0, 0.25]";

static const char filter_logits_doc[] =
    "filter_logits(logits, *, top_k=0, top_p=1.0, " EDIT_KEYWORDS FILTER_KEYWORDS
        COIN_KEYWORDS RUN_KEYWORDS
    "Give the logits that sample_logits() draws from.\n\n" LOGITS_HELP EDIT_HELP FILTER_HELP
        COIN_HELP RUN_HELP "Returns:\n"
    "    float32 in the input's shape: edited / temperature where kept, -inf elsewhere, NaN in\n"
    "    a bad row. A greedy row keeps its one logit undivided.\n\n"
    ">>> filter_logits([1.0, 3.0, 2.0], top_k=2, temperature=0.5).tolist()\n"
    "[-inf, 6.0, 4.0]";

static const char verify_doc[] =
    "verify(draft_tokens, target_logits, draft_probs=None, *, seed=None, step=0, advance=False, "
    "**settings)\n--\n\n"
    "Accept or reject the drafts of speculative decoding, and draw one more token.\n\n"
    "Args:\n"
    "    draft_tokens: Shape (..., d), padded at the end with -1.\n"
    "    target_logits: Shape (..., d + 1, vocab).\n"
    "    draft_probs: Shape (..., d, vocab): what the drafts were drawn from, for the rejection\n"
    "        rule. Without it a draft must equal the plain draw, so the text is plain decoding's.\n"
    "    seed, step: As for sample_logits, for each sequence. Position j uses step + j.\n"
    "    advance: Adds the count in place to step.\n"
    "    **settings: Those of sample_logits, for each sequence, but for n, logprobs and out. A\n"
    "        mask, bitmask or dense bias with target_logits' axes is for each position.\n\n"
    "Returns:\n"
    "    Verified(tokens, count): the accepted drafts, one more token, then -1; and how many.\n\n"
    ">>> verify([1, 1], [[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]], temperature=0).tokens.tolist()\n"
    "[1, 0, -1]";

#endif
