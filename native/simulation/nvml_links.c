/* How NVML says that the GPUs are joined. All hang from one PCIe host bridge, in one NUMA node.
 * Those of one model that has NVLink are joined through a switch as well. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "nvml.h"

enum { OVER_NVLINK = 2, ATOMICS = 3, OVER_PCI = 4, PEER_OK = 0, PEER_NOT_SUPPORTED = 5 };
enum { SAME_BOARD = 0, HOST_BRIDGE = 30, SWITCH = 2, SLI_BRIDGE = 4, LAST_CAPABILITY = 5 };

static bool share_nvlink(const struct gpu *a, const struct gpu *b) {
    return a->nvlinks && strcmp(a->name, b->name) == 0;
}

static int get_peer_status(struct gpu *gpu, struct gpu *peer, unsigned ability, unsigned *status) {
    if (!is_gpu(peer) || ability > OVER_PCI) return NVML_INVALID_ARGUMENT;
    bool can = (ability != OVER_NVLINK && ability != ATOMICS) || share_nvlink(gpu, peer);
    return ANSWER(status, can ? PEER_OK : PEER_NOT_SUPPORTED);
}

#define PAIR_NUMBER(name, value)                                                                   \
    GPU_CALL(name, (struct gpu *gpu, struct gpu *peer, unsigned *answer),                          \
             is_gpu(peer) ? ANSWER(answer, value) : NVML_INVALID_ARGUMENT)

GPU_CALL(nvmlDeviceGetP2PStatus,
         (struct gpu *gpu, struct gpu *peer, unsigned ability, unsigned *status),
         get_peer_status(gpu, peer, ability, status))
PAIR_NUMBER(nvmlDeviceGetTopologyCommonAncestor, gpu == peer ? SAME_BOARD : HOST_BRIDGE)
PAIR_NUMBER(nvmlDeviceOnSameBoard, gpu == peer)

/* PCIe */

GPU_NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, gpu->pcie_generation)
GPU_NUMBER(nvmlDeviceGetMaxPcieLinkWidth, 16)
ALIAS(nvmlDeviceGetGpuMaxPcieLinkGeneration, nvmlDeviceGetMaxPcieLinkGeneration)
ALIAS(nvmlDeviceGetCurrPcieLinkGeneration, nvmlDeviceGetMaxPcieLinkGeneration)
ALIAS(nvmlDeviceGetCurrPcieLinkWidth, nvmlDeviceGetMaxPcieLinkWidth)

/* NVLink */

static int check_link(const struct gpu *gpu, unsigned link) {
    if (!gpu->nvlinks) return NVML_NOT_SUPPORTED;
    return link < (unsigned)gpu->nvlinks ? SUCCESS : NVML_INVALID_ARGUMENT;
}

#define LINK_CALL(name, parameters, expression)                                                    \
    GPU_CALL(name, parameters, check_link(gpu, link) ? check_link(gpu, link) : (expression))
#define LINK_NUMBER(name, value)                                                                   \
    LINK_CALL(name, (struct gpu *gpu, unsigned link, unsigned *answer), ANSWER(answer, value))

/* NVML's own numbers for NVLink 3.1 and 4.0. */
static unsigned link_version(const struct gpu *gpu) { return gpu->major >= 9 ? 6 : 5; }

static const struct pci SWITCH_ADDRESS = {"0000:05:00.0", .bus = 5, .id = "00000000:05:00.0"};

LINK_NUMBER(nvmlDeviceGetNvLinkState, 1)
LINK_NUMBER(nvmlDeviceGetNvLinkVersion, link_version(gpu))
LINK_NUMBER(nvmlDeviceGetNvLinkRemoteDeviceType, SWITCH)
LINK_CALL(nvmlDeviceGetNvLinkRemotePciInfo_v2, (struct gpu *gpu, unsigned link, struct pci *answer),
          ANSWER(answer, SWITCH_ADDRESS))
LINK_CALL(nvmlDeviceGetNvLinkCapability,
          (struct gpu *gpu, unsigned link, unsigned capability, unsigned *has),
          capability > LAST_CAPABILITY ? NVML_INVALID_ARGUMENT
                                       : ANSWER(has, capability != SLI_BRIDGE))

/* No NVLink leaves the node, so the cluster's UUID is all zeros. */

enum { FABRIC_READY = 3, SIZE_IN_VERSION = 0xffffff };

struct fabric {
    unsigned char cluster[16];
    unsigned status, clique;
    unsigned char state;
};

static int get_fabric(const struct gpu *gpu, struct fabric *answer) {
    if (gpu->major < 9) return NVML_NOT_SUPPORTED;
    return ANSWER(answer, ((struct fabric){.state = FABRIC_READY}));
}

static int get_versioned_fabric(const struct gpu *gpu, unsigned *version) {
    size_t size = version ? *version & SIZE_IN_VERSION : 0;
    if (size < sizeof *version + sizeof(struct fabric)) return NVML_INVALID_ARGUMENT;
    memset(version + 1, 0, size - sizeof *version);
    return get_fabric(gpu, (struct fabric *)(version + 1));
}

GPU_CALL(nvmlDeviceGetGpuFabricInfo, (struct gpu *gpu, struct fabric *answer),
         get_fabric(gpu, answer))
GPU_CALL(nvmlDeviceGetGpuFabricInfoV, (struct gpu *gpu, unsigned *answer),
         get_versioned_fabric(gpu, answer))

/* Every CPU of the host is near every GPU. */

static int give_bits(unsigned words, unsigned long *set, long count) {
    const long width = CHAR_BIT * sizeof *set;
    if (!set || !words) return NVML_INVALID_ARGUMENT;
    memset(set, 0, words * sizeof *set);
    for (long bit = 0; bit < count && bit / width < words; bit++)
        set[bit / width] |= 1ul << bit % width;
    return SUCCESS;
}

GPU_CALL(nvmlDeviceGetCpuAffinity, (struct gpu *gpu, unsigned words, unsigned long *set),
         give_bits(words, set, sysconf(_SC_NPROCESSORS_CONF)))
GPU_CALL(nvmlDeviceGetMemoryAffinity, (struct gpu *gpu, unsigned words, unsigned long *set),
         give_bits(words, set, 1))
GPU_CALL(nvmlDeviceSetCpuAffinity, (struct gpu *gpu), SUCCESS)
GPU_LACKS(nvmlDeviceGetNumaNodeId)
ALIAS(nvmlDeviceGetCpuAffinityWithinScope, nvmlDeviceGetCpuAffinity)
ALIAS(nvmlDeviceClearCpuAffinity, nvmlDeviceSetCpuAffinity)
