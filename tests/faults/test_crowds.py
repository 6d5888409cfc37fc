"""Many processes, many threads, and more than one dormant."""

import shutil
import subprocess
import sys

import pytest
from faults.common import LATE, RECORD, RUN, small_and_large
from support import python_path

from dormant import native


@pytest.mark.parametrize("count", small_and_large(20, 200))
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_many_processes_at_once(project, method, count):
    source = f"""
        import multiprocessing

        def work(index, gate):
            driver.cuInit(0)  # reported: late-visibility
            gate.wait()
            if index % 2:
                os.environ[VARIABLE] = "1"
            driver.cuDeviceGetCount(byref(number))

        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            gate = context.Barrier({count})
            workers = [context.Process(target=work, args=(i, gate)) for i in range({count})]
            [worker.start() for worker in workers]
            [worker.join() for worker in workers]
            print(*(worker.pid for worker in workers[1::2]))
    """
    result = project.check(source)
    accused = {origin["pid"] for origin in result.findings[0]["origins"]}
    assert accused == set(map(int, result.stdout.split()))
    assert result.problems == ""


@pytest.mark.parametrize("rounds", small_and_large(20, 1000))
def test_threads_racing_into_the_driver_with_forks_among_them(project, rounds):
    """Whichever thread wins, a spoiled child is put down to the line that they all ran."""
    project.program(f"""
        import warnings
        warnings.simplefilter("ignore")  # of forking with threads
        with_gil = ctypes.PyDLL("libcuda.so.1")

        def start(library):
            assert library.cuInit(0) == 0

        def use():
            os.write(1, b"%d " % driver.cuInit(0))

        def fork(_):
            in_fork(use)

        def race():
            gate = threading.Barrier(32)
            def enter(action, library):
                gate.wait()
                action(library)
            actions = [start, start, start, start, start, start, start, fork] * 4
            entries = zip(actions, [driver, driver, with_gil] * 11)
            threads = [threading.Thread(target=enter, args=entry) for entry in entries]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]

        for _ in range({rounds}):
            in_fork(race)
    """)
    result = project.run(flags=["--timeout", "500"])
    answers = result.stdout.split()
    assert (len(answers), result.problems, result.stderr) == (4 * rounds, "", "")
    assert result.places == [("fork-after-init", "main.py", 7)]
    assert result.findings[0]["processes"] == answers.count("3")


@pytest.mark.parametrize("forks", small_and_large(50, 2000))
def test_forks_while_other_threads_have_their_stacks_read(project, forks):
    """Each of these writes is made without the GIL, so a helper thread joins Python to read it."""
    source = f"""
        import warnings
        warnings.simplefilter("ignore")  # of forking with threads
        sys.setswitchinterval(1e-4)
        libc, is_done = ctypes.CDLL(None), threading.Event()

        def write():
            while not is_done.is_set():
                libc.setenv(b"RANK", b"0", 1)

        libc.setenv(b"RANK", b"0", 1)
        for _ in range(6):
            threading.Thread(target=write).start()
        for _ in range({forks}):
            in_fork(lambda: None)
        is_done.set()
    """
    assert project.check(source, flags=["--timeout", "500"]).problems == ""


@pytest.mark.parametrize("rounds", small_and_large(30, 1000))
def test_a_write_while_other_threads_hammer_the_driver(project, rounds):
    source = f"""
        def hammer(has_started, is_written):
            while not is_written.is_set():
                driver.cuDeviceGetCount(byref(number))
                has_started.set()
            driver.cuDeviceGetCount(byref(number))

        def race():
            driver.cuInit(0)  # reported: late-visibility
            events = has_started, is_written = threading.Event(), threading.Event()
            threads = [threading.Thread(target=hammer, args=events) for _ in range(3)]
            [thread.start() for thread in threads]
            has_started.wait()
            ctypes.CDLL(None).setenv(VARIABLE.encode(), b"1", 1)
            is_written.set()
            [thread.join() for thread in threads]

        for _ in range({rounds}):
            in_fork(race)
    """
    assert project.check(source).findings[0]["processes"] == rounds


def test_two_runs_at_once_in_one_folder(project):
    meet = "print(flush=True); input()\n"
    project.program(f"    {meet}{LATE}", "guilty.py")
    project.program(f"{meet}driver.cuInit(0)", "innocent.py")
    runs = [
        subprocess.Popen(
            [*RUN, *RECORD, "--", sys.executable, script],
            cwd=project.folder,
            env=project.environ,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )
        for script in ("guilty.py", "innocent.py")
    ]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.communicate(b"\n")
    assert [run.returncode for run in runs] == [1, 0]
    assert project.assert_as_marked(project.judge("report", "recording")).problems == ""


@pytest.mark.parametrize("is_another_install", [False, True])
def test_dormant_inside_dormant(project, is_another_install):
    """The inner one has its own machine and verdict, and the outer one says what it gave up."""
    project.program(f"{LATE}    print(number.value)")
    path = ""
    if is_another_install:
        shutil.copytree(native.PACKAGE, project.folder / "other" / "dormant")
        path = f"PYTHONPATH={python_path(project.folder / 'other')['PYTHONPATH']}"
    inner = f"{path} python -m dormant run --machine 4xt4 --format concise -- python main.py"
    result = project.run("sh", "-c", f"{inner}; echo $?")
    assert result.stdout.split() == ["4", "1"]
    assert result.stderr.startswith("main.py:2: error[late-visibility]")
    assert (result.status, result.findings) == (0, [])
    assert "a dormant of its own" in result.limits
