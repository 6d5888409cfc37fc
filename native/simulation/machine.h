/* The simulated machine's state, shared by its driver, runtimes and NVML. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "../record/observe.h"

/* The driver and the runtime give these the same numbers. */
enum status {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_CONFIGURATION = 9, /* only the runtime's */
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_READY = 600,
    NOT_FOUND = 500,
    LAUNCH_FAILED = 719,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_MERGE = 902,
    CAPTURE_UNMATCHED = 903,
    CAPTURE_UNJOINED = 904,
    CAPTURE_ISOLATION = 905,
    CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
};

enum { MAX_GPUS = 64, DRIVER_CUDA_VERSION = 13020 };
enum { MAX_THREADS = 1024, MAX_BLOCK_Z = 64, MAX_GRID_YZ = 65535 }; /* of a launch */

/* Returns from the calling function unless `call` succeeds. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int status_ = (call);                                                                      \
        if (status_ != SUCCESS) return status_;                                                    \
    } while (0)

/* Stores a result through a pointer that the caller gave. */
#define GIVE(pointer, value) ((pointer) ? (*(pointer) = (value), SUCCESS) : INVALID_VALUE)

#define ALIAS(old, current) EXPORT __typeof__(current) old __attribute__((alias(#current)));

/* One entry of DORMANT_DEVICES, and what this process holds there. */
struct gpu {
    char uuid[41], name[64];
    char architecture[32]; /* such as gfx942; only AMD's have one */
    size_t memory, reserved; /* what CUDA can use, and what only NVML counts */
    size_t context_memory;
    int major, minor, processors, threads_per_processor, blocks_per_processor;
    int shared_memory, l2_cache, bus_width, clock_khz, memory_clock_khz;
    int video_clock_khz, idle_watts, min_watts, max_watts, nvlinks, pcie_generation, pci_product;
    int index, pci_bus;
    _Atomic size_t used;
};

/* machine.c */

EXPORT int machine_gpu_count(void);
EXPORT bool machine_is_amd(void);
EXPORT struct gpu *machine_gpu(int physical_index);
/* Freezes visibility, on the first call that finds a device. */
EXPORT int machine_start_driver(void);
/* The runtime's start. It tries the driver only once, so one that found no device stays failed. */
EXPORT int machine_initialise(void);
EXPORT bool machine_runtime_has_counted(void);
/* NOT_INITIALIZED until the driver has started, and again in a child forked after that. */
EXPORT int machine_ready(void);
/* True from the first cuInit on, whatever came of it. */
EXPORT bool machine_has_started(void);
/* Whether this process was forked after the driver had started with devices. */
EXPORT int machine_is_bad_fork(void);
EXPORT int machine_visible_count(void);
EXPORT int machine_visible_gpu(int device, struct gpu **gpu);
EXPORT int machine_nvlinks(int device);
void machine_lock(void);
void machine_unlock(void);

/* account_file.c */

/* Needs the machine's lock. */
void account_publish(const struct gpu *gpus, int count);
/* Returns how many bytes another process uses on a GPU. */
size_t account_read(pid_t pid, int physical_index);

/* accounts.c */

enum { MAX_PROCESSES = 256 };

struct usage {
    int pid;
    size_t used;
};

/* Needs the machine's lock. `wanted` is how much this process is about to take. */
size_t accounts_of_others(const struct gpu *gpu, size_t wanted);
/* The node's processes that hold memory on the GPU, this one too. Returns how many. */
EXPORT int accounts_list(const struct gpu *gpu, struct usage usages[MAX_PROCESSES]);
/* What they hold in all, up to the GPU's memory. */
EXPORT size_t accounts_total(const struct gpu *gpu);

/* visibility.c */

/* Fills `visible` with physical indices and returns how many. NULL stands for an unset variable. */
EXPORT int visibility_resolve(const char *value, const char *order, const struct gpu *gpus,
                              int gpu_count, int visible[MAX_GPUS]);

/* The same for AMD, whose second layer numbers what the first has left. */
EXPORT int visibility_resolve_amd(const char *rocr, const char *hip, const struct gpu *gpus,
                                  int gpu_count, int visible[MAX_GPUS]);

/* context.c */

struct context {
    int device;
    _Atomic int references; /* 0 once it has been destroyed */
};

