/* The simulated libnccl. What exports/nccl.txt lists and this file lacks is refused.
 *
 * Whatever needs other ranks is handed to dormant/simulation/collectives/nccl.py. The rest is
 * answered here, since torch asks it from threads and under locks that must not wait for the GIL. */
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

extern int cudaMalloc(void **, size_t), cudaFree(void *);

enum result {
    NCCL_SUCCESS,
    NCCL_CUDA_ERROR,
    NCCL_SYSTEM_ERROR,
    NCCL_INTERNAL_ERROR,
    NCCL_INVALID_ARGUMENT,
    NCCL_INVALID_USAGE,
    NCCL_REMOTE_ERROR,
    NCCL_IN_PROGRESS,
    NCCL_TIMEOUT,
};

/* Python fills it in. It is never freed, since torch may ask about one that it has destroyed. */
struct communicator {
    int rank, size, device;
    _Atomic int is_aborted;
};

struct unique_id {
    char bytes[128];
};

/* Python sets both: the version to that which torch was built with. */
EXPORT int nccl_version = 23203;
EXPORT int (*nccl_handler)(const char *function, const intptr_t *arguments, int count,
                           bool is_grouped);

static char last_error[1024];
static _Thread_local int group_depth;
static _Thread_local bool group_has_calls;

EXPORT struct communicator *nccl_new_communicator(void) {
    return calloc(1, sizeof(struct communicator));
}

EXPORT void nccl_set_error(const char *text) {
    snprintf(last_error, sizeof last_error, "%s", text);
}

int refuse_in_nccl(const char *function) {
    nccl_set_error(error_text(refuse(function)));
    return NCCL_INVALID_USAGE;
}

static int forward(const char *function, const intptr_t *arguments, int count) {
    if (!nccl_handler) return refuse_in_nccl("NCCL in a process that has not imported torch");
    if (!python_is_running()) return NCCL_SUCCESS; /* only destructors run by now */
    group_has_calls |= group_depth > 0;
    return nccl_handler(function, arguments, count, group_depth > 0);
}

