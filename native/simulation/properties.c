/* What a GPU says about itself, as a device attribute and as a field of cudaDeviceProp. */
#include <stdio.h>
#include <string.h>

#include "machine.h"

enum { NONE = -1, NAME_AT = 0, UUID_AT = 256, PROPERTIES_SIZE_12 = 1032, PROPERTIES_SIZE_13 = 1008 };

/* Field, attribute number, offset in CUDA 12, offset in CUDA 13, type, value.
 * tests/simulation/test_headers.py reads them back through NVIDIA's headers. */
#define PROPERTIES(X)                                                                              \
    X(totalGlobalMem, NONE, 288, 288, size_t, gpu->memory)                                         \
    X(sharedMemPerBlock, 8, 296, 296, size_t, (machine_is_amd() ? 64 : 48) << 10)                  \
    X(regsPerBlock, 12, 304, 304, int, 65536)                                                      \
    X(warpSize, 10, 308, 308, int, machine_is_amd() ? 64 : 32)                                     \
    X(memPitch, 11, 312, 312, size_t, INT32_MAX)                                                   \
    X(maxThreadsPerBlock, 1, 320, 320, int, MAX_THREADS)                                           \
    X(maxThreadsDim[0], 2, 324, 324, int, MAX_THREADS)                                             \
    X(maxThreadsDim[1], 3, 328, 328, int, MAX_THREADS)                                             \
    X(maxThreadsDim[2], 4, 332, 332, int, MAX_BLOCK_Z)                                             \
    X(maxGridSize[0], 5, 336, 336, int, INT32_MAX)                                                 \
    X(maxGridSize[1], 6, 340, 340, int, MAX_GRID_YZ)                                               \
    X(maxGridSize[2], 7, 344, 344, int, MAX_GRID_YZ)                                               \
    X(clockRate, 13, 348, NONE, int, gpu->clock_khz)                                               \
    X(totalConstMem, 9, 352, 352, size_t, 64 << 10)                                                \
    X(major, 75, 360, 360, int, gpu->major)                                                        \
    X(minor, 76, 364, 364, int, gpu->minor)                                                        \
    X(textureAlignment, 14, 368, 368, size_t, 512)                                                 \
    X(multiProcessorCount, 16, 388, 384, int, gpu->processors)                                     \
    X(integrated, 18, 396, 388, int, 0)                                                            \
    X(canMapHostMemory, 19, 400, 392, int, 1)                                                      \
    X(computeMode, 20, 404, NONE, int, 0)                                                          \
    X(concurrentKernels, 31, 576, 560, int, 1)                                                     \
    X(ECCEnabled, 32, 580, 564, int, 1)                                                            \
    X(pciBusID, 33, 584, 568, int, gpu->pci_bus)                                                   \
    X(pciDeviceID, 34, 588, 572, int, 0)                                                           \
    X(pciDomainID, 50, 592, 576, int, 0)                                                           \
    X(asyncEngineCount, 40, 600, 584, int, 3)                                                      \
    X(unifiedAddressing, 41, 604, 588, int, 1)                                                     \
    X(memoryClockRate, 36, 608, NONE, int, gpu->memory_clock_khz)                                  \
    X(memoryBusWidth, 37, 612, 592, int, gpu->bus_width)                                           \
    X(l2CacheSize, 38, 616, 596, int, gpu->l2_cache)                                               \
    X(maxThreadsPerMultiProcessor, 39, 624, 604, int, gpu->threads_per_processor)                  \
    X(streamPrioritiesSupported, 78, 628, 608, int, 1)                                             \
    X(sharedMemPerMultiprocessor, 81, 640, 624, size_t, gpu->shared_memory)                        \
    X(regsPerMultiprocessor, 82, 648, 632, int, 65536)                                             \
    X(managedMemory, 83, 652, 636, int, 1)                                                         \
    X(isMultiGpuBoard, 84, 656, 640, int, 0)                                                       \
    X(cooperativeLaunch, 95, 688, 668, int, 1)                                                     \
    X(sharedMemPerBlockOptin, 97, 696, 672, size_t, gpu->shared_memory - reserved_shared(gpu))     \
    X(maxBlocksPerMultiProcessor, 106, 712, 688, int, gpu->blocks_per_processor)                   \
    X(hostRegisterSupported, 99, 728, 704, int, 1)                                                 \
    X(memoryPoolsSupported, 115, 744, 720, int, 1)

