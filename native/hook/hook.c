/* A libcuda.so.1 that stands in front of NVIDIA's and passes every call through.
 *
 * It depends on the real driver under another name, so whatever it does not define resolves to
 * the real thing. Preloading a cuInit would not do: callers use dlopen and cuGetProcAddress. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#include "../record/observe.h"

enum { NOT_FOUND = 500, MAX_DEVICES = 64 };

/* Passed through as they are: commits, name, parameters, arguments. */
#define PLAIN_CALLS(X)                                                                             \
    X(false, cuDeviceGetCount, (int *count), (count))                                              \
    X(false, cuDeviceGet, (int *device, int index), (device, index))                               \
    X(false, cuCtxGetCurrent, (void **context), (context))                                         \
    X(false, cuMemGetInfo_v2, (size_t *free, size_t *total), (free, total))                        \
    X(true, cuMemAlloc_v2, (uint64_t *address, size_t size), (address, size))

#define CONTEXT_CALLS(X)                                                                           \
    X(cuDevicePrimaryCtxRetain, (void **context, int device), (context, device))                   \
    X(cuCtxCreate_v2, (void **context, unsigned flags, int device), (context, flags, device))      \
    X(cuCtxCreate_v3, (void **context, void *list, int count, unsigned flags, int device),         \
      (context, list, count, flags, device))                                                       \
    X(cuCtxCreate_v4, (void **context, void *options, unsigned flags, int device),                 \
      (context, options, flags, device))

#define DECLARE_PLAIN(commits, name, parameters, arguments) DECLARE(name, parameters, )
#define DECLARE(name, parameters, arguments)                                                       \
    EXPORT int name parameters;                                                                    \
    static int(*real_##name) parameters;

PLAIN_CALLS(DECLARE_PLAIN)
CONTEXT_CALLS(DECLARE)
DECLARE(cuInit, (unsigned), )
DECLARE(cuGetProcAddress, (const char *, void **, int, uint64_t), )
DECLARE(cuGetProcAddress_v2, (const char *, void **, int, uint64_t, int *), )

#define CALL_REAL(name, arguments) (real_##name ? real_##name arguments : NOT_FOUND)

#define ENTRY_PLAIN(commits, name, parameters, arguments) ENTRY(name, , )
#define ENTRY(name, parameters, arguments) {#name, (void *)name, (void **)&real_##name},

static const struct {
    const char *name;
    void *ours;
    void **real;
} HOOKS[] = {PLAIN_CALLS(ENTRY_PLAIN) CONTEXT_CALLS(ENTRY) ENTRY(cuInit, , )
                 ENTRY(cuGetProcAddress, , ) ENTRY(cuGetProcAddress_v2, , )};

enum { HOOK_COUNT = sizeof HOOKS / sizeof *HOOKS };

__attribute__((constructor)) static void find_real_functions(void) {
    void *driver = dlopen(REAL_DRIVER, RTLD_LAZY | RTLD_NOLOAD);
    for (size_t i = 0; driver && i < HOOK_COUNT; i++) *HOOKS[i].real = dlsym(driver, HOOKS[i].name);
    dlerror();
}

/* Comparing addresses, not names, leaves the choice of version to the driver. */
static int substitute(int status, void **function) {
    for (size_t i = 0; status == 0 && function && *function && i < HOOK_COUNT; i++)
        if (*function == *HOOKS[i].real) *function = HOOKS[i].ours;
    return status;
}

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    return substitute(CALL_REAL(cuGetProcAddress, (name, function, version, flags)), function);
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                        int *found) {
    return substitute(CALL_REAL(cuGetProcAddress_v2, (name, function, version, flags, found)),
                      function);
}

int cuInit(unsigned flags) {
    OBSERVE(EFFECT_INITIALISE, false);
    observe_inside_init(true);
    int status = CALL_REAL(cuInit, (flags));
    observe_inside_init(false);
    return RESULT(status);
}

#define DEFINE_PLAIN(commits, name, parameters, arguments)                                         \
    int name parameters {                                                                          \
        OBSERVE(EFFECT_USE, commits);                                                              \
        return RESULT(CALL_REAL(name, arguments));                                                 \
    }
PLAIN_CALLS(DEFINE_PLAIN)

/* The runtime above hides whether its caller named the device; only 0 can be the default. */
static int note_context(int status, int device) {
    static atomic_bool noted[MAX_DEVICES];
    if (status == 0 && (unsigned)device < MAX_DEVICES && !atomic_exchange(&noted[device], true))
        observe_context(device, device != 0);
    return status;
}

#define DEFINE_CONTEXT(name, parameters, arguments)                                                \
    int name parameters {                                                                          \
        OBSERVE(EFFECT_USE, true);                                                                 \
        return RESULT(note_context(CALL_REAL(name, arguments), device));                           \
    }
CONTEXT_CALLS(DEFINE_CONTEXT)
