/* The callbacks that ctypes cannot make safely: they run on any thread, under devbound's locks, with an exception
 * pending, or after the interpreter has ended. */
#define Py_LIMITED_API 0x030b0000
#include <Python.h>

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* DLPack's DLManagedTensor. */
typedef struct managed_tensor {
    uint64_t tensor[6];
    PyObject *owner;
    void (*deleter)(struct managed_tensor *);
} managed_tensor;

static void delete_tensor(managed_tensor *managed) {
    if (Py_IsInitialized()) {
        PyGILState_STATE gil = PyGILState_Ensure();
        Py_DECREF(managed->owner);
        PyGILState_Release(gil);
    }
    free(managed);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void delete_unused_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor")) delete_tensor(PyCapsule_GetPointer(capsule, "dltensor"));
}

static PyObject *make_capsule(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long tensor;
    PyObject *owner;
    if (!PyArg_ParseTuple(arguments, "KO", &tensor, &owner)) return NULL;
    managed_tensor *managed = malloc(sizeof *managed);
    if (!managed) return PyErr_NoMemory();
    memcpy(managed->tensor, (const void *)(uintptr_t)tensor, sizeof managed->tensor);
    managed->owner = Py_NewRef(owner);
    managed->deleter = delete_tensor;
    PyObject *capsule = PyCapsule_New(managed, "dltensor", delete_unused_capsule);
    if (!capsule) delete_tensor(managed);
    return capsule;
}

static PyObject *capsule_tensor(PyObject *Py_UNUSED(module), PyObject *capsule) {
    void *tensor = PyCapsule_GetPointer(capsule, "dltensor");
    return tensor ? PyLong_FromVoidPtr(tensor) : NULL;
}

/* Lines wait here, since taking the GIL under one of devbound's locks could deadlock. The oldest give way. */
enum { MOST_LINES = 1024 };
typedef struct {
    int level;
    char *text;
} log_line;
static log_line lines[MOST_LINES];
static size_t written, taken;
static pthread_mutex_t lines_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_lines(void) { pthread_mutex_lock(&lines_lock); }
static void unlock_lines(void) { pthread_mutex_unlock(&lines_lock); }

static void queue_line(void *Py_UNUSED(user), int32_t level, const char *message) {
    char *text = strdup(message);
    if (!text) return;
    lock_lines();
    if (written - taken == MOST_LINES) free(lines[taken++ % MOST_LINES].text);
    lines[written++ % MOST_LINES] = (log_line){level, text};
    unlock_lines();
}

static PyObject *take_line(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    lock_lines();
    log_line line = taken < written ? lines[taken++ % MOST_LINES] : (log_line){0, NULL};
    unlock_lines();
    if (!line.text) Py_RETURN_NONE;
    PyObject *result = Py_BuildValue("iy", line.level, line.text);
    free(line.text);
    return result;
}

static PyObject *log_callback(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromVoidPtr((void *)queue_line);
}

static PyMethodDef functions[] = {
    {"make_capsule", make_capsule, METH_VARARGS, NULL},
    {"capsule_tensor", capsule_tensor, METH_O, NULL},
    {"take_line", take_line, METH_NOARGS, NULL},
    {"log_callback", log_callback, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "devbound._native", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    if (pthread_atfork(lock_lines, unlock_lines, unlock_lines)) return PyErr_NoMemory();
    return PyModule_Create(&definition);
}
