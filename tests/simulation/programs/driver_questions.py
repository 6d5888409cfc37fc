"""The questions of driver_answers.py. `out` and `other` are buffers, and `made` gives a handle."""
# ruff: noqa: E501

# Each is asked as the first call in a process, with and without a device, and in a forked child.
FIRST_CALLS = """
cudaPeekAtLastError(); cudaGetLastError(); cudaGetErrorName(1); cudaGetErrorString(1)
cudaDriverGetVersion(out); cudaRuntimeGetVersion(out); cudaGetDeviceCount(out); cudaGetDevice(out)
cudaGetDriverEntryPointByVersion(b'cuInit', out, 13000, 0, other); cudaSetDevice(0)
cudaSetDevice(1); cudaDeviceGetAttribute(out, 10, 0); cudaDeviceGetPCIBusId(out, 64, 0)
cudaDeviceCanAccessPeer(out, 0, 0); cudaDeviceEnablePeerAccess(0, 0); cudaDeviceSynchronize()
cudaProfilerStart(); cudaProfilerStop(); cudaGetDeviceProperties(out, 0)
cudaMemGetInfo(out, other); cudaMalloc(out, 8); cudaMalloc(out, 0); cudaMallocHost(out, 8)
cudaHostAlloc(out, 8, 0); cudaHostRegister(out, 8, 0); cudaHostGetDevicePointer(out, other, 0)
cudaMemcpy(out, other, 8, 0); cudaMemcpy(out, other, 0, 1); cudaMemcpyAsync(out, other, 8, 0, 0)
cudaMemset(out, 0, 8); cudaIpcGetMemHandle(out, other); cudaIpcCloseMemHandle(out)
cudaFree(0); cudaFree(out); cudaFreeHost(0); cudaFreeHost(out); cudaHostUnregister(out)
cudaPointerGetAttributes(out, other); cudaStreamCreate(out); cudaStreamCreateWithFlags(out, 1)
cudaStreamCreateWithPriority(out, 1, 0); cudaDeviceGetStreamPriorityRange(out, other)
cudaStreamGetPriority(0, out); cudaStreamQuery(0); cudaStreamSynchronize(0)
cudaStreamWaitEvent(0, 0, 0); cudaStreamDestroy(0); cudaStreamBeginCapture(0, 0)
cudaStreamEndCapture(0, out); cudaStreamIsCapturing(0, out)
cudaThreadExchangeStreamCaptureMode(out); cudaStreamGetCaptureInfo(0, out, 0, 0, 0, 0, 0)
cudaGraphGetNodes(0, 0, out); cudaGraphInstantiate(out, 0, 0); cudaGraphLaunch(0, 0)
cudaGraphDestroy(0); cudaGraphExecDestroy(0); cudaEventCreate(out)
cudaEventCreateWithFlags(out, 2); cudaEventRecord(0, 0); cudaEventQuery(0)
cudaEventSynchronize(0); cudaEventElapsedTime(out, 0, 0); cudaEventDestroy(0)
cuInit(0); cuInit(1); cuDriverGetVersion(out); cuGetErrorName(1, out)
cuGetProcAddress_v2(b'cuInit', out, 13000, 0, other)
"""
# Each is asked before cuInit, after it, with every device hidden, and in a forked child.
DRIVER_CALLS = """
cuDeviceGetCount(out); cuDeviceGet(out, 0); cuDeviceGet(out, 1); cuDeviceGetName(out, 64, 0)
cuDeviceGetName(out, 64, 1); cuDeviceGetUuid_v2(out, 0); cuDeviceTotalMem_v2(out, 0)
cuDeviceGetPCIBusId(out, 64, 0); cuDeviceGetAttribute(out, 10, 0); cuDeviceGetAttribute(out, 0, 0)
cuDeviceComputeCapability(out, other, 0); cuDeviceCanAccessPeer(out, 0, 0)
cuDevicePrimaryCtxGetState(0, out, other); cuDevicePrimaryCtxRelease_v2(0); cuCtxGetCurrent(out)
cuCtxSetCurrent(0); cuCtxPushCurrent_v2(0); cuCtxPopCurrent_v2(out); cuCtxGetDevice(out)
cuCtxSynchronize(); cuCtxDestroy_v2(0); cuMemGetInfo_v2(out, other); cuMemAlloc_v2(out, 8)
cuMemAlloc_v2(out, 0); cuMemcpyHtoD_v2(0, out, 8); cuMemsetD8_v2(0, 0, 8)
cuMemAllocHost_v2(out, 8); cuMemHostAlloc(out, 8, 0); cuMemFree_v2(0); cuMemFreeHost(0)
cuStreamCreate(out, 0); cuStreamQuery(0); cuStreamSynchronize(0); cuStreamDestroy_v2(0)
"""
VISIBLE = [
    *("", " ", ",", "0", "0,", ",0", " 0", "0 ", "\t0", "00", "+0", "-0", "0x0", "0.5", "0gpu"),
    *("0,0", "0,00", "0,1", "1,0", "0,-1", "-1", "-1,0", "0,1,0", "0,,0", "0,x,0", "0 0", "0;0"),
    *("'0'", '"0"', "[0]", "all", "none", "void", "NoDevFiles", "cuda:0", "4294967296"),
    *("GPU-", "GPU", "GPU-zz", "MIG-", "{uuid}", "{uuid:.5}", "{uuid:.12}", " {uuid}", "{uuid} "),
    *("{uuid}0", "{uuid}x", "{uuid:.12}x", "{uuid},0", "0,{uuid}", "{uuid},{uuid}", "{uuid},1"),
    *("{uuid},{uuid:.12}", "{uuid},GPU-zz", "GPU-zz,{uuid}", "{uuid},", "{upper}", "{lower}"),
    *("{bare}", "{undashed}", "MIG-{bare}", "0,0,-1", "0,-1,0", "0,MIG-zz"),
]
ERRORS = 0, 1, 2, 3, 100, 101, 201, 400, 401, 500, 600, 900, 901, 902, 903, 904, 905, 906, 907
HIDE = "os.environ['CUDA_VISIBLE_DEVICES'] = ''"
SHOW = "del os.environ['CUDA_VISIBLE_DEVICES']"
COUNT = "cudaGetDeviceCount(out)"
MEMORY = "p = made(cudaMalloc, 64)"
STREAMS = "s, t = made(cudaStreamCreateWithFlags, 1), made(cudaStreamCreateWithFlags, 1)"
EVENTS = "e, f = made(cudaEventCreate), made(cudaEventCreate)"
CAPTURE = f"{MEMORY}; {STREAMS}; {EVENTS}"
END = "cudaStreamIsCapturing(s, out); out.int; cudaStreamEndCapture(s, out)"
SEQUENCES = [
    # Starting, and forks.
    f"{HIDE}; cuInit(0); {SHOW}; cuInit(0); {COUNT}",
    f"{HIDE}; {COUNT}; out.int; {SHOW}; {COUNT}; cuInit(0)",
    f"{HIDE}; cuInit(0); {SHOW}; in_fork('cuInit(0); {COUNT}')",
    f"{HIDE}; {COUNT}; {SHOW}; in_fork('{COUNT}; cuInit(0)')",
    f"cuInit(0); {HIDE}; {COUNT}; out.int",
    f"cuDriverGetVersion(out); {HIDE}; cuInit(0)",
    f"cuDeviceGetCount(out); {HIDE}; cuInit(0)",
    f"cuInit(1); {HIDE}; cuInit(0)",
    f"cudaRuntimeGetVersion(out); {HIDE}; {COUNT}",
    f"nvmlInit_v2(); {HIDE}; cuInit(0)",
    "nvmlInit_v2(); in_fork('nvmlDeviceGetCount_v2(out); cuInit(0); cudaMalloc(out, 8)')",
    "cuInit(0); in_fork('nvmlInit_v2(); nvmlDeviceGetCount_v2(out); out.int')",
    "cuDriverGetVersion(out); cuDeviceGetCount(out); in_fork('cuInit(0)')",
    "cuInit(1); in_fork('cuInit(0)')",
    "cuInit(0); in_fork('''in_fork('cuInit(0)')''')",
    f"{COUNT}; in_fork('out[0] = bytes([9]); {COUNT}; out.int; cudaGetLastError()')",
    f"{MEMORY}; {STREAMS}; {EVENTS}; in_fork('cudaFree(p); cudaStreamDestroy(s); cudaEventDestroy(e)')",
    *(
        f"os.environ['CUDA_DEVICE_ORDER'] = {order!r}; cuInit(0)"
        for order in ("PCI_BUS_ID", "FASTEST_FIRST", "pci_bus_id", "", "other")
    ),
    # Errors.
    "cudaSetDevice(9); cudaPeekAtLastError(); cudaGetDevice(out); cudaGetLastError(); cudaGetLastError()",
    "cudaSetDevice(-1); in_thread('cudaGetLastError()')",
    "cuInit(0); in_fork('cudaFree(0); cudaGetLastError(); cudaGetLastError()')",
    # Contexts.
    "cuInit(0); c = made(cuDevicePrimaryCtxRetain, 0); state(); cuCtxGetCurrent(out); out.pointer == c",
    "cuInit(0); c = made(cuDevicePrimaryCtxRetain, 0); cudaGetDevice(out); cuCtxGetCurrent(out); out.pointer == c",
    "cuInit(0); c = made(cuDevicePrimaryCtxRetain, 0); cuCtxSetCurrent(c); cuDevicePrimaryCtxRelease_v2(0); state(); cuMemAlloc_v2(out, 8); cudaMalloc(out, 8)",
    "cudaFree(0); c = made(cuDevicePrimaryCtxRetain, 0); cuDevicePrimaryCtxRelease_v2(0); state()",
    "cuInit(0); c = made(cuDevicePrimaryCtxRetain, 0); cudaFree(0); cuDevicePrimaryCtxRelease_v2(0); state()",
    "cuInit(0); c = made(cuCtxCreate_v2, 0, 0); cudaMalloc(out, 8); state(); cudaSetDevice(0); state()",
    "cudaFree(0); in_thread('cuMemAlloc_v2(out, 8); cudaGetDevice(out); cuMemAlloc_v2(out, 8); cudaFree(0); cuMemAlloc_v2(out, 8)')",
    "cudaFree(0); cuCtxPopCurrent_v2(out); cuCtxPopCurrent_v2(out); cudaMalloc(out, 8)",
    # Memory.
    "cudaMalloc(out, 0); out.pointer; cudaMalloc(0, 8); cudaMalloc(out, 1 << 50); cudaMalloc(out, 8)",
    f"{MEMORY}; cudaFree(p + 8); cudaFreeHost(p); cudaFree(p); cudaFree(p)",
    f"{MEMORY}; cudaMemcpy(p, out, 64, 1); cudaMemcpy(p, out, 65, 1); cudaMemcpy(out, p, 65, 2); cudaMemcpy(p, 0, 8, 1); cudaMemcpy(p, out, 8, 9)",
    f"{MEMORY}; cudaMemcpy(p, out, 8, 2); cudaMemcpy(out, p, 8, 1); cudaMemcpy(out, p, 8, 3); cudaMemcpy(out, p, 8, 4); cudaMemcpy(out, other, 8, 1); cudaMemcpy(out, other, 8, 2)",
    f"{MEMORY}; cudaMemset(p, 0, 65); cudaMemset(out, 0, 8); cudaMemset(0, 0, 0)",
    f"{MEMORY}; cudaPointerGetAttributes(out, p + 8); out.ints(2); cudaPointerGetAttributes(out, other); out.ints(6); cudaPointerGetAttributes(out, 0); out.ints(6)",
    "h = made(cudaMallocHost, 64); cudaPointerGetAttributes(out, h); out.ints(2); cudaHostGetDevicePointer(out, h, 0); out.pointer == h; cudaMemset(h, 0, 8); cudaHostRegister(h, 8, 0); cudaHostUnregister(h); cudaFree(h); cudaFreeHost(h)",
    "cudaHostRegister(out, 64, 0); cudaHostRegister(out, 64, 0); cudaFreeHost(out); cudaHostUnregister(out); cudaHostUnregister(out); cudaHostRegister(out, 0, 0)",
    f"{MEMORY}; cudaIpcGetMemHandle(out, p); cudaIpcOpenMemHandle(other, Handle.from_buffer(out), 1); cudaIpcOpenMemHandle(other, Handle(), 1); cudaIpcCloseMemHandle(p)",
    # Streams and events.
    "cudaDeviceGetStreamPriorityRange(out, other); out.int; other.int",
    "[(cudaStreamGetPriority(made(cudaStreamCreateWithPriority, 0, n), out), out.int) for n in (9, -1, -99)]",
    "cudaStreamCreateWithFlags(out, 8); cudaEventCreateWithFlags(out, 64); cudaEventCreateWithFlags(out, 4)",
    f"{EVENTS}; cudaEventQuery(e); cudaEventSynchronize(e); cudaStreamWaitEvent(0, e, 0); cudaEventElapsedTime(out, e, f); cudaIpcGetEventHandle(out, e)",
    "e = made(cudaEventCreateWithFlags, 2); cudaEventRecord(e, 0); cudaEventSynchronize(e); cudaEventElapsedTime(out, e, e)",
    # Capture.
    f"{CAPTURE}; cudaStreamBeginCapture(s, 0); cudaStreamEndCapture(t, out); {END}; cudaStreamEndCapture(s, out)",
    f"{CAPTURE}; cudaStreamBeginCapture(s, 0); in_thread('cudaStreamEndCapture(s, out)'); {END}",
    f"{CAPTURE}; cudaStreamBeginCapture(s, 2); in_thread('cudaStreamEndCapture(s, out)'); {END}",
    f"{CAPTURE}; s = made(cudaStreamCreate); cudaStreamBeginCapture(s, 0); cudaEventRecord(e, 0); {END}",
    f"{CAPTURE}; cudaEventRecord(e, t); cudaStreamBeginCapture(s, 0); cudaStreamWaitEvent(s, e, 0); {END}",
    f"{CAPTURE}; cudaStreamBeginCapture(s, 0); cudaEventRecord(e, s); {END}; cudaEventQuery(e); cudaEventSynchronize(e); cudaStreamWaitEvent(t, e, 0)",
    f"{CAPTURE}; cudaStreamBeginCapture(s, 0); cudaEventRecord(e, s); cudaStreamBeginCapture(t, 0); cudaStreamWaitEvent(t, e, 0); {END}; cudaStreamEndCapture(t, out)",
    *(
        f"{CAPTURE}; cudaStreamBeginCapture(s, 0); cudaEventRecord(e, s); {call}; {END}"
        for call in (
            *("cudaEventQuery(e)", "cudaEventSynchronize(e)", "cudaStreamWaitEvent(0, e, 0)"),
            *("cudaStreamWaitEvent(t, e, 0)", "cudaStreamBeginCapture(s, 0)"),
            "cudaStreamWaitEvent(t, e, 0); cudaStreamEndCapture(t, out)",
            "cudaStreamQuery(s); cudaEventRecord(f, s)",
        )
    ),
    *(
        f"{CAPTURE}; cudaEventRecord(e, t); cudaDeviceSynchronize(); cudaStreamBeginCapture(s, {mode}); {asked}; {END}"
        for call in (
            *("cudaStreamSynchronize(s)", "cudaStreamSynchronize(t)", "cudaStreamQuery(t)"),
            *("cudaStreamSynchronize(0)", "cudaDeviceSynchronize()", "cudaEventQuery(e)"),
            *("cudaEventSynchronize(e)", "cudaMalloc(out, 8)", "cudaFree(p)"),
            *("cudaMallocHost(out, 8)", "cudaMemcpy(out, p, 8, 2)", "cudaMemGetInfo(out, other)"),
        )
        for mode, asked in ((0, call), (2, call), (0, f"in_thread({call!r})"))
    ),
]


