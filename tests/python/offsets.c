// Prints the offsets that sampler/python needs, as the headers of one interpreter give them.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#define MINOR PY_MINOR_VERSION
#if MINOR == 7
#include <internal/pystate.h>
#elif MINOR >= 8
#include <internal/pycore_pystate.h>
#endif
#if MINOR >= 9
#include <internal/pycore_interp.h>
#endif
#if MINOR >= 11
#include <internal/pycore_frame.h>
#endif
#if MINOR >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define SHOW(name, type, member) printf("%s %zu\n", name, offsetof(type, member))

static void show_code(void) {
    SHOW("code.flags", PyCodeObject, co_flags);
    SHOW("code.first_line", PyCodeObject, co_firstlineno);
    SHOW("code.file", PyCodeObject, co_filename);
#if MINOR >= 11
    SHOW("code.name", PyCodeObject, co_qualname);
    SHOW("code.first_traceable", PyCodeObject, _co_firsttraceable);
    SHOW("code.instructions", PyCodeObject, co_code_adaptive);
#else
    SHOW("code.name", PyCodeObject, co_name);
#endif
#if MINOR >= 10
    SHOW("code.line_table", PyCodeObject, co_linetable);
#else
    SHOW("code.line_table", PyCodeObject, co_lnotab);
#endif
#if MINOR >= 12
    SHOW("code.version", PyCodeObject, co_version);
#endif
    printf("text.ascii %zu\ntext.other %zu\n", sizeof(PyASCIIObject), sizeof(PyCompactUnicodeObject));
}

static void show_frame(void) {
#if MINOR >= 11
    SHOW("frame.caller", _PyInterpreterFrame, previous);
#else
    SHOW("frame.caller", PyFrameObject, f_back);
    SHOW("frame.code", PyFrameObject, f_code);
    SHOW("frame.position", PyFrameObject, f_lasti);
#endif
#if MINOR >= 13
    SHOW("frame.code", _PyInterpreterFrame, f_executable);
    SHOW("frame.position", _PyInterpreterFrame, instr_ptr);
#elif MINOR >= 11
    SHOW("frame.code", _PyInterpreterFrame, f_code);
    SHOW("frame.position", _PyInterpreterFrame, prev_instr);
#endif
#if MINOR >= 12
    SHOW("frame.owner", _PyInterpreterFrame, owner);
#endif
}

static void show_thread(void) {
    SHOW("thread.next", PyThreadState, next);
    SHOW("thread.interpreter", PyThreadState, interp);
    SHOW("thread.pthread", PyThreadState, thread_id);
#if MINOR >= 12
    SHOW("thread.tid", PyThreadState, native_thread_id);
#endif
#if MINOR >= 13
    SHOW("thread.frame", PyThreadState, current_frame);
#elif MINOR >= 11
    SHOW("thread.frame", PyThreadState, cframe);
    SHOW("thread.frame_in_cframe", _PyCFrame, current_frame);
#else
    SHOW("thread.frame", PyThreadState, frame);
#endif
}

static void show_interpreter(void) {
#if MINOR >= 11
    SHOW("threads", PyInterpreterState, threads.head);
#else
    SHOW("threads", PyInterpreterState, tstate_head);
#endif
#if MINOR >= 12
    SHOW("gil.Interpreter", PyInterpreterState, _gil);
#elif MINOR >= 7
    SHOW("gil.Runtime", _PyRuntimeState, ceval.gil);
#endif
#if MINOR >= 9
    SHOW("collecting.Interpreter", PyInterpreterState, gc.collecting);
#elif MINOR >= 7
    SHOW("collecting.Runtime", _PyRuntimeState, gc.collecting);
#endif
}

int main(void) {
    show_code();
    show_frame();
    show_thread();
    show_interpreter();
    return 0;
}
