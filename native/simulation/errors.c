/* Gives errors their texts, and reports the calls and kernels that are not simulated. */
#include <dlfcn.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

static const struct error {
    int code;
    const char *driver_name, *runtime_name, *text;
} ERRORS[] = {
    {SUCCESS, "CUDA_SUCCESS", "cudaSuccess", "no error"},
    {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "out of memory"},
    {NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "cudaErrorInitializationError",
     "initialization error"},
    {INVALID_CONFIGURATION, NULL, "cudaErrorInvalidConfiguration", "invalid configuration argument"},
    {NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice", "no CUDA-capable device is detected"},
    {INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice",
     "invalid device ordinal"},
    {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "cudaErrorDeviceUninitialized",
     "invalid device context"},
    {INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle",
     "invalid resource handle"},
    {NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "cudaErrorSymbolNotFound", "named symbol not found"},
    {NOT_READY, "CUDA_ERROR_NOT_READY", "cudaErrorNotReady", "device not ready"},
    {LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED", "cudaErrorLaunchFailure",
     "unspecified launch failure"},
    {NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "operation not supported"},
    {ILLEGAL_STATE, "CUDA_ERROR_ILLEGAL_STATE", "cudaErrorIllegalState",
     "the operation cannot be performed in the present state"},
    {CAPTURE_UNSUPPORTED, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
     "cudaErrorStreamCaptureUnsupported", "operation not permitted when stream is capturing"},
    {CAPTURE_INVALIDATED, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
     "cudaErrorStreamCaptureInvalidated", "operation failed due to a previous error during capture"},
    {CAPTURE_MERGE, "CUDA_ERROR_STREAM_CAPTURE_MERGE", "cudaErrorStreamCaptureMerge",
     "operation would result in a merge of separate capture sequences"},
    {CAPTURE_UNMATCHED, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", "cudaErrorStreamCaptureUnmatched",
     "capture was not ended in the same stream as it began"},
    {CAPTURE_UNJOINED, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "cudaErrorStreamCaptureUnjoined",
     "capturing stream has unjoined work"},
    {CAPTURE_ISOLATION, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION", "cudaErrorStreamCaptureIsolation",
     "dependency created on uncaptured work in another stream"},
    {CAPTURE_IMPLICIT, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", "cudaErrorStreamCaptureImplicit",
     "operation would make the legacy stream depend on a capturing blocking stream"},
    {CAPTURED_EVENT, "CUDA_ERROR_CAPTURED_EVENT", "cudaErrorCapturedEvent",
     "operation not permitted on an event last recorded in a capturing stream"},
};

/* So that the exception which a framework raises names the function too. */
static _Thread_local char last_refusal[384];

static const struct error *find(int code) {
    for (size_t i = 0; i < sizeof ERRORS / sizeof *ERRORS; i++)
        if (ERRORS[i].code == code) return &ERRORS[i];
    return NULL;
}

const char *error_name(int code, bool for_runtime) {
    const struct error *error = find(code);
    return !error ? NULL : for_runtime ? error->runtime_name : error->driver_name;
}

const char *error_text(int code) {
    if (code == NOT_SUPPORTED && *last_refusal) return last_refusal;
    return find(code) ? find(code)->text : NULL;
}

static int compare_names(const void *a, const void *b) { return strcmp(a, b); }

static bool is_first_refusal(const char *function) {
    static void *refused;
    machine_lock();
    bool is_first = !tfind(function, &refused, compare_names);
    char *copy = is_first ? strdup(function) : NULL;
    if (copy) tsearch(copy, &refused, compare_names);
    machine_unlock();
    return is_first;
}

static int refuse_as(const char *kind, const char *what) {
    if (host_code_stops()) return NOT_SUPPORTED; /* the CPU's kernel does without it */
    snprintf(last_refusal, sizeof last_refusal,
             "operation not supported: dormant's simulated machine does not model %s", what);
    if (is_first_refusal(what))
        fprintf(stderr, "dormant: the simulated machine does not model %s\n", what);
    observe_gap(kind, what);
    return NOT_SUPPORTED;
}

int refuse_question(const char *what) { return refuse_as("function", what); }

/* Whether a function only asks, or gives a setting or a hint. CUDA's names are that regular. */
static bool does_no_work(const char *function) {
    static const char *const VERBS[] = {"Get",     "Query",  "Set",      "Enable",
                                        "Disable", "Advise", "Prefetch", "Profiler"};
    for (size_t i = 0; i < sizeof VERBS / sizeof *VERBS; i++)
        if (strstr(function, VERBS[i])) return true;
    return false;
}

int refuse(const char *function) {
    return does_no_work(function) ? refuse_question(function) : refuse_as("work", function);
}

/* A native kernel cannot run here, so its launch is an error that names it. */

struct kernel {
    const void *function;
    const char *name;
    struct kernel *next;
};

static struct kernel *_Atomic registered;

/* Launches are often left unchecked. Until someone collects the error, no result can be read. */
static atomic_bool is_unnoticed;
static _Thread_local int refusals;

void kernel_register(const void *function, const char *name) {
    struct kernel *kernel = malloc(sizeof *kernel);
    if (!kernel) return;
    *kernel = (struct kernel){function, name, registered};
    while (!atomic_compare_exchange_weak(&registered, &kernel->next, kernel)) continue;
}

static char *readable_name(const void *function) {
    const struct kernel *kernel = registered;
    while (kernel && kernel->function != function) kernel = kernel->next;
    if (!kernel) return strdup("with no name");
    void *cxx = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD); /* seldom in the global scope */
    char *(*demangle)(const char *, char *, size_t *, int *) = dlsym(cxx, "__cxa_demangle");
    char *name = demangle ? demangle(kernel->name, NULL, NULL, NULL) : NULL;
    return name ? name : strdup(kernel->name);
}

int kernel_refuse(const void *function) {
    Dl_info home;
    const char *path = dladdr(function, &home) && home.dli_fname ? home.dli_fname : "?";
    char *name = readable_name(function), what[256];
    snprintf(what, sizeof what, "the CUDA kernel %.120s in %.80s", name ? name : "", basename(path));
    free(name);
    is_unnoticed = true;
    refusals++;
    return refuse_as("launch", what);
}

int library_launch(const char *function) {
    if (host_code_leaves_out()) return SUCCESS;
    refusals++;
    return refuse_as("launch", function);
}

/* How many of this thread's launches have been refused. */
EXPORT int kernel_refusals(void) { return refusals; }

void kernel_error_collected(void) { is_unnoticed = false; }

int kernel_results(void) { return is_unnoticed ? NOT_SUPPORTED : SUCCESS; }
