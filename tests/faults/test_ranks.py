"""Ranks that die or hang, and the memory that they share."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from faults.common import RECORD, RUN, mount
from support import marked_places

pytestmark = pytest.mark.field

JOB = """
import multiprocessing, time, torch, torch.distributed as dist

def work(rank):
    open(f"pid.{{os.getpid()}}", "w").close()
    torch.cuda.set_device(rank)
    os.environ[VARIABLE] = "1"  # reported: late-visibility
    dist.init_process_group("nccl", f"file://{{os.getcwd()}}/store", world_size=2, rank=rank)
    x = torch.ones(4, device="cuda")
    dist.all_reduce(x)
    for _ in range(99):  # so that a finding, which lists them, needs another block of the disk
        dist.all_reduce(x, dist.ReduceOp.MAX)
    if rank == 1:
        {fault}
    dist.all_reduce(x), dist.all_reduce(x), os.write(1, b"summed %.1f " % x[0].item())

def tidily(rank):
    try:
        work(rank)
    finally:
        dist.destroy_process_group()

ranks = [multiprocessing.get_context("fork").Process(target={target}, args=(r,)) for r in range(2)]
[rank.start() for rank in ranks]
[rank.join() for rank in ranks]
"""
LATE_WRITE = 'os.environ[VARIABLE] = "1"  # reported: late-visibility'
STAYS_AWAY = "time.sleep(999)"


@pytest.fixture(autouse=True)
def nothing_is_left_behind(project):
    project.environ["TMPDIR"] = str(scratch := project.folder / "tmp")
    scratch.mkdir()
    yield
    pids = [int(path.suffix[1:]) for path in project.folder.glob("pid.*")]
    assert len(pids) >= 2

    def remains():
        processes = [pid for pid in pids if Path(f"/proc/{pid}/cwd").exists()]
        shared = [path for pid in pids for path in Path("/dev/shm").glob(f"*_{pid}_*")]
        return [*processes, *shared, *scratch.glob("dormant*")]

    deadline = time.monotonic() + 60  # what tidies up after a killed dormant cannot be waited for
    while remains() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not remains()


@pytest.fixture(params=["with a finding", "otherwise clean"])
def job(request, project):
    """Return a function that writes the job. Its launcher ignores how the ranks end."""

    def write(fault, target="work"):
        source = JOB.format(fault=fault, target=target)
        if request.param == "otherwise clean":
            source = source.replace(LATE_WRITE, "pass")
        project.program(source)

    return write


def assert_disturbed(project, result):
    """Expect the finding that came before the fault, if there was one, and never status 0."""
    assert result.places == marked_places(project.folder), result.stderr
    assert result.problems
    assert result.status == (1 if result.findings else 3)


def start_until_a_rank_waits(project):
    options = {"cwd": project.folder, "env": project.environ, "start_new_session": True}
    # A suite that runs in the background has inherited an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    command = [*RUN, *RECORD, "--timeout", "300", "--", sys.executable, "main.py"]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    # Rank 0 records where it is once it has waited for a while.
    files = lambda: (project.folder / "recording").glob("*.jsonl")  # noqa: E731
    while run.poll() is None and not any(b"no collective" in file.read_bytes() for file in files()):
        time.sleep(0.1)
    return run


def test_a_rank_killed_inside_a_collective(project, job):
    job("dist.all_reduce(x, async_op=True), os.kill(os.getpid(), 9)")
    result = project.run(flags=["--timeout", 300])
    assert "remote process exited" in result.stderr
    assert_disturbed(project, result)


@pytest.mark.parametrize("target", ["work", "tidily"])
def test_ctrl_c_while_a_rank_waits(project, job, target):
    job(STAYS_AWAY, target)
    with start_until_a_rank_waits(project) as run:
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        run.communicate(timeout=120)
    result = project.judge("report", "recording")
    assert run.returncode == result.status
    assert_disturbed(project, result)


def test_dormant_killed_while_a_rank_waits(project, job):
    job(STAYS_AWAY)
    with start_until_a_rank_waits(project) as run:
        run.kill()
        run.communicate(timeout=120)  # which ends when the ranks have
    result = project.judge("report", "recording")
    assert "has no end" in result.problems
    assert_disturbed(project, result)


def test_a_disk_that_fills_up_before_the_ranks_disagree(project, job):
    project.environ["TMPDIR"] = str(mount(project, "size=256k", "disk"))
    job("os.system('cat /dev/zero > $TMPDIR/filler'), dist.all_reduce(x[1:])")
    result = project.run(flags=["--timeout", 300])
    assert "do not match" in result.stderr
    assert "Is its disk full?" in result.problems
    assert_disturbed(project, result)


def test_two_hundred_children_while_a_rank_waits(project):
    child = """
        open(f"pid.{os.getpid()}", "w").close()
        driver.cuInit(0)  # reported: late-visibility
        os.environ[VARIABLE] = "0"
        driver.cuDeviceGetCount(byref(number))
        print(flush=True), sys.stdin.read()
    """
    crowd = """
        def run():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            children = [subprocess.Popen([sys.executable, "child.py"], **pipes) for _ in range(200)]
            [child.stdout.readline() for child in children]  # so that all are alive at once
            [child.communicate() for child in children]
    """
    project.program(child, "child.py")
    project.program(crowd, "crowd.py")
    source = JOB.format(fault="import crowd; crowd.run()", target="tidily")
    result = project.check(source.replace(LATE_WRITE, "pass"), flags=["--timeout", 500])
    assert (result.findings[0]["processes"], result.problems) == (200, "")
    assert result.stdout.count("summed 8.0") == 2


def test_the_owner_of_shared_device_memory_is_killed(project):
    source = """
        import time, torch, torch.multiprocessing as mp

        def own(queue):
            open(f"pid.{os.getpid()}", "w").close()
            queue.put(tensor := torch.full((4,), 7.0, device="cuda"))
            time.sleep(999)

        if __name__ == "__main__":
            open(f"pid.{os.getpid()}", "w").close()
            context = mp.get_context("spawn")
            owner = context.Process(target=own, args=(queue := context.SimpleQueue(),))
            owner.start()
            tensor = queue.get()
            owner.kill(), owner.join()
            print(tensor.tolist())
            sys.exit(owner.exitcode)
        """
    project.program(source)
    result = project.run()
    assert (result.status, result.findings) == (3, [])
    assert result.stdout == "[7.0, 7.0, 7.0, 7.0]\n"
