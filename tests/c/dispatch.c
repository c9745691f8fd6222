/* Prints what td_dispatch chooses, with no GPU.
 * Arguments: h200 or a100, rows, columns, and any words that add to the call. */
#include <stdio.h>
#include <stdlib.h>

#include "dispatch.h"

static const td_device h200 = {132,
                               (227 << 10) - TD_STATIC_NEAR,
                               true,
                               {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};
static const td_device a100 = {108, (163 << 10) - TD_STATIC_NEAR, false, {0, 108}};

static int64_t memory[4]; /* nothing reads it */

static td_array rows_of(td_type type, int64_t length) {
    const int64_t size = td_type_size(type);
    return (td_array){memory, type, length, size, {length * size}};
}

static void add(td_call *call, const char *word) {
#define ON(name) if (!strcmp(word, name))
    ON("greedy") call->temperature.value = 0;
    ON("k") call->top_k.value = 50;
    ON("large-k") call->top_k.value = 1000;
    ON("p") call->top_p.value = 0.9;
    ON("typical") call->typical_p.value = 0.9;
    ON("top-h") call->top_h.value = 0.5;
    ON("row-p") call->top_p.rows = rows_of(TD_FLOAT32, 1);
    ON("row-temperature") call->temperature.rows = rows_of(TD_FLOAT32, 1);
    ON("row-count") call->count.rows = rows_of(TD_INT32, 1);
    ON("logprob") call->logprob = rows_of(TD_FLOAT32, 1);
    ON("bitmask") call->bitmask = rows_of(TD_INT32, (call->input.length + 31) / 32);
    ON("history") call->history = rows_of(TD_INT64, 2048);
    ON("long-history") call->history = rows_of(TD_INT64, 1 << 20);
    ON("penalty") call->repetition_penalty.value = 1.1;
    ON("draws") call->tokens = rows_of(TD_INT64, 4);
    ON("many-draws") call->tokens = rows_of(TD_INT64, 10000);
    ON("float64") call->input = rows_of(TD_FLOAT64, call->input.length);
    ON("strided") call->input.item_stride *= 2;
    ON("misaligned") call->input.data = (char *)memory + 1;
}

int main(int count, char **words) {
    static td_launch launch;
    td_call call = td_defaults();
    call.logits = 1;
    call.rows[0] = atoi(words[2]);
    call.input = rows_of(TD_BFLOAT16, atoi(words[3]));
    call.tokens = rows_of(TD_INT64, 1);
    for (int i = 4; i < count; i++)
        add(&call, words[i]);
    const td_status status = td_make_plan(&call, &launch.plan);
    if (status != TD_OK)
        return fputs(td_status_text(status), stderr), 1;
    td_dispatch(strcmp(words[1], "h200") ? &a100 : &h200, &launch);
    const char *names[] = {
        [TD_PLAIN] = "plain", [TD_SERVE] = "serve", [TD_BULK] = "bulk", [TD_GENERAL] = "general"};
    printf("%s %u %u %u %zu %zu\n", names[launch.kernel], launch.crews, launch.crew, launch.threads,
           launch.plan.layout.near_bytes, launch.workspace);
    return 0;
}
