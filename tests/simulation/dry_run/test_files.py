"""A dry run leaves every real file as it was, and no checkpoint of its own."""

import os
import signal
import subprocess
import sys
import time

import pytest
from faults.common import mount, small_and_large
from support import DORMANT, python_path, release

SAVES = """
    import io, pickle, shutil, torch, torch.distributed.checkpoint as dcp
    from safetensors.torch import load_file, save_file
    state = {"weight": torch.randn(16384, 16384, device="cuda"), "step": torch.tensor(7)}
    for name in ("real.pt", "new.pt"):
        torch.save(state, name)
        assert torch.load(name)["step"] == 7
    for name in ("real.safetensors", "new.safetensors"):
        save_file(state, name)
        loaded = load_file(name, "cuda")
        assert loaded["step"] == 7 and loaded["weight"].shape == (16384, 16384)
    torch.save(state, "draft")
    os.replace("draft", "replaced.pt")
    assert torch.load("replaced.pt")["step"] == 7
    for name in ("sharded", "out/step-2"):
        dcp.save(state, checkpoint_id=name)
    again = {"step": torch.tensor(0)}
    dcp.load(again, checkpoint_id="sharded")
    assert again["step"] == 7
"""
OTHER_CHANGES = """
    small = {"weight": state["weight"][:4, :4].clone()}
    for name in ("opened.pt", "opened-new.pt"):
        with open(name, "wb") as file:
            torch.save(small, file)
    torch.save(small, "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(small, buffer := io.BytesIO())
    os.makedirs("runs/checkpoint-9")
    os.makedirs("runs/checkpoint-9/pooling")
    open("runs/latest_step.txt", "w").write("9")
    pickle.dump({"config": list(range(99)), "model": small}, open("pickled.pkl", "wb"))
    assert pickle.load(open("pickled.pkl", "rb"))["model"]["weight"].shape == (4, 4)
    assert torch.load("legacy.pt", weights_only=False)["weight"].shape == (4, 4)
    with __import__("gzip").open("packed.pt.gz", "wb") as file:
        torch.save(small, file)
    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), "exported.pt2")
    for name in ("real.pt", "opened.pt"):
        loaded = torch.load(name)
        torch.save(loaded, name if name == "real.pt" else open(name, "wb"))
        assert loaded["weight"].sum().isfinite()
    os.replace("last.pt", "last.pt.bak")
    torch.save(small, "last.pt")
    os.rename("runs/checkpoint-3", "runs/kept")
    open("runs/checkpoint-9/state.json", "w").write("{}")
    open("runs/checkpoint-9/model.bin", "wb").write(buffer.getvalue())
    shutil.copy("runs/checkpoint-9/model.bin", "best.pt")
    shutil.rmtree("runs/checkpoint-1")
    os.rename("runs/checkpoint-2", "runs/old")
    open("runs/old/model.bin", "w").write("garbage")
    shutil.rmtree("runs/old")
    open("runs/latest", "w").write("checkpoint-9")
    open("train.log", "a").write(" and more")
    open("metrics.json", "w").write("new")
    import resource
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20
"""
REAL = (
    *("real.pt", "real.safetensors", "replaced.pt", "opened.pt", "best.pt", "train.log"),
    *("sharded/.metadata", "sharded/__0_0.distcp", "runs/latest", "exported.pt2", "last.pt"),
    "runs/checkpoint-3/model.bin",
    *("runs/checkpoint-1/model.bin", "runs/checkpoint-2/model.bin"),
)


def contents(project):
    paths = (p for p in project.folder.rglob("*") if "__pycache__" not in p.parts)
    return {
        str(path.relative_to(project.folder)): path.is_file() and path.read_bytes()
        for path in paths
        if path.name != "report.json"
    }


@pytest.fixture
def env(project):
    for name in REAL:
        project.write(name, f"the real {name}")
    project.write("runs/checkpoint-1/_SUCCESS", "")
    return python_path(release("safetensors==0.7.0"))


def test_checkpoints_are_discarded_and_originals_kept(project, env):
    project.program(SAVES + OTHER_CHANGES)
    before = contents(project)
    flags = "--dry-run", "--memory-snapshot", "real.pickle"
    result = project.run(flags=flags, env=env)
    assert result.status == 0, result.stderr
    (project.folder / "real.pickle").unlink()
    changes = {"train.log": b"the real train.log and more", "metrics.json": b"new"}
    assert contents(project) == before | changes
    assert "checkpoints were discarded: " in result.limits
    assert "was put back: best.pt, last.pt, opened.pt" in result.limits


