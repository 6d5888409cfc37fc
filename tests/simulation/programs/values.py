"""What a program computes on the device, against what it computes on the CPU."""

import copy
import gc
import io
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rare_gc  # noqa: F401
import torch
from checks import raises, run_all, same
from torch import nn
from torch.utils.checkpoint import checkpoint

import dormant

KIND = dormant.accelerator_type()
FIRST, SECOND = f"{KIND}:0", f"{KIND}:1"
module = getattr(torch, KIND)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 8)
        self.convolve = nn.Sequential(nn.Conv1d(6, 6, 3, padding=1, bias=False), nn.BatchNorm1d(6))
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.lstm, self.gru, self.norm = nn.LSTM(8, 8), nn.GRU(8, 8), nn.RMSNorm(8)
        self.head = nn.Linear(8, 10, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        hidden = self.attend(self.convolve(self.embed(tokens)))
        logits = self.head(self.norm(self.gru(self.lstm(hidden)[0])[0]))
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def train(device, optimiser=torch.optim.SGD, **options):
    torch.manual_seed(0)
    model, tokens = Mixed(), torch.randint(10, (4, 6))
    optimiser = optimiser(model.parameters(), lr=0.01, **options)  # before the move, on purpose
    model.to(device)
    losses = []
    for _ in range(3):
        optimiser.zero_grad()
        losses.append(model(tokens.to(device)))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
    assert losses[-1].device == torch.device(device)
    return losses, model.head.weight


def check_training():
    same(train(SECOND), train("cpu"))


def check_foreach_and_fused_optimisers():
    for options in ({"foreach": True}, {"fused": True}):
        ours, theirs = (train(d, torch.optim.AdamW, **options)[0] for d in (SECOND, "cpu"))
        same(ours, theirs, atol=1e-4, rtol=1e-4)


def check_large_results_that_repeat():
    x, y = torch.randn(2, 300, 300)

    def work(x, y):
        sums = x + y, x.T + y.T, x + 1, x.long() + 1, x.long() + 0.5, x.half() * y[0, 0], x > y
        return *sums, x @ y, x.softmax(0), x.softmax(1), (x * 1j).conj() * 2, x.where(x > 0, y)

    for _ in range(2):
        results = work(x.to(FIRST), y.to(FIRST))
        same(results, work(x, y), check_stride=True)
        x += 1


def check_a_result_of_one_element_with_a_stride():
    column = torch.ones(1, 5, device=FIRST)[:, 4]
    assert (column.argsort().tolist(), column.flip(0).tolist()) == ([0], [1])


def check_backward_on_two_devices_while_garbage_is_collected():
    threshold = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(1)
    leaves = [torch.ones(2, device=device, requires_grad=True) for device in (FIRST, SECOND)]
    for _ in range(20):
        torch.autograd.backward([(leaf * 2 * 3).sum() for leaf in leaves])
    gc.set_threshold(*threshold)
    gc.unfreeze()
    assert gc.isenabled()
    assert [leaf.grad.tolist() for leaf in leaves] == [[120, 120]] * 2


def check_views_and_writes():
    def work(device):
        x = torch.arange(12.0, device=device).view(3, 4)
        x.T[1].mul_(2)
        x[x > 9] = -1
        x[[0, 2], 1:] %= 2.5
        torch.add(x[0], x[1], out=x[2])
        grown = torch.sort(x.flatten(), out=(x.new_empty(0), x.new_empty(0, dtype=torch.long)))
        return x, x.half().int(), (x * 1j).conj() @ x.T.cfloat(), tuple(grown), x[1, 1].item()

    same(work(SECOND), work("cpu"))
    assert repr(torch.ones(1, device=SECOND)) == f"tensor([1.], device='{SECOND}')"
    with raises("single memory location"):
        x = torch.ones(4, device=FIRST)
        x[1:].add_(x[:-1])


def check_every_thread_has_its_own_current_device():
    def work():
        x = torch.full((2,), 3.0, requires_grad=True)
        moved = x.to(KIND)
        moved.square().sum().backward()
        return str(moved.device), x.grad.tolist()

    with module.device(1), ThreadPoolExecutor() as pool:
        assert (work(), pool.submit(work).result()) == ((SECOND, [6, 6]), (FIRST, [6, 6]))


def check_mixing_devices():
    x = torch.ones(2, 2, device=FIRST)
    for other in (torch.ones(2, 2), torch.ones(2, 2, device=SECOND)):
        for mix in (torch.add, torch.mm, lambda *both: torch.cat(both), torch.equal):
            with raises("Expected all tensors to be on the same device"):
                mix(x, other)
    with raises("same device|should be the same"):
        nn.Conv1d(2, 2, 1)(x)
    with raises("same device"):
        torch.tensor(1.0).add_(x.sum())
    with raises("same device"):
        torch.ones(2, 2)[x.long()]
    with raises("numpy"):
        x.numpy()
    same(x * torch.tensor(2.0) + x[torch.tensor([1, 0])], torch.full((2, 2), 3.0))


def check_seeds():
    def draw():
        return nn.functional.dropout(torch.randn(2000, device=FIRST) + 9), torch.rand(
            3, device=FIRST
        )

    torch.manual_seed(1)
    on_the_cpu = torch.get_rng_state()
    first, state, second = draw(), module.get_rng_state(0), draw()
    assert torch.equal(torch.get_rng_state(), on_the_cpu)
    assert not torch.equal(first[1], second[1])
    assert 900 < (first[0] == 0).sum() < 1100
    assert abs(first[0][first[0] != 0].std() - 2) < 0.2
    module.set_rng_state(state, 0)
    same(draw(), second)
    torch.manual_seed(1)
    same(draw(), first)

    own = [torch.Generator(FIRST).manual_seed(seed) for seed in (5, 5, 6)]
    one, two, other = (torch.randperm(50, generator=g, device=FIRST).tolist() for g in own)
    assert one == two != other
    same(*(torch.rand(2, generator=g, device=FIRST) for g in (copy.deepcopy(own[0]), own[0])))
    with raises("device type for generator"):
        torch.rand(1, device=FIRST, generator=torch.Generator())


def check_recomputation_draws_the_same_numbers():
    x = torch.ones(100, device=SECOND, requires_grad=True)
    y = checkpoint(lambda x: nn.functional.dropout(x), x, use_reentrant=False)
    y.sum().backward()
    same(x.grad, y.detach())


def check_autocast_and_the_scaler():
    model = nn.Linear(4, 4).to(FIRST)
    before = model.weight.detach().clone()
    optimiser, scaler = torch.optim.SGD(model.parameters(), 1), torch.amp.GradScaler(KIND, 2**16)
    for overflows in (True, False):
        optimiser.zero_grad()
        with torch.autocast(KIND, torch.float16):
            output = model(torch.ones(1, 4, device=FIRST))
            assert (output.dtype, output.softmax(1).dtype) == (torch.float16, torch.float32)
        scaler.scale(output.float().sum()).backward()
        scaler.step(optimiser)
        scaler.update()
        same(model.weight.detach(), before - int(not overflows))
    assert scaler.get_scale() == 2**15


def check_half_precision_is_added_up_in_float32():
    for dtype, count in ((torch.bfloat16, 2048), (torch.float16, 8192)):
        table = nn.Embedding(2, 1).to(KIND, dtype)
        table(torch.zeros(count, dtype=torch.long, device=KIND)).sum().backward()
        norm = nn.LayerNorm(8).to(KIND, dtype)
        norm(torch.randn(count, 8).to(KIND, dtype)).sum().backward()
        ones = torch.ones(count, device=KIND, dtype=dtype)
        sums = table.weight.grad[0], norm.bias.grad[0], ones.cumsum(0)[-1], ones.dot(ones)
        assert [(total.item(), total.dtype) for total in sums] == [(count, dtype)] * 4


def check_cuda_zeros_cost_the_host_nothing():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident()
    cache = torch.zeros(2 << 30, dtype=torch.uint8, device="cuda")
    assert resident() - before < 100 << 20
    cache[:20_000] = 1
    cache[3:19_000].zero_()
    assert cache[:30_000].sum().item() == 1003


def check_attention():
    def attend(device, heads=4, **options):
        torch.manual_seed(0)
        query = torch.randn(2, 4, 5, 8).to(device).requires_grad_()
        if "attn_mask" in options:
            options["attn_mask"] = options["attn_mask"].to(device)
        key = query[:, :heads]
        output = nn.functional.scaled_dot_product_attention(query, key, key * 2, **options)
        return output, torch.autograd.grad(output.square().sum(), query)

    mask = torch.ones(5, 5).triu().bool()
    for options in ({"is_causal": True}, {"attn_mask": mask}, {"heads": 2, "enable_gqa": True}):
        same(attend(SECOND, **options), attend("cpu", **options))


def check_streams_events_and_pinned_memory():
    stream, pinned = module.Stream(), torch.arange(3.0).pin_memory()
    start, end = module.Event(enable_timing=True), module.Event(enable_timing=True)
    start.record()
    with module.stream(stream):
        assert module.current_stream() == stream
        result = (pinned.to(FIRST, non_blocking=True) * 2).to("cpu", non_blocking=True)
    assert module.current_stream() != stream
    module.current_stream().wait_stream(stream)
    end.record()
    module.synchronize()
    assert pinned.is_pinned()
    assert torch.zeros(1, pin_memory=True).is_pinned()
    torch.Stream(KIND).record_event(torch.Event(KIND)).synchronize()
    assert start.elapsed_time(end) > 0
    assert result.tolist() == [0, 2, 4]


def check_saving_loading_and_copying():
    x = torch.arange(6.0, device=SECOND)
    torch.save([x, x[2:]], file := io.BytesIO())
    for whole, part in (torch.load(io.BytesIO(file.getvalue())), copy.deepcopy([x, x[2:]])):
        part.zero_()
        assert (str(whole.device), whole.tolist()) == (SECOND, [0, 1, 0, 0, 0, 0])
    assert x.sum() == 15


def check_memory_is_counted_and_costs_only_what_is_touched():
    gc.collect()  # what the other checks left; from here on, nothing may wait for a collection
    resident, allocated = resource.getrusage(0).ru_maxrss, module.memory_allocated(1)
    huge = torch.empty(60 << 30, dtype=torch.uint8, device=SECOND)
    huge[-1] = 7
    assert huge[-1] == 7
    assert module.memory_allocated(1) - allocated == 60 << 30
    assert resource.getrusage(0).ru_maxrss - resident < 100_000  # kB
    with raises("out of memory"):
        torch.empty_like(huge)
    del huge
    assert module.memory_allocated(1) == allocated


def check_what_only_an_accelerator_has_a_kernel_for():
    assert torch.histc(torch.tensor([0, 1, 1], device=FIRST), 2, 0, 2).tolist() == [1, 2]
    x = torch.rand(1, 1, 4, 4, 4)
    pooled = nn.functional.avg_pool3d(x.to(FIRST, torch.float16), 2)
    same(pooled, nn.functional.avg_pool3d(x, 2).half(), atol=1e-2, rtol=0)
    assert KIND != "cuda" or torch.fft.rfft(x.to(FIRST, torch.float16)).dtype is torch.chalf


def check_new_tensors_and_backward_follow_the_tensors_device():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, grad: grad * torch.full((1,), 2.0, device=KIND))

    x = torch.ones(1, device=SECOND, requires_grad=True)
    Twice.apply(x).backward()
    made = x.new_tensor([1]), x.new(2)
    assert x.untyped_storage().new().nbytes() == 0
    assert (x.grad.item(), {str(tensor.device) for tensor in made}) == (2, {SECOND})


