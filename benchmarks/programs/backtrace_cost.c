/* A Python module that calls glibc's backtrace, and that can deepen the stack by any number of frames. */
#include <Python.h>
#include <execinfo.h>

static PyObject *repeat_backtrace(PyObject *module, PyObject *argument)
{
    void *addresses[256];
    int depth = 0;
    for (long calls = PyLong_AsLong(argument); calls--;)
        depth = backtrace(addresses, 256);
    return PyLong_FromLong(depth);
}

__attribute__((noipa)) static PyObject *descend(int frames, PyObject *function)
{
    PyObject *volatile result = frames ? descend(frames - 1, function) : PyObject_CallNoArgs(function);
    return result;
}

static PyObject *call_deeper(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    return descend(PyLong_AsLong(arguments[0]), arguments[1]);
}

static PyMethodDef methods[] = {
    {"repeat_backtrace", repeat_backtrace, METH_O},
    {"call_deeper", (PyCFunction)call_deeper, METH_FASTCALL},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "backtrace_cost", .m_methods = methods};

PyObject *PyInit_backtrace_cost(void)
{
    return PyModule_Create(&definition);
}
