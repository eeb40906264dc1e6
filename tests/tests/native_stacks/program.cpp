// Launches kernels from known places. The tests find a line by the word in its comment.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <thread>

extern "C" int cuInit(unsigned flags);
extern "C" int cuLaunchKernel(const char *name, unsigned, unsigned, unsigned, unsigned);

// It follows each call, so that none is a tail call.
static volatile int calls;

namespace camera {

__attribute__((always_inline)) inline void launch(const char *kernel) {
    cuLaunchKernel(kernel, 1, 1, 1, 32);  // LAUNCH
    calls = calls + 1;
}

template <typename Pixel>
struct Filter {
    __attribute__((noinline)) void apply(const char *kernel, Pixel) {
        launch(kernel);  // APPLY
        calls = calls + 1;
    }
};

__attribute__((noinline)) void work(const char *kernel) {
    Filter<float>().apply(kernel, 0);  // WORK
    calls = calls + 1;
}

}  // namespace camera

#ifdef PLUGIN

extern "C" void PLUGIN(const char *kernel) {
    cuLaunchKernel(kernel, 1, 1, 1, 32);
    calls = calls + 1;
}

#else

static bool exists(const char *path) {
    usleep(2000);
    return access(path, F_OK) == 0;
}

// Launches from `./NAME.so` until there is a file `NAME.done`. The kernel is named NAME too.
static void use_plugin(const char *name) {
    char path[64];
    snprintf(path, sizeof path, "./%s.so", name);
    void *library = dlopen(path, RTLD_NOW);
    auto launch = reinterpret_cast<void (*)(const char *)>(dlsym(library, name));
    snprintf(path, sizeof path, "%s.done", name);
    do {
        launch(name);
    } while (!exists(path));
    dlclose(library);
}

int main(int count, char **words) {
    cuInit(0);
    for (int index = 1; index < count; index++) {
        const char *word = words[index];
        if (!strcmp(word, "work")) {
            camera::work("on_main");  // MAIN
        } else if (!strcmp(word, "thread")) {
            std::thread(camera::work, "on_thread").join();
        } else if (!strcmp(word, "replace")) {
            rename("successor", words[0]);
        } else if (!strcmp(word, "wait")) {
            while (!exists(words[index + 1])) {
            }
            index++;
        } else {
            use_plugin(word);
        }
    }
}

#endif