def check_inference_with_padding_and_tracing():
    model, x = nn.Transformer(8, 2, 1, 1, 16, batch_first=True).eval(), torch.randn(1, 3, 8)
    convolution, padding = nn.Conv1d(3, 3, 1), torch.tensor([[False, False, True]])

    def infer(device):
        masks = dict.fromkeys(
            ["src_key_padding_mask", "memory_key_padding_mask"], padding.to(device)
        )
        traced = torch.jit._trace.trace(convolution.to(device), x.to(device))
        return model.to(device)(x.to(device), x.to(device), **masks), traced(x.to(device) * 2)

    with torch.no_grad():
        same(infer(FIRST), infer("cpu"))


def check_cuda_fused_attention_by_name():
    from torch.nn.attention.bias import causal_lower_right

    attend = nn.functional.scaled_dot_product_attention

    def work(device, dtype):
        torch.manual_seed(0)
        x = torch.randn(3, 1, 2, 4, 8).to(device, dtype).requires_grad_()
        mapped = torch.vmap(lambda x: attend(x, x, x, is_causal=True))(x)
        if torch.__version__ < "2.14":  # whose efficient kernel keeps nothing for backward in vmap
            mapped = mapped.detach()
        biased = attend(x[0, ..., :2, :], x[1], x[2], causal_lower_right(2, 4))
        return mapped, biased, torch.autograd.grad(mapped.sum() + biased.sum(), x)

    for dtype, tolerance in ((torch.float32, 1e-5), (torch.float16, 2e-2)):
        same(work(FIRST, dtype), work("cpu", dtype), atol=tolerance, rtol=tolerance)