def calls(table):
    return [call for line in table.strip().splitlines() for call in line.split("; ")]


def together(table):
    return "; ".join(f"in_fork({call!r})" for call in calls(table))


def visible(value):
    text, uuid = repr(value), ""
    if "{" in value:
        uuid = "u = gpu_uuid(); "
        text += ".format(uuid=u, upper=u.upper(), lower=u.lower(), bare=u[4:], "
        text += "undashed=u[:4] + u[4:].replace('-', ''))"
    return f"{uuid}os.environ['CUDA_VISIBLE_DEVICES'] = {text}; cuInit(0); {COUNT}; out.int"


# NVIDIA's libraries answer these alike with no GPU at all.
WITHOUT_A_DEVICE = [
    *(f"{HIDE}; {call}" for call in calls(FIRST_CALLS)),
    *(
        f"{start}; {call}"
        for start in ("pass", f"{HIDE}; cuInit(0)")
        for call in calls(DRIVER_CALLS)
    ),
    f"{HIDE}; {COUNT}; cudaGetLastError(); cudaGetLastError(); in_thread('cudaPeekAtLastError()')",
    *(f"cudaGetErrorName({code}); cudaGetErrorString({code})" for code in ERRORS),
    *(
        f"{function}({code}, out); ctypes.string_at(out.pointer)"
        for function in ("cuGetErrorName", "cuGetErrorString")
        for code in ERRORS
    ),
]
WITH_ONE_GPU = [
    *(f"{call}; state()" for call in calls(FIRST_CALLS)),
    *(f"cuInit(0); {call}" for call in calls(DRIVER_CALLS)),
    *(f"{start}; {together(FIRST_CALLS)}" for start in ("cuInit(0)", COUNT, "cudaFree(0)")),
    f"cudaFree(0); {together(DRIVER_CALLS)}",
    *map(visible, VISIBLE),
    *SEQUENCES,
]
