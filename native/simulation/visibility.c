/* Reads CUDA_VISIBLE_DEVICES as the driver does. dormant/hardware/nvidia.py is its twin. */
#include <stdlib.h>
#include <string.h>

#include "machine.h"

enum { INVALID = -1 };

static bool is_faster(const struct gpu *a, const struct gpu *b) {
    return a->major != b->major ? a->major > b->major : a->minor > b->minor;
}

/* The physical indices in the order that numbers in the variable refer to. */
static void enumerate(const char *order, const struct gpu *gpus, int count, int numbered[]) {
    bool by_bus = order && strcmp(order, "PCI_BUS_ID") == 0;
    for (int next = 0; next < count; next++) {
        int slot = next;
        for (; !by_bus && slot > 0 && is_faster(&gpus[next], &gpus[numbered[slot - 1]]); slot--)
            numbered[slot] = numbered[slot - 1];
        numbered[slot] = next;
    }
}

static int match_uuid(const char *entry, const struct gpu *gpus, int count) {
    size_t length = strcspn(entry, ",");
    int match = INVALID;
    if (strncmp(entry, "GPU-", 4) != 0) return INVALID;
    for (int i = 0; i < count; i++) {
        if (strncmp(gpus[i].uuid, entry, length) != 0) continue;
        if (match != INVALID) return INVALID;
        match = i;
    }
    return match;
}

static int match_number(const char *entry, const int numbered[], int count) {
    char *end;
    long number = strtol(entry, &end, 10);
    return end != entry && number >= 0 && number < count ? numbered[number] : INVALID;
}

int visibility_resolve(const char *value, const char *order, const struct gpu *gpus, int gpu_count,
                       int visible[MAX_GPUS]) {
    int numbered[MAX_GPUS], total = 0;
    enumerate(order, gpus, gpu_count, value ? numbered : visible);
    if (!value) return gpu_count;

    bool by_uuid = strncmp(value, "GPU-", 4) == 0;
    for (const char *entry = value; entry;) {
        int physical =
            by_uuid ? match_uuid(entry, gpus, gpu_count) : match_number(entry, numbered, gpu_count);
        if (physical == INVALID) break;
        for (int i = 0; i < total; i++)
            if (visible[i] == physical) return 0;
        visible[total++] = physical;
        if ((entry = strchr(entry, ','))) entry++;
    }
    return total;
}