#define P(pointer) ((intptr_t)(pointer))
#define FORWARDS_AS(function, name, parameters, ...)                                               \
    EXPORT int name parameters {                                                                   \
        const intptr_t arguments[] = {__VA_ARGS__};                                                \
        return forward(#function, arguments, sizeof arguments / sizeof *arguments);                \
    }
#define FORWARDS(name, ...) FORWARDS_AS(name, name, __VA_ARGS__)
#define ANSWERS(name, parameters, is_valid, statement)                                             \
    EXPORT int name parameters {                                                                   \
        if (!(is_valid)) return NCCL_INVALID_ARGUMENT;                                             \
        statement;                                                                                 \
        return NCCL_SUCCESS;                                                                       \
    }

/* Errors and versions */

ANSWERS(ncclGetVersion, (int *version), version, *version = nccl_version)

EXPORT const char *ncclGetLastError(void *comm) { return last_error; }

EXPORT const char *ncclGetErrorString(unsigned result) {
    static const char *const texts[] = {
        [NCCL_SUCCESS] = "no error",
        [NCCL_CUDA_ERROR] = "unhandled cuda error",
        [NCCL_SYSTEM_ERROR] = "unhandled system error",
        [NCCL_INTERNAL_ERROR] = "internal error",
        [NCCL_INVALID_ARGUMENT] = "invalid argument",
        [NCCL_INVALID_USAGE] = "invalid usage",
        [NCCL_REMOTE_ERROR] = "remote process exited or there was a network error",
        [NCCL_IN_PROGRESS] = "NCCL operation in progress",
        [NCCL_TIMEOUT] = "timeout",
    };
    /* Some callers never ask for the last error, and must still learn of a gap. */
    static _Thread_local char detailed[sizeof last_error + 64];
    if (result > NCCL_TIMEOUT) return "unknown result code";
    if (result != NCCL_INVALID_USAGE || !*last_error) return texts[result];
    snprintf(detailed, sizeof detailed, "%s (%s)", texts[result], last_error);
    return detailed;
}

/* Communicators */

FORWARDS(ncclGetUniqueId, (struct unique_id *id), P(id))
FORWARDS(ncclCommInitRank, (void **comm, int size, struct unique_id id, int rank), P(comm), size,
         P(&id), rank)
FORWARDS_AS(ncclCommInitRank, ncclCommInitRankConfig,
            (void **comm, int size, struct unique_id id, int rank, void *config), P(comm), size,
            P(&id), rank)
FORWARDS_AS(ncclCommInitRank, ncclCommInitRankScalable,
            (void **comm, int size, int rank, int count, struct unique_id *ids, void *config),
            P(comm), size, P(ids), rank)
FORWARDS(ncclCommInitAll, (void **comms, int count, const int *devices), P(comms), count,
         P(devices))
FORWARDS(ncclCommSplit, (void *comm, int color, int key, void **child, void *config), P(comm),
         color, key, P(child))
FORWARDS(ncclCommShrink,
         (void *comm, int *excluded, int count, void **child, void *config, int flags), P(comm),
         P(excluded), count, P(child))
FORWARDS(ncclCommFinalize, (void *comm), P(comm))
FORWARDS(ncclCommDestroy, (void *comm), P(comm))

ANSWERS(ncclCommAbort, (struct communicator *comm), true, if (comm) comm->is_aborted = true)
ANSWERS(ncclCommRevoke, (struct communicator *comm, int flags), comm, comm->is_aborted = true)
ANSWERS(ncclCommGetAsyncError, (struct communicator *comm, int *status), comm && status,
        *status = NCCL_SUCCESS)
ANSWERS(ncclCommCount, (struct communicator *comm, int *size), comm && size, *size = comm->size)
ANSWERS(ncclCommUserRank, (struct communicator *comm, int *rank), comm && rank, *rank = comm->rank)
ANSWERS(ncclCommCuDevice, (struct communicator *comm, int *device), comm && device,
        *device = comm->device)

/* Memory. Registering it only makes a real transfer faster. */

ANSWERS(ncclCommRegister, (void *comm, void *buffer, size_t size, void **handle), comm && handle,
        *handle = buffer)
ANSWERS(ncclCommDeregister, (void *comm, void *handle), comm, )
ANSWERS(ncclCommWindowRegister, (void *comm, void *buffer, size_t size, void **window, int flags),
        comm && window, *window = buffer)
ANSWERS(ncclCommWindowDeregister, (void *comm, void *window), comm, )
ANSWERS(ncclWinGetUserPtr, (void *comm, void *window, void **buffer), comm && buffer,
        *buffer = window)

EXPORT int ncclMemAlloc(void **address, size_t size) {
    return cudaMalloc(address, size) == SUCCESS ? NCCL_SUCCESS : NCCL_CUDA_ERROR;
}

EXPORT int ncclMemFree(void *address) {
    return !address || cudaFree(address) == SUCCESS ? NCCL_SUCCESS : NCCL_CUDA_ERROR;
}

/* Groups */

ANSWERS(ncclGroupStart, (void), true, group_depth++)

static int end_group(bool launches) {
    if (!group_depth) return NCCL_INVALID_USAGE;
    if (--group_depth || !group_has_calls) return NCCL_SUCCESS;
    group_has_calls = false;
    return forward("ncclGroupEnd", (intptr_t[]){launches}, 1);
}

EXPORT int ncclGroupEnd(void) { return end_group(true); }

EXPORT int ncclGroupSimulateEnd(void *estimate) {
    end_group(false);
    return refuse_in_nccl(__func__);
}

/* Collectives. The form that ends in Config has one more parameter, which only tunes NCCL. */

#define COLLECTIVE(name, ...)                                                                      \
    FORWARDS_AS(name, name, __VA_ARGS__) FORWARDS_AS(name, name##Config, __VA_ARGS__)
#define BUFFERS const void *input, void *output, size_t count, int type
#define ON_STREAM void *comm, void *stream
/* Python gets the same arguments for each, and is given 0 for those that a function lacks. */
#define WITH(op, root) P(comm), P(stream), P(input), P(output), count, type, op, root

COLLECTIVE(ncclAllReduce, (BUFFERS, int op, ON_STREAM), WITH(op, 0))
COLLECTIVE(ncclReduceScatter, (BUFFERS, int op, ON_STREAM), WITH(op, 0))
COLLECTIVE(ncclReduce, (BUFFERS, int op, int root, ON_STREAM), WITH(op, root))
COLLECTIVE(ncclBroadcast, (BUFFERS, int root, ON_STREAM), WITH(0, root))
COLLECTIVE(ncclGather, (BUFFERS, int root, ON_STREAM), WITH(0, root))
COLLECTIVE(ncclScatter, (BUFFERS, int root, ON_STREAM), WITH(0, root))
COLLECTIVE(ncclAllGather, (BUFFERS, ON_STREAM), WITH(0, 0))
COLLECTIVE(ncclAlltoAll, (BUFFERS, ON_STREAM), WITH(0, 0))

#define ONE_BUFFER(function, name)                                                                 \
    FORWARDS_AS(function, name, (void *buffer, size_t count, int type, int peer, ON_STREAM),       \
                P(comm), P(stream), P(buffer), P(buffer), count, type, 0, peer)

ONE_BUFFER(ncclBroadcast, ncclBcast)
ONE_BUFFER(ncclSend, ncclSend)
ONE_BUFFER(ncclRecv, ncclRecv)

FORWARDS(ncclRedOpCreatePreMulSum, (int *op, void *factor, int type, int residence, void *comm),
         P(op), P(factor), type, residence, P(comm))
FORWARDS(ncclRedOpDestroy, (int op, void *comm), op, P(comm))
