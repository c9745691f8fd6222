#include "python/flags.h"

#include <pthread.h>
#include <sys/mman.h>

/* Each CUDA context has a page of flags. It is ours, and only mapped by the context, so it can
 * still be read when that is gone, and then serves the next one. */
typedef struct page {
    bad_row_flags flags;
    bad_row_flags *on_device;
    uint64_t context;
    struct page *next;
} page;

static page *pages;

/* A forked child shares the pages, whose flags are the parent's to see. */
static void forget_pages(void) {
    pages = NULL;
}

bool tdpy_flags_init(void) {
    return !pthread_atfork(NULL, NULL, forget_pages) || PyErr_NoMemory();
}

static page *unmapped_page(void) {
    for (page *p = pages; p; p = p->next) {
        int device;
        if (!td_runtime_locate(p, &device) && device < 0)
            return p;
    }
    /* Shared, or the first write after a fork could move it from under the GPU. */
    page *p = mmap(NULL, sizeof *p, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (p == MAP_FAILED)
        return (page *)PyErr_NoMemory();
    p->context = UINT64_MAX;
    p->next = pages;
    return pages = p;
}

static page *new_page(void) {
    page *p = unmapped_page();
    void *on_device;
    if (!p || !tdpy_cuda_ok(td_runtime_map(p, sizeof *p, &on_device)))
        return NULL;
    p->on_device = on_device;
    p->context = td_runtime_context();
    if (!on_device && PyErr_WarnEx(PyExc_RuntimeWarning,
                                   "this GPU cannot map host memory, so bad rows give no "
                                   "BadRowWarning; pass check=True, or look for token -1",
                                   1) < 0)
        return NULL;
    return p;
}

bool tdpy_find_flags(bad_row_flags **on_host, bad_row_flags **on_device) {
    const uint64_t context = td_runtime_context();
    page *p = pages;
    while (p && p->context != context)
        p = p->next;
    if (!p && !(p = new_page()))
        return false;
    *on_host = &p->flags;
    *on_device = p->on_device;
    return true;
}

bool tdpy_take_flag(int32_t *flag) {
    return __atomic_load_n(flag, __ATOMIC_RELAXED) &&
           __atomic_exchange_n(flag, 0, __ATOMIC_RELAXED);
}

static bool take_unchecked_flags(void) {
    bool any = false;
    for (page *p = pages; p; p = p->next)
        any |= tdpy_take_flag(&p->flags.unchecked);
    return any;
}

bool tdpy_warn_of_bad_rows(void) {
    if (!take_unchecked_flags())
        return true;
    return tdpy_warn(
        "BadRowWarning",
        "an earlier call on a GPU met a bad row (NaN, +inf, a negative probability, no "
        "candidate or a refused setting), which got token -1 or all NaN. Pass "
        "check=True to find it, or check=False if bad rows are expected.");
}