SHELL = """
    set -e
    rm -r runs/checkpoint-1
    find runs/checkpoint-2 -type f -delete
    mv runs/checkpoint-3 runs/kept
    mv -f best.pt last.pt
    cp real.safetensors opened.pt
    echo checkpoint-9 > runs/latest
    sed -i s/real/new/ replaced.pt
    ln -sf train.log exported.pt2
    env -i /bin/rm sharded/.metadata
    ./writer real.pt
    echo " and more" >> train.log
    echo new > "$(mktemp -d)/scratch" && echo new > metrics.json && echo shown > /dev/stdout
    cat real.pt runs/latest
"""
WRITER = """
    #include <stdio.h>
    int main(int count, char **words) { return fputs("from C ", fopen(words[1], "w")) < 0; }
"""


def test_what_a_shell_and_compiled_code_change_is_put_back(project, env, tmp_path_factory):
    project.compile("writer", WRITER)
    project.write("job.sh", SHELL)
    before = contents(project)
    scratch = {"TMPDIR": tmp_path_factory.mktemp("scratch")}
    result = project.run("bash", "job.sh", flags=["--dry-run"], env=scratch)
    assert (result.status, result.stdout) == (0, "shown\nfrom C checkpoint-9\n"), result.stderr
    changes = {"train.log": b"the real train.log and more\n", "metrics.json": b"new\n"}
    assert contents(project) == before | changes


def test_a_database_is_not_given_an_old_journal(project):
    source = """
        import sqlite3
        with sqlite3.connect("runs.db") as database:
            database.execute("pragma journal_mode = wal")
            database.execute("create table if not exists runs (name)")
            database.execute("insert into runs values ('one')")
        print(database.execute("select count(*) from runs").fetchone()[0], flush=True)
        os._exit(0) if sys.argv[1:] else database.close()
    """
    project.program(source)
    project.execute(sys.executable, "main.py", "and leave the journal")
    assert project.run(flags=["--dry-run"]).stdout == "2\n"
    assert project.execute(sys.executable, "main.py").stdout == "3\n"


@pytest.mark.parametrize("count", small_and_large(20, 200))
def test_many_processes_change_files_at_once(project, count):
    for number in range(count):
        project.write(f"shards/{number}.bin", f"the real {number}")
    source = f"""
        import multiprocessing

        def work(index):
            driver.cuInit(0)  # reported: late-visibility
            gate.wait()
            os.remove(f"shards/{{index}}.bin")
            open("shards/0.bin", "w").close()
            os.environ[VARIABLE] = "1"
            driver.cuInit(0)

        fork = multiprocessing.get_context("fork")
        gate = fork.Barrier({count})
        workers = [fork.Process(target=work, args=[index]) for index in range({count})]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
        sys.exit(any(worker.exitcode for worker in workers))
    """
    project.program(source)
    before = contents(project)
    result = project.assert_as_marked(project.run(flags=["--dry-run"]))
    assert (len(result.findings[0]["origins"]), result.problems) == (count, "")
    assert contents(project) == before


def test_with_a_full_disk_nothing_is_changed_that_could_not_be_put_back(project, env):
    source = """
        os.remove("best.pt")
        with open(os.path.join(os.environ["TMPDIR"], "filler"), "wb", buffering=0) as filler:
            while filler.write(bytes(4096)) and os.statvfs(filler.name).f_bavail:
                pass
        for attempt in range(2):
            print(subprocess.run(["rm", "real.pt"]).returncode)
    """
    project.program(source)
    project.environ["TMPDIR"] = str(mount(project, "size=256k", "disk"))
    before = contents(project)
    result = project.run(flags=["--dry-run"])
    assert (result.status, result.stdout) == (3, "1\n1\n")
    assert "No space left" in result.stderr
    assert contents(project) == before


def started(project, env, source):
    project.program(source + "    print(flush=True)\n    __import__('time').sleep(100)")
    before = contents(project)
    command = [*DORMANT, "run", "--dry-run", "--machine", "h100", "--", sys.executable, "main.py"]
    options = {"cwd": project.folder, "env": project.environ | env, "stdout": subprocess.PIPE}
    # A suite that runs in the background has inherited an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    launcher = subprocess.Popen(command, **options, start_new_session=True)
    assert launcher.stdout.readline()
    return launcher, before


@pytest.mark.field
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_stopped_is_undone(project, env, number):
    launcher, before = started(project, env, SAVES + OTHER_CHANGES)
    os.killpg(launcher.pid, number)
    assert launcher.wait()
    for _ in range(100):
        if not any(project.folder.glob(".dormant-*")):
            break
        time.sleep(0.1)
    assert contents(project).keys() == before.keys() | {"metrics.json"}
    assert all(contents(project)[name] == before[name] for name in REAL if name != "train.log")


@pytest.mark.field
def test_with_nobody_left_to_undo_no_checkpoint_is_garbage(project, env):
    launcher, before = started(project, env, SAVES)
    with open(f"/proc/{launcher.pid}/task/{launcher.pid}/children") as children:
        for pid in (*map(int, children.read().split()), launcher.pid):
            os.kill(pid, signal.SIGKILL)
    launcher.wait()
    files = {name: data for name, data in contents(project).items() if data}
    assert files == {name: data for name, data in before.items() if data}
