/* A caller for any version of the header. Its td_call ends where memory does, so a library that
 * touches a field which this caller lacks will crash. Prints the status and the tokens. */
#include <stdio.h>
#include <sys/mman.h>

#include "tokendraw.h"

enum { PAGE = 1 << 16, VOCAB = 1000, DRAWS = 8 };

int main(void) {
    static float logits[VOCAB];
    static int32_t tokens[DRAWS];
    static char workspace[1 << 20];
    for (int token = 0; token < VOCAB; token++)
        logits[token] = (float)token / 64;

    char *memory = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory + PAGE, PAGE, PROT_NONE))
        return 1;
    td_call *call = (td_call *)(memory + PAGE) - 1;
    td_fill_defaults(call, sizeof *call);
    call->logits = 1;
    call->input = (td_array){logits, TD_FLOAT32, VOCAB, sizeof *logits, {0}};
    call->tokens = (td_array){tokens, TD_INT32, DRAWS, sizeof *tokens, {0}};
    call->top_p.value = 0.9;
    call->seed.value = 7;

    td_status status = td_host_run(call, workspace, sizeof workspace);
    puts(status == TD_BAD_VERSION ? "TD_BAD_VERSION" : td_status_text(status));
    for (int draw = 0; status == TD_OK && draw < DRAWS; draw++)
        printf("%d\n", tokens[draw]);
    return 0;
}