EXPORT int context_retain_primary(int device, bool named, struct context **context);
EXPORT int context_primary(int device, struct context **context);
/* Creates the device's primary context unless it exists. */
EXPORT int context_ensure_primary(int device, bool named);
/* Makes the device this thread's current one, without creating its context. */
EXPORT int context_select(int device);
EXPORT int context_create(int device, struct context **context);
EXPORT int context_release(struct context *context, bool completely);

/* context_stack.c */

EXPORT int context_current_device(void);
EXPORT struct context *context_current(void);
/* Succeeds when the calling thread has a live context to work in. */
EXPORT int context_require(void);
EXPORT int context_set_current(struct context *context);
EXPORT int context_push(struct context *context);
EXPORT int context_pop(struct context **context);

/* memory.c */

enum memory_kind { MEMORY_UNREGISTERED = 0, MEMORY_PINNED = 1, MEMORY_DEVICE = 2 };

EXPORT int memory_allocate(enum memory_kind kind, size_t size, void **address);
/* Makes a range of device addresses that is charged to no GPU. */
EXPORT int memory_reserve(size_t size, void **address);
/* These two charge a GPU for memory that has no address, and end that. */
EXPORT int memory_take(int device, size_t size);
EXPORT void memory_give_back(int device, size_t size);
/* What this process holds on a GPU, and what the node's other processes do. */
EXPORT size_t memory_used(int device);
EXPORT size_t memory_used_by_others(int device);
EXPORT int memory_free(enum memory_kind kind, void *address);
EXPORT int memory_register(void *address, size_t size);
EXPORT int memory_unregister(void *address);
EXPORT enum memory_kind memory_kind_of(const void *address, int *device);
EXPORT int memory_info(size_t *free, size_t *total);
EXPORT int memory_copy(void *to, const void *from, size_t size);
EXPORT void memory_zero(char *start, size_t size);
EXPORT int memory_fill(void *to, int byte, size_t size);
/* What a cudaIpcMemHandle_t holds: where another process finds the block's pages. */
struct memory_handle {
    int pid, descriptor;
    size_t size, inode;
    char unused[40];
};
/* Gives pages a file that another process can map. `start` is NULL if there are none yet. */
EXPORT int memory_move_to_a_file(char *start, size_t size, int *descriptor);
EXPORT int memory_export(struct memory_handle *handle, void *address);
EXPORT int memory_import(void **address, const struct memory_handle *handle);
/* These two need the machine's lock. */
int memory_charge(struct gpu *gpu, size_t size);
void memory_free_all(const struct context *context);

/* properties.c */

EXPORT int properties_attribute(int device, int attribute, int *value);
EXPORT void properties_fill(const struct gpu *gpu, int runtime_major, void *properties);
EXPORT void properties_uuid(const struct gpu *gpu, unsigned char bytes[16]);
EXPORT int properties_bus_id(int device, char *text, int size);

/* host_code.c */

/* Whether the calling thread is in the host code of one of torch's own operators. */
EXPORT bool host_code_is_running(void);
/* Whether it may read values from the device, and whether a kernel or copy has been skipped. */
EXPORT bool host_code_may_read(void);
EXPORT bool host_code_has_left_out(void);
/* These two return host_code_is_running(). If that is true, the first notes that a kernel or copy
 * is skipped, and the second that the host code cannot go on. */
EXPORT bool host_code_leaves_out(void);
EXPORT bool host_code_stops(void);
void host_code_note_wait(void);

/* python.c */

/* False where there is no interpreter, and from when it begins to shut down. */
EXPORT bool python_is_running(void);
/* Whether the calling thread holds the GIL. */
bool python_is_calling(void);

/* memory_file.c */

/* Returns the descriptor of a new file in memory, or -1. */
int memory_file(const char *name);

/* errors.c */

/* These say that a function is not modelled, and return NOT_SUPPORTED. A program must expect that
 * answer to a question on hardware too, but work that was not done leaves the run no verdict. */
EXPORT int refuse(const char *function);
EXPORT int refuse_question(const char *what);
/* These return NULL for a code that the simulation never gives. */
EXPORT const char *error_name(int code, bool for_runtime);
EXPORT const char *error_text(int code);
EXPORT void kernel_register(const void *function, const char *name);
EXPORT int kernel_refuse(const void *function);
/* Takes the place of a library's function that would launch kernels. */
EXPORT int library_launch(const char *function);
EXPORT void kernel_error_collected(void);
/* Fails while a refused launch has gone unnoticed. */
EXPORT int kernel_results(void);
