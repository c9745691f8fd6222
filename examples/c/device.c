/* Draws from logits in GPU memory. docs/c-library.md says how to build it. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

#include "tokendraw.h"

enum { ROWS = 2, VOCAB = 50000 };

static float logits[ROWS][VOCAB];
static int32_t tokens[ROWS];

static void check_cuda(cudaError_t error) {
    if (error != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

static void check(td_status status) {
    if (status != TD_OK) {
        fprintf(stderr, "tokendraw: %s\n", td_status_text(status));
        exit(1);
    }
}

/* Only for printing: an engine can leave the tokens on the device, and need not wait. */
static void fetch(const void *device_tokens, cudaStream_t stream) {
    check_cuda(
        cudaMemcpyAsync(tokens, device_tokens, sizeof tokens, cudaMemcpyDeviceToHost, stream));
    check_cuda(cudaStreamSynchronize(stream));
}

int main(void) {
    for (int row = 0; row < ROWS; row++) { /* in place of a model */
        for (int token = 0; token < VOCAB; token++)
            logits[row][token] = (float)((token + 777 * row) * 7919 % 50021) / 64;
    }

    cudaStream_t stream = NULL;
    void *device_logits = NULL, *device_tokens = NULL, *workspace = NULL;
    check_cuda(cudaStreamCreate(&stream));
    check_cuda(cudaMalloc(&device_logits, sizeof logits));
    check_cuda(cudaMalloc(&device_tokens, sizeof tokens));
    check_cuda(
        cudaMemcpyAsync(device_logits, logits, sizeof logits, cudaMemcpyHostToDevice, stream));

    td_call call = td_defaults();
    call.rows[0] = ROWS;
    call.logits = 1;
    /* Data, type, items in a row, bytes from item to item, bytes from row to row. */
    call.input = (td_array){device_logits, TD_FLOAT32, VOCAB, sizeof(float), {sizeof logits[0]}};
    call.tokens = (td_array){device_tokens, TD_INT32, 1, sizeof(int32_t), {sizeof tokens[0]}};
    call.top_k.value = 50;
    call.top_p.value = 0.9;
    call.seed.value = 42;

    size_t bytes = 0;
    check(td_cuda_workspace(&call, &bytes));
    if (bytes > 0)
        check_cuda(cudaMalloc(&workspace, bytes));

    call.temperature.value = 0;
    check(td_cuda_run(&call, workspace, bytes, stream));
    fetch(device_tokens, stream);
    printf("greedy: %d %d\n", tokens[0], tokens[1]);

    call.temperature.value = 0.8;
    for (int step = 0; step < 4; step++) {
        call.step.value = step; /* a new step gives new noise */
        check(td_cuda_run(&call, workspace, bytes, stream));
        fetch(device_tokens, stream);
        printf("step %d: %d %d\n", step, tokens[0], tokens[1]);
    }

    check_cuda(cudaFree(workspace));
    check_cuda(cudaFree(device_tokens));
    check_cuda(cudaFree(device_logits));
    check_cuda(cudaStreamDestroy(stream));
    return 0;
}
