/* The simulated libnvidia-ml.so.1. It sees every GPU, whatever CUDA_VISIBLE_DEVICES says, and it
 * never starts the driver. What exports/nvml.txt lists and nvml*.c lack is refused. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "nvml.h"

static atomic_int users;

bool is_nvml_open(void) { return users > 0; }

bool is_gpu(const struct gpu *gpu) {
    for (int i = 0; i < machine_gpu_count(); i++)
        if (machine_gpu(i) == gpu) return true;
    return false;
}

int refuse_in_nvml(const char *function) {
    refuse_question(function);
    return NVML_NOT_SUPPORTED;
}

int give_text(char *buffer, unsigned size, const char *text) {
    if (!buffer) return NVML_INVALID_ARGUMENT;
    if (strlen(text) >= size) return NVML_INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return SUCCESS;
}

int give_pair(unsigned *first, unsigned first_value, unsigned *second, unsigned second_value) {
    TRY(ANSWER(first, first_value));
    return ANSWER(second, second_value);
}

/* An AMD machine has no NVML. But the allocator of the CUDA build of torch that runs there cannot
 * say that memory has run out without it. */
static bool is_there_for(const void *caller) {
    Dl_info home;
    if (!machine_is_amd()) return machine_gpu_count() > 0;
    return dladdr(caller, &home) && home.dli_fname && strstr(home.dli_fname, "libc10_cuda");
}

EXPORT int nvmlInit_v2(void) {
    OBSERVE(EFFECT_QUERY, false);
    if (!is_there_for(__builtin_return_address(0))) return NVML_DRIVER_NOT_LOADED;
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

/* Confidential computing is off, which is zero in each field. The settings have a version first. */
static int give_zeros(unsigned *fields, int from, int count) {
    for (int i = from; fields && i < count; i++) fields[i] = 0;
    return fields ? SUCCESS : NVML_INVALID_ARGUMENT;
}

NVML_CALL(nvmlSystemGetConfComputeState, (unsigned *state), give_zeros(state, 0, 3))
NVML_CALL(nvmlSystemGetConfComputeSettings, (unsigned *settings), give_zeros(settings, 1, 5))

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
          machine_gpu(index) ? (observe_nvml("index", index), ANSWER(gpu, machine_gpu(index)))
                             : NVML_INVALID_ARGUMENT)
NVML_CALL(nvmlDeviceGetHandleByUUID, (const char *uuid, struct gpu **gpu), find_by_uuid(uuid, gpu))
NVML_CALL(nvmlDeviceGetHandleByPciBusId_v2, (const char *bus_id, struct gpu **gpu),
          find_by_bus(bus_id, gpu))

/* What a GPU is */

enum { NVIDIA_PCI_VENDOR = 0x10de, TESLA_BRAND = 2, NVIDIA_BRAND = 14 };
enum { TURING = 6, AMPERE = 7, ADA = 8, HOPPER = 9, BLACKWELL = 10 };

static int get_pci(const struct gpu *gpu, struct pci *answer) {
    struct pci pci = {.bus = (unsigned)gpu->pci_bus,
                      .product = (unsigned)gpu->pci_product << 16 | NVIDIA_PCI_VENDOR};
    snprintf(pci.short_id, sizeof pci.short_id, "0000:%02X:00.0", pci.bus & 0xff);
    snprintf(pci.id, sizeof pci.id, "00000000:%02X:00.0", pci.bus);
    return ANSWER(answer, pci);
}

static int get_serial(const struct gpu *gpu, char *text, unsigned size) {
    char serial[16];
    snprintf(serial, sizeof serial, "%013d", gpu->index + 1);
    return give_text(text, size, serial);
}

static int architecture(const struct gpu *gpu) {
    if (gpu->major >= 10) return BLACKWELL;
    return gpu->major == 9 ? HOPPER : gpu->major == 7 ? TURING : gpu->minor == 9 ? ADA : AMPERE;
}

static bool can_be_partitioned(const struct gpu *gpu) {
    return gpu->major >= 8 && gpu->major < 12 && !gpu->minor;
}

static int cores(const struct gpu *gpu) {
    return gpu->processors * (architecture(gpu) >= ADA ? 128 : 64);
}

GPU_NUMBER(nvmlDeviceGetIndex, gpu->index)
GPU_NUMBER(nvmlDeviceGetMinorNumber, gpu->index)
GPU_NUMBER(nvmlDeviceGetBrand, gpu->major < 8 ? TESLA_BRAND : NVIDIA_BRAND)
GPU_NUMBER(nvmlDeviceGetArchitecture, architecture(gpu))
GPU_NUMBER(nvmlDeviceGetNumGpuCores, cores(gpu))
GPU_NUMBER(nvmlDeviceGetMemoryBusWidth, gpu->bus_width)
GPU_NUMBER(nvmlDeviceGetMultiGpuBoard, 0)
GPU_CALL(nvmlDeviceGetName, (struct gpu *gpu, char *text, unsigned size),
         give_text(text, size, gpu->name))
GPU_CALL(nvmlDeviceGetUUID, (struct gpu *gpu, char *text, unsigned size),
         give_text(text, size, gpu->uuid))
GPU_CALL(nvmlDeviceGetSerial, (struct gpu *gpu, char *text, unsigned size),
         get_serial(gpu, text, size))
GPU_CALL(nvmlDeviceGetPciInfo_v3, (struct gpu *gpu, struct pci *answer), get_pci(gpu, answer))
GPU_CALL(nvmlDeviceGetCudaComputeCapability, (struct gpu *gpu, unsigned *major, unsigned *minor),
         give_pair(major, gpu->major, minor, gpu->minor))

/* How it is set up */

