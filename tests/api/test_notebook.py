"""In a real Jupyter kernel, reached over Unix sockets."""

import pytest
from jupyter_client import KernelManager


@pytest.fixture
def machine():
    return "2xh100"


@pytest.fixture
def cell(project, tmp_path_factory, machine):
    sockets = tmp_path_factory.mktemp("k") / "s"  # short, as the path of a socket must be
    manager = KernelManager(transport="ipc", ip=str(sockets))
    env = {**project.environ, "IPYTHONDIR": str(project.folder)}
    manager.start_kernel(cwd=project.folder, env=env)
    client = manager.client()
    client.start_channels()

    def run(code):
        texts = []
        reply = client.execute_interactive(
            code, timeout=120, output_hook=lambda m: texts.append(m["content"].get("text", ""))
        )
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(texts)

    try:
        client.wait_for_ready(60)
        assert run(f"import dormant; dormant.simulate({machine!r})\n%load_ext dormant") == ""
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_it_warns_where_it_hurts_and_names_the_earlier_cell(project, cell):
    project.write("guilty.py", "import torch\ntorch.cuda.is_available()")
    assert cell("import multiprocessing, os, torch\ntorch.cuda.device_count()") == ""
    assert cell("x = 1\nimport guilty") == ""
    assert cell("os.environ['CUDA_VISIBLE_DEVICES'] = '0,1'") == ""
    fork = "p = multiprocessing.get_context('fork').Process(target={}); p.start(); p.join()"
    assert "dormant:" not in cell(fork.format("int"))

    origin = (
        f"started in cell [3] at line 2 (`import guilty`), through {project.folder}/guilty.py:2"
    )
    late = cell("%env CUDA_VISIBLE_DEVICES=1")
    assert "warning[late-visibility]: CUDA_VISIBLE_DEVICES now asks for cuda device 1" in late
    assert origin in late
    assert cell("x = 2") == ""
    spoiled = cell(fork.format("torch.cuda.current_device"))
    assert "warning[fork-after-init]" in spoiled
    assert origin in spoiled

    assert cell("%unload_ext dormant\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'") == ""


def test_a_native_start_and_a_pool(cell):
    cell("import ctypes, os\nctypes.CDLL('libcuda.so.1').cuInit(0)")
    cell("def where(_):\n    return dormant.devices()[0].physical_index")
    assert cell("with dormant.DevicePool() as p: print(sorted(p.map(where, 'ab')))") == "[0, 1]\n"
    assert "in cell [2], by native code" in cell("os.environ['CUDA_VISIBLE_DEVICES'] = '1'")


@pytest.mark.parametrize("machine", ["2xmi300x"])
def test_amds_first_variable_hides_a_device_that_the_driver_has(cell):
    cell("import os, torch\ntorch.cuda.init()")
    late = cell("os.environ['ROCR_VISIBLE_DEVICES'] = '1'")
    assert "asks for cuda device 1, but this kernel keeps cuda device 0, cuda device 1" in late


@pytest.mark.parametrize("opening", ["\n\n", "%%time\nx = 1\n"])
@pytest.mark.field
def test_a_start_with_every_device_hidden_and_its_line_in_the_cell(cell, opening):
    cell("import torch\n%env CUDA_VISIBLE_DEVICES=")
    assert "dormant:" not in cell(f"{opening}torch.cuda.is_available()")
    late = cell("%env CUDA_VISIBLE_DEVICES=0")
    assert "keeps no device" in late
    assert "in cell [3] at line 3 (`torch.cuda.is_available()`)" in late
