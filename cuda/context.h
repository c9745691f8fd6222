/* Which CUDA context is current. The runtime does not tell, so this asks the driver. */
#ifndef TD_CUDA_CONTEXT_H
#define TD_CUDA_CONTEXT_H

#include <dlfcn.h>
#include <stdint.h>

/* NULL if there is no driver, or it lacks the function. *known caches it, for any thread. */
static inline void *td_driver_function(const char *name, void **known) {
    void *function = __atomic_load_n(known, __ATOMIC_ACQUIRE);
    if (function)
        return function;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    function = driver ? dlsym(driver, name) : NULL;
    __atomic_store_n(known, function, __ATOMIC_RELEASE);
    return function;
}

/* A number that no other context has had, nor this one before a reset. 0 if none is alive. */
static inline uint64_t td_context_id(void) {
    typedef int getter(void *context, unsigned long long *id);
    static void *known;
    getter *get = (getter *)td_driver_function("cuCtxGetId", &known);
    unsigned long long id = 0;
    return get && !get(NULL, &id) ? id + 1 : 0;
}

#endif