def check_cuda_sparse_gradients():
    def step(device):
        torch.manual_seed(0)
        table = nn.Embedding(5, 2, sparse=True).to(device)
        table(torch.tensor([1, 1, 3], device=device)).square().sum().backward()
        torch.optim.SparseAdam(table.parameters()).step()
        return table.weight

    same(step(FIRST), step("cpu"))


def check_cuda_data_parallel():
    model, x = nn.Linear(2, 1), torch.randn(4, 2)
    parallel = nn.DataParallel(copy.deepcopy(model).cuda())
    model(x).sum().backward()
    parallel(x.cuda()).sum().backward()
    same(parallel.module.weight.grad, model.weight.grad)


def check_cuda_keeps_the_programs_cudnn_setting():
    assert torch.backends.cudnn.enabled
    with torch.backends.cudnn.flags(enabled=False):
        assert not torch.backends.cudnn.enabled
    same(train(FIRST), train("cpu"))


def check_cuda_sorts_and_scans_on_each_model():
    for index in range(torch.cuda.device_count()):
        x = torch.arange(5000.0, device=f"cuda:{index}").flip(0)
        assert x.sort()[0].cumsum(0)[:3].tolist() == [0, 1, 3]
        assert x[x < 2].tolist() == [1, 0]


def check_cuda_sees_each_profile():
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    assert [
        (g.name, g.major, g.minor, g.multi_processor_count, g.total_memory >> 30) for g in gpus
    ] == [
        *[("NVIDIA H100 80GB HBM3", 9, 0, 132, 79)] * 2,
        ("NVIDIA A100-SXM4-80GB", 8, 0, 108, 79),
        ("Tesla T4", 7, 5, 40, 14),
    ]
    assert torch.arange(3).to("cuda:3").cpu().tolist() == [0, 1, 2]
    with raises("out of memory", torch.cuda.OutOfMemoryError):
        torch.empty(16 << 30, dtype=torch.uint8, device="cuda:3")


def check_cuda_kernels_in_python_give_way_to_the_cpus_or_the_default():
    library = torch.library.Library("checks", "DEF")
    for number, key in enumerate(["CPU", "CompositeExplicitAutograd", "Meta"]):
        library.define(f"add_{number}(Tensor x) -> Tensor")
        library.impl(f"add_{number}", lambda x: x + 100, "CUDA")
        library.impl(f"add_{number}", lambda x: x + 1, key)
    x = torch.zeros(1, device=SECOND)
    results = [getattr(torch.ops.checks, f"add_{number}")(x) for number in range(3)]
    assert [(y.item(), y.device) for y in results] == [
        (1, x.device),
        (1, x.device),
        (100, x.device),
    ]


run_all({n: f for n, f in globals().items() if KIND == "cuda" or "cuda" not in n}, "checks.json")
