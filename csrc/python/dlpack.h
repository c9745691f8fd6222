/* The parts of DLPack 1.3's binary interface that the binding uses. */
#ifndef TD_PYTHON_DLPACK_H
#define TD_PYTHON_DLPACK_H

#include <stdint.h>

#define DL_MAJOR 1
#define DL_MINOR 3
#define DL_READ_ONLY 1 /* in dl_versioned.flags */
#define DL_IS_COPIED 2
#define DL_CAPSULE "dltensor"
#define DL_VERSIONED_CAPSULE "dltensor_versioned"
#define DL_EXCHANGE_CAPSULE "dlpack_exchange_api"

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_COMPLEX = 5, DL_BOOL = 6 };
enum { DL_FIRST_SMALL_FLOAT = 7, DL_LAST_SMALL_FLOAT = 17 }; /* of 8, 6 and 4 bits */

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* strides count items; NULL is C order */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_managed {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_managed *self);
} dl_managed;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* A library's table of C entry points. Each returns 0, or -1 with a Python error set; `allocate`
 * calls `set_error` instead. Only `lend` may be NULL. */
typedef struct dl_exchange {
    uint32_t major, minor;
    const struct dl_exchange *older;
    int (*allocate)(dl_tensor *prototype, dl_versioned **tensor, void *context,
                    void (*set_error)(void *context, const char *kind, const char *message));
    int (*from_object)(void *object, dl_versioned **tensor);
    int (*to_object)(dl_versioned *tensor, void **object);
    int (*lend)(void *object, dl_tensor *tensor);
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange;

#endif
