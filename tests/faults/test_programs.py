"""Programs that pull the ground from under the recorder."""

import os
import sys

import pytest
from faults.common import LATE, RECORD, add_small_torch


def test_closed_descriptors_are_the_programs_to_reuse(project):
    source = f"""
    os.closerange(0, 4096)
    files = [os.open(f"file{{n}}", os.O_CREAT | os.O_WRONLY) for n in range(8)]
    os.chdir("/")
    os.environ.clear()
    {LATE}
    in_fork(lambda: None)
    assert files == list(range(8)) and not any(os.fstat(file).st_size for file in files)
    """
    assert project.check(source, flags=RECORD).problems == ""


def test_clearenv_is_a_change_of_visibility(project):
    source = """
        driver.cuInit(0)  # reported: late-visibility
        ctypes.CDLL(None).clearenv()
        driver.cuInit(0)
    """
    project.check(source, env={"CUDA_VISIBLE_DEVICES": "1"})


@pytest.mark.parametrize(
    "launch",
    [
        "os.execve(os.open(python, os.O_RDONLY), [python, 'late.py'], {})",
        "libc.execle(python, python, b'late.py', None, (c_void_p * 1)())",
        "libc.clearenv(); libc.execl(python, python, b'late.py', None)",
        "libc.clearenv(); libc.execlp(python, python, b'late.py', None)",
        "os.waitpid(os.posix_spawnp(python, [python, 'late.py'], {}), 0)",
    ],
)
def test_every_way_to_exec_with_an_empty_environment(project, launch):
    project.program(LATE, "late.py")
    source = f"libc, python = ctypes.CDLL(None), os.fsencode(sys.executable)\n{launch}"
    assert project.check(source).problems == ""


def test_a_fork_that_python_does_not_know_of(project):
    source = """
        if ctypes.PyDLL(None).fork() == 0:
            os._exit(driver.cuInit(0))
        assert os.wait()[1] == 0
    """
    assert project.check(source).problems == ""


@pytest.mark.parametrize("flag", ["-I", "-S"])
def test_an_isolated_python_is_still_caught_by_the_driver(project, flag):
    command = sys.executable, flag, "-c", "import sys; sys.path.append('.'); import main"
    project.program(LATE)
    result = project.run(*command)
    assert ("late-visibility", "main.py", 2) in result.places
    assert "only its driver calls were seen" in result.problems


@pytest.mark.parametrize("flag", ["-I", "-S"])
def test_an_isolated_python_that_leaves_the_driver_alone(project, flag):
    result = project.run(sys.executable, flag, "-c", "")
    assert result.status == 0
    assert "without the Python recorder" in result.limits


def test_an_isolated_python_has_no_verdict_where_the_driver_cannot_stand_in(project):
    result = project.run(sys.executable, "-I", "-c", "", machine="2xascend")
    assert result.status == 3
    assert "without the Python recorder" in result.problems


def test_an_isolated_helper_is_not_worth_a_word(project):
    result = project.check("subprocess.run([sys.executable, '-I', '-c', ''], check=True)")
    assert result.problems + result.limits == ""


def test_a_python_that_goes_round_the_native_recorder(project):
    source = """
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **argv) { unsetenv("LD_PRELOAD"); execv(argv[1], argv + 1); }
    """
    wrapper = project.compile("wrapper", source, "-static")
    result = project.run(wrapper, sys.executable, "-c", "")
    assert result.status == 3
    assert "did not load dormant's native libraries" in result.problems


def test_a_limit_on_file_sizes_does_not_kill_the_program(project):
    result = project.run("sh", "-c", "ulimit -f 0; /bin/echo alive", flags=["--keep-status"])
    assert (result.status, result.stdout) == (0, "alive\n")
    assert "could not be written" in result.problems


needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")


@needs_root
@pytest.mark.parametrize(
    ("machine", "call"), [("2xh100", "driver.cuInit(0)"), ("cpu", "torch.xpu._lazy_init()")]
)
def test_a_worker_that_becomes_another_user(project, machine, call):
    add_small_torch(project)
    imports = "import socket, torch" if "torch" in call else ""  # while they can be read
    project.program(f"{imports}\nin_fork(lambda: (os.setuid(65534), {call}))")
    result = project.run(machine=machine)
    assert result.status == 3
    assert "could not be written" in result.problems


@needs_root
def test_another_user_that_leaves_the_device_alone(project):
    assert project.check("os.setuid(65534); in_fork(lambda: None)").problems == ""


def test_a_program_that_empties_the_temporary_folder(project):
    (project.folder / "tmp").mkdir()
    command = "sh", "-c", "rm -r tmp/*; exit 5"
    result = project.run(*command, flags=["--keep-status"], env={"TMPDIR": project.folder / "tmp"})
    assert result.status == 5
    assert "could not be written" in result.problems
