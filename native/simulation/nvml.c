/* The simulated libnvidia-ml.so.1. It sees every GPU, whatever CUDA_VISIBLE_DEVICES says, and it
 * never starts the driver. What exports/nvml.txt lists and this file lacks is refused. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "machine.h"

enum {
    NVML_UNINITIALIZED = 1,
    NVML_INVALID_ARGUMENT = 2,
    NVML_NOT_SUPPORTED = 3,
    NVML_NOT_FOUND = 6,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_DRIVER_NOT_LOADED = 9,
};

static atomic_int users;

int refuse_in_nvml(const char *function) {
    refuse(function);
    return NVML_NOT_SUPPORTED;
}

#define ANSWER(pointer, value) (GIVE(pointer, value) == SUCCESS ? SUCCESS : NVML_INVALID_ARGUMENT)

#define NVML_CALL(name, parameters, expression)                                                    \
    EXPORT int name parameters { return users > 0 ? (expression) : NVML_UNINITIALIZED; }
#define GPU_CALL(name, parameters, expression)                                                     \
    NVML_CALL(name, parameters, index_of(gpu) >= 0 ? (expression) : NVML_INVALID_ARGUMENT)

static int index_of(const struct gpu *gpu) {
    for (int i = 0; i < machine_gpu_count(); i++)
        if (machine_gpu(i) == gpu) return i;
    return -1;
}

static int give_text(char *buffer, unsigned size, const char *text) {
    if (!buffer) return NVML_INVALID_ARGUMENT;
    if (strlen(text) >= size) return NVML_INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return SUCCESS;
}

EXPORT int nvmlInit_v2(void) {
    OBSERVE(EFFECT_QUERY, false);
    if (machine_gpu_count() == 0) return NVML_DRIVER_NOT_LOADED;
    users++;
    return SUCCESS;
}

EXPORT int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }

EXPORT const char *nvmlErrorString(int code) {
    switch (code) {
    case SUCCESS: return "Success";
    case NVML_UNINITIALIZED: return "Uninitialized";
    case NVML_INVALID_ARGUMENT: return "Invalid Argument";
    case NVML_NOT_SUPPORTED: return "Not Supported";
    case NVML_NOT_FOUND: return "Not Found";
    case NVML_INSUFFICIENT_SIZE: return "Insufficient Size";
    case NVML_DRIVER_NOT_LOADED: return "Driver Not Loaded";
    default: return "Unknown Error";
    }
}

NVML_CALL(nvmlShutdown, (void), (users-- > 0 ? SUCCESS : NVML_UNINITIALIZED))
NVML_CALL(nvmlSystemGetDriverVersion, (char *text, unsigned size),
          give_text(text, size, "595.45.04"))
NVML_CALL(nvmlSystemGetNVMLVersion, (char *text, unsigned size),
          give_text(text, size, "13.595.45.04"))
NVML_CALL(nvmlSystemGetCudaDriverVersion_v2, (int *version), ANSWER(version, DRIVER_CUDA_VERSION))

/* Finding a GPU */

static int find_by_uuid(const char *uuid, struct gpu **gpu) {
    for (int i = 0; uuid && i < machine_gpu_count(); i++)
        if (strcmp(machine_gpu(i)->uuid, uuid) == 0) return ANSWER(gpu, machine_gpu(i));
    return uuid ? NVML_NOT_FOUND : NVML_INVALID_ARGUMENT;
}

static int find_by_bus(const char *bus_id, struct gpu **gpu) {
    unsigned bus;
    if (!bus_id || sscanf(bus_id, "%*x:%x:", &bus) != 1) return NVML_INVALID_ARGUMENT;
    for (int i = 0; i < machine_gpu_count(); i++)
        if ((unsigned)machine_gpu(i)->pci_bus == bus) return ANSWER(gpu, machine_gpu(i));
    return NVML_NOT_FOUND;
}

NVML_CALL(nvmlDeviceGetCount_v2, (int *count), ANSWER(count, machine_gpu_count()))
NVML_CALL(nvmlDeviceGetHandleByIndex_v2, (int index, struct gpu **gpu),
          machine_gpu(index) ? ANSWER(gpu, machine_gpu(index)) : NVML_INVALID_ARGUMENT)
