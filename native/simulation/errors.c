/* Error texts, and how the simulation owns up to what it does not do. */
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
    {NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice", "no CUDA-capable device is detected"},
    {INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice",
     "invalid device ordinal"},
    {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "cudaErrorDeviceUninitialized",
     "invalid device context"},
    {INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle",
     "invalid resource handle"},
    {NOT_FOUND, "CUDA_ERROR_NOT_FOUND", "cudaErrorSymbolNotFound", "named symbol not found"},
    {NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "operation not supported"},
};

/* So that the exception which a framework raises names the function too. */
static _Thread_local char last_refusal[192];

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

int refuse(const char *function) {
    snprintf(last_refusal, sizeof last_refusal,
             "operation not supported: dormant's simulated machine does not model %s", function);
    if (is_first_refusal(function)) {
        fprintf(stderr, "dormant: the simulated machine does not model %s\n", function);
        observe_gap("function", function);
    }
    return NOT_SUPPORTED;
}

void announce_skipped_kernel(void) {
    static atomic_flag announced = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&announced)) return;
    fputs("dormant: skipped a GPU kernel. The simulated machine runs none, so values computed on "
          "the device are wrong from here on.\n",
          stderr);
    observe_gap("kernel", NULL);
}