static int reserved_shared(const struct gpu *gpu) {
    return gpu->major >= 8 && !machine_is_amd() ? 1024 : 0;
}

/* Attributes that numba.cuda.detect() prints. CUDA 13 has dropped two of their fields. */
enum { KERNEL_TIMEOUT = 17, TCC_DRIVER = 35, SINGLE_TO_DOUBLE_RATIO = 87 };
enum { MULTICAST = 132, FABRIC = 128 }; /* they need an NVSwitch, which no simulated machine has */
enum { VIRTUAL_MEMORY = 102, SHARES_DESCRIPTORS = 103, RDMA_WITH_VIRTUAL_MEMORY = 110 };

static int double_ratio(const struct gpu *gpu) {
    return gpu->minor == 0 && gpu->major < 12 ? 2 : gpu->major == 7 ? 32 : 64;
}

int properties_attribute(int device, int attribute, int *value) {
    struct gpu *gpu;
    TRY(machine_visible_gpu(device, &gpu));
    if (!value || attribute < 1) return INVALID_VALUE;
#define ANSWER(field, number, offset_12, offset_13, type, expression)                              \
    if (attribute == (number)) return *value = (int)(expression), SUCCESS;
    PROPERTIES(ANSWER)
    if (attribute == KERNEL_TIMEOUT || attribute == TCC_DRIVER) return GIVE(value, 0);
    if (attribute == MULTICAST || attribute == FABRIC) return GIVE(value, 0);
    if (attribute == VIRTUAL_MEMORY || attribute == SHARES_DESCRIPTORS) return GIVE(value, 1);
    if (attribute == RDMA_WITH_VIRTUAL_MEMORY) return GIVE(value, 0);
    if (attribute == SINGLE_TO_DOUBLE_RATIO) return GIVE(value, double_ratio(gpu));
    char name[48];
    snprintf(name, sizeof name, "device attribute %d", attribute);
    return refuse_question(name);
}

static void store(void *properties, int offset, const void *value, size_t size) {
    if (offset != NONE) memcpy((char *)properties + offset, value, size);
}

void properties_fill(const struct gpu *gpu, int runtime_major, void *properties) {
    bool is_12 = runtime_major == 12;
    memset(properties, 0, is_12 ? PROPERTIES_SIZE_12 : PROPERTIES_SIZE_13);
    store(properties, NAME_AT, gpu->name, sizeof gpu->name);
    properties_uuid(gpu, (unsigned char *)properties + UUID_AT);
#define STORE(field, number, offset_12, offset_13, type, expression)                               \
    store(properties, is_12 ? (offset_12) : (offset_13), &(type){(type)(expression)}, sizeof(type));
    PROPERTIES(STORE)
}

void properties_uuid(const struct gpu *gpu, unsigned char bytes[16]) {
    const char *digits = gpu->uuid + strlen("GPU-");
    if (machine_is_amd()) { /* HIP gives the 16 digits themselves */
        memcpy(bytes, digits, 16);
        return;
    }
    for (int i = 0; i < 16; i++, digits += 2) {
        if (*digits == '-') digits++;
        if (sscanf(digits, "%2hhx", &bytes[i]) != 1) break;
    }
}

int properties_bus_id(int device, char *text, int size) {
    struct gpu *gpu;
    TRY(machine_visible_gpu(device, &gpu));
    if (!text || size <= 0) return INVALID_VALUE;
    snprintf(text, (size_t)size, "0000:%02X:00.0", gpu->pci_bus);
    return SUCCESS;
}
