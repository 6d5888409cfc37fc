"""Several launchers whose recordings make one report, as on a cluster."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import DORMANT, marked_places

RECORD = [*DORMANT, "run", "--machine", "4xh100", "--record"]


def on_host(project, name):
    """A command prefix that gives a host name and process numbers of its own."""
    prefix = ["unshare", "--map-root-user", "--uts", "--pid", "--fork", "--mount-proc"]
    prefix += ["sh", "-c", f'hostname {name} && exec "$@"', "sh"]
    if project.execute("sh", "-c", '"$@"', "sh", *prefix, "true").returncode:
        pytest.skip("standing in for another host needs `unshare` and user namespaces")
    return prefix


def slurm_task(rank, tasks, per_host):
    return {"SLURM_PROCID": rank, "SLURM_NTASKS": tasks, "SLURM_LOCALID": rank % per_host}


def report_as_marked(project, *folders):
    result = project.judge("report", *folders)
    assert (result.places, result.problems) == (marked_places(project.folder), "")
    return result


@pytest.mark.field
def test_two_torchrun_agents(project):
    project.program("""
        import torch, torch.distributed as distributed
        torch.cuda.is_available()  # reported: late-visibility
        os.environ[VARIABLE] = os.environ["LOCAL_RANK"]
        distributed.init_process_group("gloo")
        seen = torch.tensor(torch.cuda.current_device() + 1)
        distributed.all_reduce(seen)
        distributed.destroy_process_group()
        print(int(seen))
    """)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

    def agent(node):
        command = f"torchrun --nnodes 2 --nproc-per-node 1 --node-rank {node} --master-port {port}"
        command += " --master-addr 127.0.0.1 --local-addr 127.0.0.1 main.py"
        loopback = {"GLOO_SOCKET_IFNAME": "lo"}
        return project.execute(*RECORD, f"node{node}", "--", *command.split(), env=loopback)

    with ThreadPoolExecutor() as pool:
        assert [done.stdout for done in pool.map(agent, [0, 1])] == ["2\n", "2\n"]
    (finding,) = report_as_marked(project, "node0", "node1").findings
    assert finding["processes"] == 2
    assert "ranks 0-1" in project.dormant("report", "node0", "node1").stdout


def test_hosts_share_a_folder_and_process_numbers(project):
    project.program("""
        if os.environ["SLURM_PROCID"] == "1":
            driver.cuInit(0)  # reported: fork-after-init
        in_fork(lambda: driver.cuInit(0))
        print(os.getpid())
    """)
    pids = set()
    for rank, host in enumerate(["gpu-a.rack1", "gpu-b.rack1"]):
        command = *on_host(project, host), *RECORD, "job", "--", sys.executable, "main.py"
        pids.add(project.execute(*command, env=slurm_task(rank, 2, 1)).stdout)
    assert len(pids) == 1
    report_as_marked(project, "job")
    text = project.dormant("report", "job").stdout
    assert "in a child of rank 1 on gpu-b.rack1" in text
    assert "gpu-a.rack1" not in text


@pytest.mark.field
def test_64_ranks_make_one_finding(project):
    project.program("""
        driver.cuInit(0)  # reported: late-visibility
        os.environ[VARIABLE] = str(int(os.environ["RANK"]) % 4)
        runtime.cudaGetDeviceCount(byref(number))
    """)
    for node in range(2):
        ranks = f"$(seq {32 * node} {32 * node + 31})"
        script = f"for r in {ranks}; do RANK=$r WORLD_SIZE=64 python main.py; done"
        project.execute(*RECORD, "job", "--", "sh", "-c", script)
    (finding,) = report_as_marked(project, "job").findings
    assert finding["processes"] == 64


def run_tasks(project, masks):
    for rank, mask in enumerate(masks):
        environ = {**slurm_task(rank, len(masks), len(masks)), "CUDA_VISIBLE_DEVICES": mask}
        done = project.execute(*RECORD, "job", "--", sys.executable, "main.py", env=environ)
    return done


def test_tasks_that_share_their_gpus_and_never_choose(project):
    project.program("runtime.cudaFree(None)  # reported: stray-context")
    assert run_tasks(project, ["2,3", "2,3"]).returncode == 1
    report_as_marked(project, "job")


def test_tasks_with_gpus_of_their_own_may_use_the_default(project):
    project.program("runtime.cudaFree(None)")
    assert run_tasks(project, ["0,1", "2,3"]).returncode == 0
    assert report_as_marked(project, "job").status == 0


def test_a_task_that_was_killed_with_its_launcher_leaves_no_verdict(project):
    project.program("""
        if os.environ["SLURM_PROCID"] == "1":
            os.kill(os.getppid(), 9)
    """)
    run_tasks(project, ["0", "1"])
    result = project.judge("report", "job")
    assert result.status == 3
    assert "has no end" in result.problems


def test_workers_that_end_one_after_another_are_waited_for(project):
    project.program("""
        import time
        for delay in (1, 2, 3):
            if os.fork() == 0:
                time.sleep(delay)
                os._exit(0)
    """)
    assert project.run().status == 0


def test_record_becomes_the_command(project):
    project.program("""
        driver.cuInit(0)  # reported: fork-after-init
        in_fork(lambda: driver.cuInit(0))
        print(os.getpid(), flush=True)
        os.kill(os.getpid(), 9)
    """)
    command = [*DORMANT, "record", "--machine", "t4", "job", "--", sys.executable, "main.py"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.folder, env=project.environ, **streams) as worker:
        assert worker.communicate() == (f"{worker.pid}\n", "")
    assert "does not see how a command ends" in report_as_marked(project, "job").limits


def test_record_simulates_nothing_unasked(project):
    assert project.dormant("record", "job", "--", "true").returncode == 0
    (head,) = (project.folder / "job").glob("*.run.jsonl")
    assert json.loads(head.read_text().splitlines()[0])["machine"] == "real"


@pytest.mark.parametrize("rest", [[], ["--", "no-such-program"], ["--machine", "t4", "--", "true"]])
def test_record_misused(project, rest):
    assert project.dormant("record", "job", *rest).returncode == 2
    assert not (project.folder / "job").exists()
