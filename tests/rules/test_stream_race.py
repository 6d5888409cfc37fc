"""Each bug has its repair, and correct look-alikes stand beside them."""

import pytest
from shared_import import check_each
from support import python_path, release

START = """
        import torch, dormant
        KIND = dormant.accelerator_type()
        gpu = torch.get_device_module(KIND)
        x = torch.ones(8, 8, device=KIND)
        main, side = gpu.current_stream(), gpu.Stream()
        gpu.synchronize()
"""
ON_ANY_DEVICE = {
    "read_before_the_write": """
        with gpu.stream(side):
            x.add_(1)
        x.sum()  # reported: stream-race
    """,
    "side_stream_starts_too_soon": """
        y = x * 2
        with gpu.stream(side):
            y.sum()  # reported: stream-race
    """,
    "write_during_the_read": """
        with gpu.stream(side):
            x.sum()
        x.zero_()  # reported: stream-race
    """,
    "event_before_the_work": """
        with gpu.stream(side):
            event = side.record_event()
            x.add_(1)
        main.wait_event(event)
        x.sum()  # reported: stream-race
    """,
    "a_row_and_a_column": """
        with gpu.stream(side):
            x[:, 0] = 2
        x[3].sum()  # reported: stream-race
    """,
    "lookup_in_a_table_that_is_being_filled": """
        rows = torch.tensor([1], device=KIND)
        with gpu.stream(side):
            x.fill_(2)
        torch.nn.functional.embedding(rows, x)  # reported: stream-race
    """,
    "after_many_later_uses": """
        rows = torch.ones(300, 8, device=KIND)
        gpu.synchronize()
        with gpu.stream(side):
            for row in rows[1:]:
                row.mul_(2)
        rows[0].sum()
        rows[1].sum()  # reported: stream-race
    """,
    "running_statistics": """
        trained, frozen = (torch.nn.BatchNorm1d(8).to(KIND).train(mode) for mode in (True, False))
        gpu.synchronize()
        with gpu.stream(side):
            trained(x), frozen(x)
        frozen.running_mean.clone()
        trained.running_mean.clone()  # reported: stream-race
    """,
    "each_kind_of_wait": """
        def through_a_third():
            third = gpu.Stream()
            third.wait_stream(side)
            main.wait_stream(third)
        def by_reading():
            with gpu.stream(side):
                x.sum().item()
        def by_copying():
            with gpu.stream(side):
                x.cpu()
        waits = [
            lambda: main.wait_stream(side), lambda: side.record_event().wait(), side.synchronize,
            lambda: side.record_event().synchronize(), side.query, gpu.synchronize,
            torch.accelerator.synchronize, through_a_third, by_reading, by_copying,
        ]
        for wait in waits:
            side.wait_stream(main)
            with gpu.stream(side):
                x.add_(1)
            wait()
            x.add_(1)
    """,
    "two_reads_and_separate_parts": """
        rows = [torch.tensor([n], device=KIND) for n in range(2)]
        y, z = torch.zeros_like(x), torch.zeros_like(x)
        side.wait_stream(main)
        for number, stream in enumerate((main, side)):
            with gpu.stream(stream):
                x.sum()
                y[:, number::2] += 1
                z[rows[number]] = 1
    """,
    "another_device": """
        y = x.mul(2).to(f"{KIND}:1")
        y.add_(1)
        x.copy_(y).sum()
    """,
    "upload_is_overwritten": """
        staging = torch.zeros(8, 8).pin_memory()
        x.copy_(staging, non_blocking=True)
        staging.sum(), staging.shape
        staging[0] = 1  # reported: stream-race
    """,
    "uploads_from_separate_rows": """
        staging = torch.zeros(8, 8).pin_memory()
        for row in range(8):
            staging[row] = row
            x[row].copy_(staging[row], non_blocking=True)
        main.synchronize()
        assert type(staging) is torch.Tensor
        staging.zero_()
    """,
    "ordinary_memory_is_copied_at_once": """
        plain = torch.zeros(8, 8)
        x.copy_(plain, non_blocking=True)
        plain.add_(1).copy_(x, non_blocking=True).sum()
    """,
}
ON_CUDA = {
    "download_is_read": """
        on_host = x.to("cpu", non_blocking=True)
        row = on_host[0].view(2, 4)
        row.shape, len(row), torch.zeros_like(row), row.cuda(non_blocking=True)
        row.tolist()  # reported: stream-race
        repr(on_host)  # reported: stream-race
        assert repr(on_host).startswith("tensor(")
    """,
    "array_is_read_and_gone": """
        bytes(x.to("cpu", non_blocking=True).numpy().data)  # reported: stream-race
    """,
    "array_is_taken_early_and_read_late": """
        array = x.to("cpu", non_blocking=True).numpy()
        torch.cuda.current_stream().record_event().synchronize()
        assert array.sum() == 64
    """,
    "array_is_a_local": """
        def total():
            array = x.to("cpu", non_blocking=True).numpy()
            return array.sum()  # reported: stream-race
        total()
    """,
    "array_is_handed_on_and_read": """
        import numpy, pickle
        def start():
            return x.to("cpu", non_blocking=True).numpy()
        array = start()
        row = array.T[1:].reshape(7, 8)[0]
        len(array), array.shape, numpy.zeros_like(array), numpy.split(array, 2), list(array)
        row[0]  # reported: stream-race
        array * 2  # reported: stream-race
        numpy.concatenate([array, array])  # reported: stream-race
        numpy.save("saved", array)  # reported: stream-race
        array.tolist()  # reported: stream-race
        array += 1  # reported: stream-race
        gpu.synchronize()
        assert numpy.add(array, 1, out=array) is array and repr(row).startswith("array([3.")
        results = array * 2, array.copy(), array[[0]], pickle.loads(pickle.dumps(array))
        assert {type(each) for each in results} == {numpy.ndarray}
        assert type(array.sum()) is numpy.float32 and torch.from_numpy(array).sum() == 192
        assert type(x.cpu().numpy()) is numpy.ndarray
    """,
    "offloaded_model_is_read": """
        import copy
        def offloaded():
            model = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.Linear(8, 2)).cuda()
            model(x).sum().backward()
            return model.to("cpu", non_blocking=True)
        offloaded()[0](torch.ones(8))  # reported: stream-race
        offloaded()[1].weight.grad.sum()  # reported: stream-race
        torch.save(offloaded().state_dict(), "saved")  # reported: stream-race
        torch.save(offloaded(), "saved")  # reported: stream-race
        twin = copy.deepcopy(offloaded())  # reported: stream-race
        for model in (twin, torch.load("saved", weights_only=False)):
            assert type(model[1].weight) is torch.nn.Parameter
        torch.nn.Parameter(x.to("cpu", non_blocking=True)).sum()  # reported: stream-race
        stored = torch.nn.Parameter(torch.zeros(8, 8).pin_memory())
        stored.data.copy_(x, non_blocking=True)
        stored.sum()  # reported: stream-race
        torch.__future__.set_swap_module_params_on_conversion(True)
        offloaded()[1].bias.tolist()  # reported: stream-race
    """,
    "offloaded_model_is_awaited_or_sent_back": """
        model = torch.nn.Linear(8, 2).cuda()
        for swaps in (False, True):
            torch.__future__.set_swap_module_params_on_conversion(swaps)
            for non_blocking in (True, False):
                model.to("cpu", non_blocking=True).eval().requires_grad_(True).state_dict()
                torch.ones(2).type_as(model.bias).view_as(model.bias), model.weight.shape
                model.to(KIND, non_blocking=non_blocking)
                assert type(model.weight) is torch.nn.Parameter
                model(x).sum().backward()
            model.to("cpu", non_blocking=True)
            gpu.synchronize()
            assert type(model.weight) is torch.nn.Parameter
            torch.save(model.state_dict(), "saved"), model(torch.ones(8)), model.cuda()
        model.to("cpu", non_blocking=True)
    """,
    "download_is_abandoned": """
        def start():
            y = x * 2
            side.wait_stream(main)
            with gpu.stream(side):
                return y, y.to("cpu", non_blocking=True).numpy()
        for _ in range(3):
            result = start()
            del result
            x * 3
    """,
    "freed_memory_is_reused": """
        for is_recorded in (True, False):
            y = x * 2
            side.wait_stream(main)
            with gpu.stream(side):
                y.sum()
            if is_recorded:
                y.record_stream(side)
                del y
                x * 3
            else:
                del y
                x * 3  # reported: stream-race
    """,
    "the_allocators_poll_is_no_wait": """
        with gpu.stream(side):
            y = x * 2
        x.record_stream(side)
        del x
        torch.empty(1, device=KIND)
        y.sum()  # reported: stream-race
    """,
    "freed_blocks_merge": """
        first, second = (torch.ones(1024, device=KIND) for _ in range(2))
        side.wait_stream(main)
        with gpu.stream(side):
            second.sum()
        del first, second
        torch.zeros(2048, device=KIND)  # reported: stream-race
    """,
    "a_freed_block_is_split": """
        whole = torch.ones(2048, device=KIND)
        side.wait_stream(main)
        with gpu.stream(side):
            whole[1024:].sum()
        del whole
        first = torch.zeros(1024, device=KIND)
        torch.zeros(1024, device=KIND)  # reported: stream-race
    """,
    "channels_last": """
        images = x.view(2, 2, 4, 4).to(memory_format=torch.channels_last)
        images.to("cpu", non_blocking=True).sum()  # reported: stream-race
        staging = images.cpu().pin_memory()
        x.view(2, 2, 4, 4).copy_(staging, non_blocking=True)  # it goes through a buffer
        staging.fill_(2).cuda(non_blocking=True)
        staging.fill_(3)  # reported: stream-race
    """,
    "a_kernel_is_given_a_download": """
        total = x.sum().to("cpu", non_blocking=True)
        x * total  # reported: stream-race
        gpu.synchronize()
        x * total
    """,
    "a_parameter_of_what_is_being_sent": """
        (stored := torch.ones(4).pin_memory()).cuda(non_blocking=True)
        assert type(torch.nn.Parameter(stored)) is torch.nn.Parameter
        stored.zero_()  # reported: stream-race
    """,
    "pinned_memory_under_another_name": """
        backup, staging = torch.zeros(8, 8).pin_memory(), torch.zeros(8, 8).pin_memory()
        row = backup[0]
        backup.data.copy_(x, non_blocking=True)
        backup.sum()  # reported: stream-race
        row.sum()  # reported: stream-race
        with torch.inference_mode():
            staging = torch.ones(8).pin_memory()
            staging[:4].cuda(non_blocking=True)
            staging[4:].fill_(2)
            staging[:4].fill_(2)  # reported: stream-race
    """,
    "pinned_memory_is_written_through_numpy": """
        first, second = torch.ones(8).pin_memory(), torch.ones(8).pin_memory()
        first[:4].cuda(non_blocking=True)
        first.numpy().sum()
        first.numpy()[4:] = 2
        first.numpy()[:] = 2  # reported: stream-race
        array = second.numpy()
        for step in range(3):
            gpu.synchronize()
            array[:] = step
            second.cuda(non_blocking=True)
        second.cuda(non_blocking=True)
        array[:] = 7
        second.cuda(non_blocking=True)  # reported: stream-race
    """,
    "only_new_results_count_as_written": """
        model = torch.nn.LSTM(8, 8).cuda()
        gpu.synchronize()
        with gpu.stream(side):
            first, noisy = model(x), torch.nn.functional.rrelu(x, training=True)
        model(x)
        noisy + 1  # reported: stream-race
    """,
    "a_solver_waits": """
        total = x.sum().to("cpu", non_blocking=True)
        torch.linalg.inv_ex(x)
        total.item()  # reported: stream-race
        total = x.sum().to("cpu", non_blocking=True)
        torch.linalg.eigh(x)
        total.item()
    """,
    "autograd_orders_its_own_streams": """
        weight = x.clone().requires_grad_()
        side.wait_stream(main)
        with gpu.stream(side):
            hidden = weight.tanh()
        main.wait_stream(side)
        hidden.sum().backward()
        weight.grad.sum()
    """,
    "data_parallel": """
        model = torch.nn.DataParallel(torch.nn.Linear(8, 2).cuda())
        for batch in (x, x.cpu()):
            model(batch).sum().backward()
    """,
    "replay_on_a_side_stream": """
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = x + 1
        with gpu.stream(side):
            graph.replay()
        y.sum()  # reported: stream-race
    """,
}


