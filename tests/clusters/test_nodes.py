"""`dormant run --nodes`."""

import json
import sys

import pytest

TWO_NODES = {"flags": ["--nodes", 2]}


@pytest.mark.parametrize("machine", ["2xh100", "2xascend", "cpu"])
def test_each_node_has_a_name_that_the_others_can_reach(project, machine):
    source = """
        import json, platform, socket
        names = {socket.gethostname(), platform.node(), subprocess.getoutput("env -i uname -n")}
        found = {socket.gethostbyname("node1"), *socket.gethostbyname_ex("node0")[2]}
        job = [os.environ[name] for name in ("PET_NNODES", "PET_NODE_RANK", "NODE_RANK")]
        os.write(1, f"{json.dumps([*names, *found, *job])}\\n".encode())
        """
    result = project.check(source, machine=machine, **TWO_NODES)
    assert sorted(map(json.loads, result.stdout.splitlines())) == [
        [f"node{n}", "127.0.0.1", "2", str(n), str(n)] for n in range(2)
    ]


def test_a_finding_names_its_node(project):
    source = """
        if os.environ["NODE_RANK"] == "1":
            driver.cuInit(0)  # reported: late-visibility
        os.environ[VARIABLE] = "1"
        driver.cuInit(0)
        runtime.cudaFree(None)
        """
    project.check(source, **TWO_NODES)
    report = project.dormant("run", "--nodes", 2, "--", sys.executable, "main.py").stderr
    assert "node0" not in report


def test_a_node_that_fails_ends_the_job(project):
    project.program(
        "import time\nsys.exit(7) if os.environ['NODE_RANK'] == '1' else time.sleep(999)"
    )
    assert project.run(flags=["--nodes", 2, "--keep-status"]).status == 7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--nodes", 0, "--", "true"], "'0' is not a number from 1 to 64"),
        (["--nodes", 2, "--machine", "real", "--", "true"], "needs a simulated machine"),
        (["--nodes", 2, "--", "torchrun", "--standalone", "a.py"], "--standalone"),
    ],
)
def test_what_cannot_be_a_job(project, arguments, cause):
    done = project.dormant("run", *arguments)
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.field
@pytest.mark.parametrize(("gpus", "model", "kind"), [(4, "h100", "cuda"), (2, "ascend", "npu")])
def test_torchrun_forms_one_job(project, gpus, model, kind):
    source = f"""
        import socket, torch, torch.distributed as dist
        device = torch.device({kind!r}, int(os.environ["LOCAL_RANK"]))
        torch.get_device_module(device).set_device(device)
        dist.init_process_group({"nccl" if kind == "cuda" else "hccl"!r})
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).to(device))
        model(torch.full((1, 2), float(dist.get_rank()), device=device)).sum().backward()
        hosts = [None] * {2 * gpus}
        dist.all_gather_object(hosts, socket.gethostname(), dist.new_group(backend="gloo"))
        assert hosts == ["node0"] * {gpus} + ["node1"] * {gpus}
        assert model.module.weight.grad.tolist() == [[{gpus - 0.5}] * 2]
        dist.destroy_process_group()
        """
    command = "torchrun", "--nproc-per-node", gpus, "main.py"
    project.check(source, *command, machine=f"{gpus}x{model}", **TWO_NODES)
