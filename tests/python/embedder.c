// Loads the Python library that its argument names, with RTLD_LOCAL, and runs an interpreter twice. It prints what
// the readers' library finds at each moment.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static const char SCRIPT[] =
    "import ctypes, os\n"
    "read = ctypes.CDLL(os.environ['PYTHON_READERS']).own_stack; read.restype = ctypes.c_void_p\n"
    "def %s(): ctypes.CDLL(None).puts(ctypes.c_void_p(read()))\n"
    "%s()\n";

static void run_script(void *python, const char *function) {
    int (*run)(const char *, void *) = dlsym(python, "PyRun_SimpleStringFlags");
    char script[512];
    snprintf(script, sizeof script, SCRIPT, function, function);
    run(script, NULL);
}

int main(int count, char **arguments) {
    void *readers = dlopen(getenv("PYTHON_READERS"), RTLD_NOW);
    const char *(*find)(void) = dlsym(readers, "find");
    const char *(*own_stack)(void) = dlsym(readers, "own_stack");
    puts(find());

    void *python = dlopen(arguments[count - 1], RTLD_NOW | RTLD_LOCAL);
    void (*initialize)(void) = dlsym(python, "Py_Initialize");
    void (*finalize)(void) = dlsym(python, "Py_Finalize");
    puts(own_stack());
    initialize();
    puts(own_stack());

    // Extension modules such as ctypes need the library's symbols.
    dlopen(arguments[count - 1], RTLD_NOW | RTLD_GLOBAL);
    run_script(python, "first");
    finalize();
    puts(own_stack());
    initialize();
    run_script(python, "again");
    finalize();
    puts(own_stack());
    return 0;
}