def check(project, programs, machine):
    programs = {name: START + source for name, source in programs.items()}
    flags = ["--select", "stream-race"]
    result, _ = check_each(project, "import torch", programs, machine=machine, flags=flags)
    return {finding["path"].removesuffix(".py"): finding for finding in result.findings}


def test_on_cuda(project):
    findings = check(project, ON_ANY_DEVICE | ON_CUDA, "2xh100")
    [earlier] = findings["read_before_the_write"]["related"]
    assert (earlier["line"], earlier["message"]) == (10, "add_ writes it here")
    assert "record_stream" in findings["freed_memory_is_reused"]["help"]
    assert findings["array_is_read_and_gone"]["severity"] == "warning"
    assert findings["array_is_a_local"]["severity"] == "error"


@pytest.mark.field
@pytest.mark.parametrize(
    ("statement", "is_seen"),
    [
        ('kept = x.to("cpu", non_blocking=True).untyped_storage()', False),
        ('model.to("cpu", non_blocking=True); gpu.synchronize()', True),
        ('model.to("cpu").weight.sum()', True),
        ('y = x.to("cpu", non_blocking=True)[0]; gpu.synchronize(); y.sum()', True),
        ('x.to("cpu", non_blocking=True); gpu.synchronize()', True),
    ],
)
def test_a_download_that_cannot_be_followed_is_a_limit(project, statement, is_seen):
    result = project.check(f"{START}        model = torch.nn.Linear(2, 2).cuda(); {statement}")
    assert ("copy at main.py:8 was handed on" not in result.limits) == is_seen, result.limits


