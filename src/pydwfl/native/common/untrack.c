#include "common/untrack.h"

#include <sys/types.h>

/* From Python's stable ABI. */
typedef struct PyObject PyObject;
ssize_t PyList_Size(PyObject *list);
PyObject *PyList_GetItem(PyObject *list, ssize_t index);
int PyObject_GC_IsTracked(PyObject *object);
void PyObject_GC_UnTrack(void *object);

void pd_untrack_tuples(uintptr_t list)
{
    for (ssize_t i = PyList_Size((PyObject *)list); i-- > 0;) {
        PyObject *item = PyList_GetItem((PyObject *)list, i);
        if (PyObject_GC_IsTracked(item))
            PyObject_GC_UnTrack(item);
    }
}
