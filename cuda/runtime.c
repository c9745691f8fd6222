#include "runtime.h"

#include <cuda_runtime_api.h>
#include <string.h>

#define MAX_DEVICES 64

/* Freed memory that a pool keeps. At the default of 0, each synchronisation would return all of it
 * to the driver, and the next call would pay to map it again. */
#define POOL_KEEPS_BYTES (UINT64_C(256) << 20)

static td_runtime_error text_of(cudaError_t error) {
    if (error == cudaSuccess)
        return NULL;
    (void)cudaGetLastError(); /* or the next launch would report it as its own */
    return cudaGetErrorString(error);
}

/* While any stream is captured in global mode, CUDA refuses allocations in every thread, and the
 * refusal spoils the capture. Ours are safe: none changes what a captured call has recorded. */
static enum cudaStreamCaptureMode swap_capture_mode(enum cudaStreamCaptureMode mode) {
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

td_runtime_error td_runtime_last_error(void) {
    return cudaGetErrorString(cudaGetLastError());
}

td_runtime_error td_runtime_device_count(int *count) {
    return text_of(cudaGetDeviceCount(count));
}

td_runtime_error td_runtime_describe(int device, td_device_facts *facts) {
    struct cudaDeviceProp properties;
    cudaError_t error = cudaGetDeviceProperties(&properties, device);
    if (error == cudaSuccess) {
        memcpy(facts->name, properties.name, sizeof facts->name);
        facts->major = properties.major;
        facts->minor = properties.minor;
        facts->sm_count = properties.multiProcessorCount;
        facts->threads_per_sm = properties.maxThreadsPerMultiProcessor;
        facts->memory = properties.totalGlobalMem;
    }
    return text_of(error);
}

td_runtime_error td_runtime_locate(const void *pointer, int *device) {
    if (!pointer)
        return text_of(cudaGetDevice(device));
    struct cudaPointerAttributes attributes;
    cudaError_t error = cudaPointerGetAttributes(&attributes, pointer);
    if (error == cudaSuccess)
        *device = attributes.type == cudaMemoryTypeUnregistered ? -1 : attributes.device;
    return text_of(error);
}

td_runtime_error td_runtime_switch(int device, int *previous) {
    cudaError_t error = cudaGetDevice(previous);
    if (error == cudaSuccess && *previous != device)
        error = cudaSetDevice(device);
    return text_of(error);
}

td_runtime_error td_runtime_is_capturing(void *stream, bool *capturing) {
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaError_t error = cudaStreamIsCapturing(stream, &status);
    *capturing = status != cudaStreamCaptureStatusNone;
    return text_of(error);
}

static cudaError_t create_pool(int device, cudaMemPool_t *pool) {
    struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = device},
    };
    uint64_t keeps = POOL_KEEPS_BYTES;
    cudaError_t error = cudaMemPoolCreate(pool, &properties);
    if (error != cudaSuccess)
        return error;
    return cudaMemPoolSetAttribute(*pool, cudaMemPoolAttrReleaseThreshold, &keeps);
}

td_runtime_error td_runtime_allocate(int device, size_t bytes, void *stream, void **memory) {
    /* Pools of our own leave the settings of the program's default pools alone. */
    static cudaMemPool_t pools[MAX_DEVICES];
    if (device < 0 || device >= MAX_DEVICES)
        return text_of(cudaErrorInvalidDevice);
    enum cudaStreamCaptureMode mode = swap_capture_mode(cudaStreamCaptureModeRelaxed);
    cudaError_t error = pools[device] ? cudaSuccess : create_pool(device, &pools[device]);
    if (error == cudaSuccess)
        error = cudaMallocFromPoolAsync(memory, bytes, pools[device], stream);
    swap_capture_mode(mode);
    return text_of(error);
}

td_runtime_error td_runtime_free(void *memory, void *stream) {
    enum cudaStreamCaptureMode mode = swap_capture_mode(cudaStreamCaptureModeRelaxed);
    cudaError_t error = cudaFreeAsync(memory, stream);
    swap_capture_mode(mode);
    return text_of(error);
}

td_runtime_error td_runtime_copy(void *to, const void *from, size_t bytes, void *stream) {
    return text_of(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

td_runtime_error td_runtime_synchronize(void *stream) {
    return text_of(cudaStreamSynchronize(stream));
}

td_runtime_error td_runtime_order(void *earlier, void *later) {
    cudaEvent_t event;
    cudaError_t error = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (error != cudaSuccess)
        return text_of(error);
    error = cudaEventRecord(event, earlier);
    if (error == cudaSuccess)
        error = cudaStreamWaitEvent(later, event, 0);
    (void)cudaEventDestroy(event); /* CUDA keeps it until the wait is over */
    return text_of(error);
}

td_runtime_error td_runtime_flag(int32_t **flag) {
    void *memory;
    enum cudaStreamCaptureMode mode = swap_capture_mode(cudaStreamCaptureModeRelaxed);
    cudaError_t error =
        cudaHostAlloc(&memory, sizeof **flag, cudaHostAllocPortable | cudaHostAllocMapped);
    swap_capture_mode(mode);
    if (error == cudaSuccess) {
        *flag = memory;
        **flag = 0;
    }
    return text_of(error);
}
