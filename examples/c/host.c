/* Draws from logits in host memory. docs/c-library.md says how to build it. */
#include <stdio.h>
#include <stdlib.h>

#include "tokendraw.h"

enum { ROWS = 2, VOCAB = 50000 };

static float logits[ROWS][VOCAB];
static int32_t tokens[ROWS];

static void check(td_status status) {
    if (status != TD_OK) {
        fprintf(stderr, "tokendraw: %s\n", td_status_text(status));
        exit(1);
    }
}

int main(void) {
    for (int row = 0; row < ROWS; row++) { /* in place of a model */
        for (int token = 0; token < VOCAB; token++)
            logits[row][token] = (float)((token + 777 * row) * 7919 % 50021) / 64;
    }

    td_call call = td_defaults();
    call.rows[0] = ROWS;
    call.logits = 1;
    /* Data, type, items in a row, bytes from item to item, bytes from row to row. */
    call.input = (td_array){logits, TD_FLOAT32, VOCAB, sizeof(float), {sizeof logits[0]}};
    call.tokens = (td_array){tokens, TD_INT32, 1, sizeof(int32_t), {sizeof tokens[0]}};
    call.top_k.value = 50;
    call.top_p.value = 0.9;
    call.seed.value = 42;

    size_t bytes = 0;
    check(td_host_workspace(&call, &bytes));
    void *workspace = malloc(bytes);

    call.temperature.value = 0;
    check(td_host_run(&call, workspace, bytes));
    printf("greedy: %d %d\n", tokens[0], tokens[1]);

    call.temperature.value = 0.8;
    for (int step = 0; step < 4; step++) {
        call.step.value = step; /* a new step gives new noise */
        check(td_host_run(&call, workspace, bytes));
        printf("step %d: %d %d\n", step, tokens[0], tokens[1]);
    }

    free(workspace);
    return 0;
}
