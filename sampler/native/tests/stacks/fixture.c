// Functions for a stack to lead through. Each takes a `Task`, and none ends in a tail call.
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FUNCTION __attribute__((noinline)) void
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

// Two builds with different names have the same code at the same addresses.
#ifndef ENTRY
#define ENTRY enter_a
#endif

// This one moves the code.
#ifdef PADDING
const char padding[PADDING] = {1};
#endif

typedef struct {
    void (*callback)(void *);
    void *argument;
    size_t number;
} Task;

FUNCTION leaf(Task *task) {
    task->callback(task->argument);
    KEEP(task);
}

FUNCTION ENTRY(Task *task) {
    leaf(task);
    KEEP(task);
}

FUNCTION with_alloca(Task *task) {
    char *bytes = alloca(task->number + 1);
    leaf(task);
    KEEP(bytes);
}

FUNCTION realigned(Task *task) {
    _Alignas(128) char aligned[128];
    char *bytes = alloca(task->number + 1);
    with_alloca(task);
    KEEP(aligned);
    KEEP(bytes);
}

FUNCTION recurse(Task *task) {
    if (task->number-- > 0) {
        recurse(task);
    } else {
        leaf(task);
    }
    KEEP(task);
}

// The bits of the number choose a path. All paths end at the same stack pointer.
FUNCTION branch(Task *task) {
    size_t bit = task->number & 1;
    task->number >>= 1;
    if (task->number == 0) {
        leaf(task);
    } else if (bit) {
        branch(task);
        __asm__ volatile("nop");
    } else {
        branch(task);
        __asm__ volatile("nop; nop");
    }
    KEEP(task);
}

static __thread Task *coroutine_task;

FUNCTION coroutine(void) {
    realigned(coroutine_task);
    KEEP(0);
}

// The number is the address of a stack of 256 KiB.
FUNCTION switch_stacks(Task *task) {
    ucontext_t back, context;
    getcontext(&context);
    context.uc_stack.ss_sp = (void *)task->number;
    context.uc_stack.ss_size = 256 << 10;
    context.uc_link = &back;
    task->number = 0;
    coroutine_task = task;
    makecontext(&context, coroutine, 0);
    swapcontext(&back, &context);
}

FUNCTION wait_for_mutex(Task *task) {
    char locals[300];
    pthread_mutex_lock(task->argument);
    pthread_mutex_unlock(task->argument);
    KEEP(locals);
}

FUNCTION wait_for_time(Task *task) {
    struct timespec time = {.tv_sec = 600};
    nanosleep(&time, NULL);
    KEEP(task);
}

// One of the arguments goes on the stack.
FUNCTION wait_for_futex(Task *task) {
    int word = 0;
    syscall(SYS_futex, &word, 0, 0, NULL, NULL, 0);
    KEEP(task);
}

FUNCTION wait_below_alloca(Task *task) {
    char *bytes = alloca(task->number + 512);
    KEEP(bytes);
    syscall(SYS_ppoll, NULL, 0, NULL, NULL);
    KEEP(bytes);
}

// Calls the callback with the task itself, on a stack that is full of old return addresses.
FUNCTION dispatch(Task *task) {
    Task litter = {.callback = (void (*)(void *))getpid, .number = 40};
    recurse(&litter);
    task->callback(task);
    KEEP(task);
}