@pytest.mark.field
def test_an_offloaded_model_is_saved_by_safetensors_and_compiled(project):
    source = """
        from safetensors.torch import save_file
        model = torch.nn.Linear(8, 2).cuda().to("cpu", non_blocking=True)
        save_file(model.state_dict(), "early")
        gpu.synchronize()
        save_file(model.state_dict(), "late")

        @torch.compile(backend="eager", fullgraph=True)
        def forward(x):
            (y := model(x)).label = "kept"
            return y
        model.cuda()
        assert forward(x).label == "kept"
    """
    project.program(START + source)
    result = project.run(env=python_path(release("safetensors==0.7.0")))
    [finding] = result.findings
    assert (finding["rule"], result.problems) == ("stream-race", "")
    assert [note["line"] for note in finding["related"]] == [11, 10]


@pytest.mark.field
def test_on_ascend(project):
    check(project, ON_ANY_DEVICE, "2xascend")


@pytest.mark.field
def test_a_dependencys_work_that_has_most_likely_ended_is_a_warning(project):
    fill = "def fill(x, side):\n    with side:\n        x.fill_(2)\n"
    project.write("site-packages/library.py", fill)
    project.write("own.py", fill)
    body = """
        sys.path.append(os.path.abspath("site-packages"))
        from {} import fill
        fill(x, side)
        {}
        x.sum()  # reported: stream-race
    """
    wait = "main.synchronize()"
    cases = {"late": ("library", wait), "at_once": ("library", ""), "mine": ("own", wait)}
    findings = check(project, {name: body.format(*how) for name, how in cases.items()}, "2xh100")
    assert [findings[name]["severity"] for name in cases] == ["warning", "error", "error"]