NVML_CALL(nvmlDeviceGetHandleByUUID, (const char *uuid, struct gpu **gpu), find_by_uuid(uuid, gpu))
NVML_CALL(nvmlDeviceGetHandleByPciBusId_v2, (const char *bus_id, struct gpu **gpu),
          find_by_bus(bus_id, gpu))

/* Asking about one */

struct memory {
    uint64_t total, free, used;
};

struct memory_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

struct pci {
    char short_id[16];
    unsigned domain, bus, device, product, subsystem;
    char id[32];
};

struct process {
    unsigned pid;
    uint64_t used;
};

static struct memory memory_of(const struct gpu *gpu) {
    size_t used = gpu->used;
    return (struct memory){.total = gpu->memory, .free = gpu->memory - used, .used = used};
}

static int get_memory_v2(const struct gpu *gpu, struct memory_v2 *answer) {
    struct memory now = memory_of(gpu);
    return ANSWER(answer, ((struct memory_v2){answer->version, now.total, 0, now.free, now.used}));
}

static int get_pci(const struct gpu *gpu, struct pci *answer) {
    struct pci pci = {.bus = (unsigned)gpu->pci_bus};
    snprintf(pci.short_id, sizeof pci.short_id, "0000:%02X:00.0", pci.bus & 0xff);
    snprintf(pci.id, sizeof pci.id, "00000000:%02X:00.0", pci.bus);
    return ANSWER(answer, pci);
}

/* Memory is accounted for in each process apart, so this is the only one that it can list. */
static int get_processes(const struct gpu *gpu, unsigned *count, struct process *processes) {
    if (!count) return NVML_INVALID_ARGUMENT;
    unsigned room = *count;
    *count = gpu->used > 0;
    if (*count > room) return NVML_INSUFFICIENT_SIZE;
    return *count ? ANSWER(processes, ((struct process){(unsigned)getpid(), gpu->used})) : SUCCESS;
}

static int get_capability(const struct gpu *gpu, int *major, int *minor) {
    TRY(ANSWER(major, gpu->major));
    return ANSWER(minor, gpu->minor);
}

static int get_mig_mode(const struct gpu *gpu, unsigned *current, unsigned *pending) {
    if (gpu->major < 8) return NVML_NOT_SUPPORTED;
    TRY(ANSWER(current, 0));
    return ANSWER(pending, 0);
}

GPU_CALL(nvmlDeviceGetIndex, (struct gpu *gpu, int *index), ANSWER(index, index_of(gpu)))
GPU_CALL(nvmlDeviceGetMinorNumber, (struct gpu *gpu, int *number), ANSWER(number, index_of(gpu)))
GPU_CALL(nvmlDeviceGetName, (struct gpu *gpu, char *text, unsigned size),
         give_text(text, size, gpu->name))
GPU_CALL(nvmlDeviceGetUUID, (struct gpu *gpu, char *text, unsigned size),
         give_text(text, size, gpu->uuid))
GPU_CALL(nvmlDeviceGetMemoryInfo, (struct gpu *gpu, struct memory *answer),
         ANSWER(answer, memory_of(gpu)))
GPU_CALL(nvmlDeviceGetMemoryInfo_v2, (struct gpu *gpu, struct memory_v2 *answer),
         get_memory_v2(gpu, answer))
GPU_CALL(nvmlDeviceGetPciInfo_v3, (struct gpu *gpu, struct pci *answer), get_pci(gpu, answer))
GPU_CALL(nvmlDeviceGetCudaComputeCapability, (struct gpu *gpu, int *major, int *minor),
         get_capability(gpu, major, minor))
GPU_CALL(nvmlDeviceGetComputeRunningProcesses,
         (struct gpu *gpu, unsigned *count, struct process *processes),
         get_processes(gpu, count, processes))
GPU_CALL(nvmlDeviceGetMigMode, (struct gpu *gpu, unsigned *current, unsigned *pending),
         get_mig_mode(gpu, current, pending))
GPU_CALL(nvmlDeviceIsMigDeviceHandle, (struct gpu *gpu, unsigned *is_mig), ANSWER(is_mig, 0))

ALIAS(nvmlInit, nvmlInit_v2)
ALIAS(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2)
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2)
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2)
ALIAS(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2)
