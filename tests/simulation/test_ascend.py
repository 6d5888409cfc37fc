"""The stand-in for torch_npu. tests/field/test_torch_npu.py compares it with the wheel."""

from shared_import import run_each

ORDINARY = """
    import glob, pickle, warnings, torch, torch_npu
    from torch.npu.amp import GradScaler, autocast
    from torch_npu.npu.streams import Stream
    from torch_npu.optim import NpuFusedAdamW

    assert Stream is torch.npu.Stream and autocast is torch_npu.npu.amp.autocast_mode.autocast
    torch.npu.set_option({"ACL_PRECISION_MODE": "must_keep_origin_dtype"})
    torch.npu.set_compile_mode(jit_compile=False)
    torch.npu.config.allow_internal_format = False
    assert not torch.npu.is_initialized()
    with warnings.catch_warnings(record=True):
        assert torch.npu.get_device_capability() is None
        os.environ["TORCH_NPU_DEVICE_CAPABILITY"] = "8.0"
        assert torch.npu.get_device_capability() == (8, 0)

    torch.npu.set_device(0)
    model = torch.nn.LazyLinear(2).npu()
    x = torch.npu.FloatTensor([[1, 2]])
    assert isinstance(x, torch.npu.FloatTensor) and not isinstance(x.cpu(), torch.npu.FloatTensor)
    assert x.cpu().type(torch.npu.HalfTensor).type() == "torch.npu.HalfTensor"
    model(x)
    optimizer, scaler = NpuFusedAdamW(model.parameters(), lr=0.1), GradScaler(init_scale=4.0)
    before, profiler = model.weight.clone(), torch_npu.profiler
    with profiler.profile(
        activities=[profiler.ProfilerActivity.NPU],
        schedule=profiler.schedule(0, 1, 1, 1),
        on_trace_ready=profiler.tensorboard_trace_handler("traces"),
        experimental_config=profiler._ExperimentalConfig(profiler_level=profiler.ProfilerLevel.Level1),
    ) as profile:
        for step in range(2):
            with autocast(), torch.npu.mstx.annotate("forward"):
                assert torch.npu.is_autocast_enabled()
                loss = model(x).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad(), profile.step()
    assert not model.weight.grad.any() and (before - model.weight).min() > 0.19
    assert len(glob.glob("traces/*")) == 1

    with torch.npu.device_of(x.to(1)):
        assert torch.npu.current_device() == 1
    assert "allocated_bytes.all.peak" in torch.npu.memory_summary()
    torch.npu.set_per_process_memory_fraction(0.001)
    try:
        torch.empty(1 << 27, device="npu")
    except torch.OutOfMemoryError:
        print(torch.npu.memory_stats()["num_ooms"])
"""

LACKING = """
    import torch, torch_npu
    from torch_npu.contrib.module import ROIAlign
    from torch_npu.dynamo.torchair import CompilerConfig

    class Mine(torch_npu.optim.NpuFusedLamb):
        def step(self, graph: torch.npu.NPUGraph | None): ...

    for use in (ROIAlign, CompilerConfig, Mine, torch.npu.graph, torch.ops.npu.npu_swiglu):
        try:
            use()
        except RuntimeError as error:
            print(str(error).removeprefix("dormant's simulated machine cannot run "))
    # A slip is the program's own.
    assert not hasattr(torch.npu, "nvtx") and not hasattr(torch_npu.optim, "FusedAdam")
    assert not hasattr(torch_npu.contrib, "transfer_to_npu") and not torch.cuda.is_available()
"""

