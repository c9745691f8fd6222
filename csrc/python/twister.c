/* The recurrence of MT19937, for tokendraw._twister. */
#include "python/binding.h"

#define MT_WORDS 624
#define MT_LAG 227
#define WORDS_BETWEEN_SIGNALS ((size_t)1 << 25) /* about a tenth of a second, in fresh memory */

/* Each word depends on none of the last MT_LAG, so the loop vectorises. */
static void twist(uint32_t *words, size_t count) {
#pragma omp simd safelen(16)
    for (size_t i = MT_WORDS; i < count; i++) {
        uint32_t mixed =
            (words[i - MT_WORDS] & 0x80000000) | (words[i - MT_WORDS + 1] & 0x7fffffff);
        words[i] = words[i - MT_LAG] ^ mixed >> 1 ^ (-(mixed & 1) & 0x9908b0df);
    }
}

PyObject *tdpy_twist(PyObject *Py_UNUSED(module), PyObject *array) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(array, &buffer, PyBUF_WRITABLE) < 0)
        return NULL;
    const size_t count = (size_t)buffer.len / sizeof(uint32_t);
    bool ok = true;
    for (size_t start = 0; ok && start < count; start += WORDS_BETWEEN_SIGNALS) {
        PyThreadState *thread = PyEval_SaveThread();
        twist((uint32_t *)buffer.buf + start,
              TD_MIN(count - start, MT_WORDS + WORDS_BETWEEN_SIGNALS));
        PyEval_RestoreThread(thread);
        ok = PyErr_CheckSignals() == 0;
    }
    PyBuffer_Release(&buffer);
    return ok ? Py_NewRef(Py_None) : NULL;
}
