// Takes the steps that its arguments name. Tests find a line by the word in its comment.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "c10.h"

static const unsigned long MIB = 1 << 20;
static const unsigned long GIB = 1 << 30;

static void launch() { cuLaunchKernel("step", 1, 1, 1, 1); }

// A step with a tensor of its own, which also leaks if it is told to.
static void step(bool leaks) {
    Tensor scratch = make_tensor(300 * MIB);  // SCRATCH
    launch();
    if (leaks) make_tensor(2 * MIB);  // LEAK
    free_tensor(scratch);
    usleep(5000);
}

static void take(const char* verb, const char* text) {
    auto is = [&](const char* name) { return !strcmp(verb, name); };
    if (is("weights")) {
        make_tensor(100 * MIB);  // WEIGHTS
    } else if (is("buffers")) {
        standInAllocate(DEVICE, 7 * MIB);  // DEVICE
        standInAllocate(PINNED, 3 * MIB);  // PINNED
        standInFree(DEVICE, standInAllocate(DEVICE, 20 * MIB), 20 * MIB);  // BRIEF
    } else if (is("steps")) {
        for (int index = 0; index < atoi(text); index++) step(false);
    } else if (is("steps-until") || is("leak-until")) {
        while (access(text, F_OK)) step(is("leak-until"));
    } else if (is("churn") || is("churn-and-keep")) {
        for (int index = 0; index < atoi(text); index++) {
            Tensor brief = make_tensor(4096);  // CHURN
            if (is("churn-and-keep")) make_tensor(4096);  // KEPT
            free_tensor(brief);
        }
    } else if (is("fill-cache")) {
        free_tensor(make_tensor(79 * GIB));
    } else if (is("large")) {
        make_tensor(50 * GIB);  // LARGE
    } else if (is("too-much")) {
        standInAllocate(DEVICE, 100 * GIB);  // TOO_MUCH
    } else if (is("empty-cache")) {
        empty_cache();
    } else if (is("reset")) {
        cuDevicePrimaryCtxReset();
    } else if (is("faults-until")) {
        standInAllocate(MANAGED, MIB);
        while (access(text, F_OK)) {
            standInFault("update", 25);  // FAULTS
            launch();
            usleep(1000);
        }
    } else if (is("drip-until")) {
        while (access(text, F_OK)) {
            free_tensor(make_tensor(4096));
            make_tensor(4096);  // DRIP
            take("churn", "40");
            usleep(1000);
        }
    } else if (is("touch")) {
        fclose(fopen(text, "w"));
    } else if (is("say")) {
        printf("%s, %ld reports, %ld refusals\n", is_hooked() ? "hooked" : "not hooked", usage_reports, refusal_reports);
    } else {
        exit(atoi(text));
    }
}

int main(int count, char** words) {
    cuInit(0);
    for (int index = 1; index < count; index++) {
        char* text = words[index];
        char* verb = strsep(&text, "=");
        take(verb, text);
    }
}