TRANSFER = """
    import pickle, unittest, torch, torch.distributed as dist
    from torch_npu.contrib import transfer_to_npu

    def place(tensor):
        return str(tensor.device)

    assert torch.cuda.is_available() and torch.cuda.device_count() == 2
    assert not torch.npu.is_initialized()
    torch.cuda.set_device("cuda:1")
    x = torch.ones(2, device="cuda")
    assert x.is_cuda
    assert place(x) == place(x.cpu().cuda()) == place(torch.cuda.LongTensor(1)) == "npu:1"
    assert place(x.to(0)) == place(x.new_zeros(1, device=torch.device("cuda", 0))) == "npu:0"
    assert torch.cuda.DoubleTensor(1).dtype is torch.float32
    assert place(torch.randn(1, device="cuda", generator=torch.Generator("cuda"))) == "npu:1"
    assert torch.cuda.default_generators[1].device == x.device
    with torch.device("cuda"):
        model = torch.nn.LazyLinear(2).cuda().to("cuda:1")
    for context in (torch.autocast("cuda"), torch.cuda.amp.autocast()):
        side = torch.cuda.Stream()
        torch.cuda.synchronize()
        with context, torch.cuda.stream(side):
            assert torch.is_autocast_enabled() and model(x).dtype is torch.float16
    torch.save(x.cpu(), "x.pt")
    assert place(torch.load("x.pt", map_location="cuda:0")) == "npu:0"
    assert pickle.loads(pickle.dumps(torch.zeros)) == torch.zeros
    assert torch.jit.script(place) is place
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    print(dist.get_backend(), dist.get_backend(dist.new_group(backend="nccl")))
    dist.destroy_process_group(dist.new_group(backend="gloo"))

    # What the real module leaves alone.
    assert torch.device("cuda").type != x.device.type
    with unittest.TestCase().assertRaisesRegex(RuntimeError, "CUDA|cuda"):
        torch.asarray([1], device="cuda")
"""

FLOAT64 = """
    import warnings, torch, torch.distributed as dist

    x = torch.ones(2, 2, device="npu", requires_grad=True)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        narrowed = [x.double(), x.to(torch.float64), x.to(dtype=float), x.type(torch.float64)]
        narrowed += [torch.nn.Linear(1, 1).npu().to(torch.float64).weight]
    assert {y.dtype for y in narrowed} == {torch.float32} and narrowed[0] is not x
    assert len(said) >= 5 and said[0].filename == __file__
    narrowed[0].sum().backward()

    d = torch.ones(2, 2, dtype=torch.float64).npu()
    kept = [d.double(), d.cos() * x, x.to("npu", torch.float64), x.to(d), x.cpu().double()]
    assert {y.dtype for y in kept} == {torch.float64}
    x.repeat_interleave(2, dim=0).sum().backward()
    assert x.grad.tolist() == [[3, 3], [3, 3]]

    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    dist.broadcast(d, 0), dist.all_reduce(d.float()), dist.all_reduce(d.bool())
    in_thread(lambda: d.repeat_interleave(2, dim=0))  # reported: unsupported-on-device
    in_thread(lambda: d @ d)  # reported: unsupported-on-device
    in_thread(lambda: d.sort())  # reported: unsupported-on-device
    in_thread(lambda: dist.all_reduce(d))  # reported: unsupported-on-device
    flags = d.int()
    in_thread(lambda: dist.all_reduce(flags, dist.ReduceOp.BOR))  # reported: unsupported-on-device
    try:
        d @ d
    except RuntimeError:
        print((d.cpu() @ d.cpu()).sum().item())
"""


def test_the_package(project):
    programs = {"ordinary": ORDINARY, "lacking": LACKING, "transfer": TRANSFER, "wide": FLOAT64}
    result, printed = run_each(project, "import torch._dynamo", programs, machine="2xascend")
    project.assert_as_marked(result)
    assert ["at lacking.py:11" in line for line in result.problems.splitlines()] == [True] * 5
    assert printed["ordinary"] == "1\n"
    assert printed["wide"] == "8.0\n"
    assert printed["transfer"] == "hccl hccl\n"
    assert printed["lacking"].splitlines() == [
        "torch_npu.contrib.module.ROIAlign",
        "torch_npu.dynamo.torchair.CompilerConfig",
        "torch_npu.optim.NpuFusedLamb",
        "torch_npu.npu.graph",
        "the operator torch_npu.npu_swiglu",
    ]
    assert "torch_npu.profiler" in result.limits