GPU_NUMBER(nvmlDeviceGetPersistenceMode, 1)
GPU_NUMBER(nvmlDeviceGetComputeMode, 0)
GPU_NUMBER(nvmlDeviceGetDisplayMode, 0)
GPU_NUMBER(nvmlDeviceGetDisplayActive, 0)
GPU_NUMBER(nvmlDeviceGetVirtualizationMode, 0)
GPU_NUMBER(nvmlDeviceIsMigDeviceHandle, 0)
GPU_NUMBER(nvmlDeviceGetMaxMigDeviceCount, can_be_partitioned(gpu) ? 7 : 0)
GPU_CALL(nvmlDeviceGetMigMode, (struct gpu *gpu, unsigned *current, unsigned *pending),
         can_be_partitioned(gpu) ? give_pair(current, 0, pending, 0) : NVML_NOT_SUPPORTED)
GPU_CALL(nvmlDeviceGetMigDeviceHandleByIndex, (struct gpu *gpu),
         can_be_partitioned(gpu) ? NVML_NOT_FOUND : NVML_NOT_SUPPORTED)
GPU_CALL(nvmlDeviceGetEccMode, (struct gpu *gpu, unsigned *current, unsigned *pending),
         give_pair(current, 1, pending, 1))
GPU_CALL(nvmlDeviceGetTotalEccErrors, (struct gpu *gpu, int kind, int period, uint64_t *count),
         ANSWER(count, 0))
GPU_LACKS(nvmlDeviceGetDriverModel) /* Windows only */
GPU_LACKS(nvmlDeviceGetDriverModel_v2)

/* Memory, over all the node's processes */

struct memory {
    uint64_t total, free, used;
};

struct memory_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

/* The older call counts what the driver reserves as used. */
static struct memory memory_of(const struct gpu *gpu) {
    size_t used = accounts_total(gpu);
    return (struct memory){gpu->memory + gpu->reserved, gpu->memory - used, used + gpu->reserved};
}

static int get_memory_v2(const struct gpu *gpu, struct memory_v2 *answer) {
    struct memory now = memory_of(gpu);
    return ANSWER(answer, ((struct memory_v2){answer->version, now.total, gpu->reserved, now.free,
                                              now.used - gpu->reserved}));
}

GPU_STATE(nvmlDeviceGetMemoryInfo, (struct gpu *gpu, struct memory *answer),
          ANSWER(answer, memory_of(gpu)))
GPU_STATE(nvmlDeviceGetMemoryInfo_v2, (struct gpu *gpu, struct memory_v2 *answer),
          get_memory_v2(gpu, answer))

/* Processes. Each version of the structure adds to the end of the one before. */

struct process {
    unsigned pid;
    uint64_t used;
    unsigned gpu_instance, compute_instance;
    uint64_t protected;
};

struct process_list {
    unsigned version, kind, count;
    void *processes;
};

enum { PROCESS_V1 = offsetof(struct process, gpu_instance) };
enum { PROCESS_V2 = offsetof(struct process, protected), COMPUTE_PROCESSES = 0 };

static int get_processes(const struct gpu *gpu, unsigned *count, char *answer, size_t size) {
    struct usage usages[MAX_PROCESSES];
    if (!count) return NVML_INVALID_ARGUMENT;
    unsigned room = *count;
    *count = (unsigned)accounts_list(gpu, usages);
    if (*count > room) return NVML_INSUFFICIENT_SIZE;
    if (*count && !answer) return NVML_INVALID_ARGUMENT;
    for (unsigned i = 0; i < *count; i++) {
        struct process process = {(unsigned)usages[i].pid, usages[i].used, ~0u, ~0u, 0};
        memcpy(answer + i * size, &process, size);
    }
    return SUCCESS;
}

static int get_process_list(const struct gpu *gpu, struct process_list *list) {
    if (!list) return NVML_INVALID_ARGUMENT;
    if (list->kind != COMPUTE_PROCESSES) return ANSWER(&list->count, 0);
    return get_processes(gpu, &list->count, list->processes, sizeof(struct process));
}

static int get_process_name(unsigned pid, char *text, unsigned size) {
    char path[32];
    if (!text || !size) return NVML_INVALID_ARGUMENT;
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    FILE *file = fopen(path, "re");
    if (!file) return NVML_NOT_FOUND;
    text[fread(text, 1, size - 1, file)] = '\0';
    fclose(file);
    return SUCCESS;
}

GPU_STATE(nvmlDeviceGetComputeRunningProcesses, (struct gpu *gpu, unsigned *count, char *answer),
          get_processes(gpu, count, answer, PROCESS_V1))
GPU_STATE(nvmlDeviceGetComputeRunningProcesses_v3, (struct gpu *gpu, unsigned *count, char *answer),
          get_processes(gpu, count, answer, PROCESS_V2))
GPU_CALL(nvmlDeviceGetRunningProcessDetailList, (struct gpu *gpu, struct process_list *list),
         get_process_list(gpu, list))
GPU_NUMBER(nvmlDeviceGetGraphicsRunningProcesses, 0)
NVML_CALL(nvmlSystemGetProcessName, (unsigned pid, char *text, unsigned size),
          get_process_name(pid, text, size))

ALIAS(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses)
ALIAS(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlDeviceGetGraphicsRunningProcesses)
ALIAS(nvmlDeviceGetMPSComputeRunningProcesses, nvmlDeviceGetGraphicsRunningProcesses)
ALIAS(nvmlDeviceGetMPSComputeRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses)
ALIAS(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlDeviceGetGraphicsRunningProcesses)
ALIAS(nvmlInit, nvmlInit_v2)
ALIAS(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2)
ALIAS(nvmlDeviceGetCount, nvmlDeviceGetCount_v2)
ALIAS(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2)
ALIAS(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2)
