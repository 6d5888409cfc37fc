"""Watching changes nothing."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from support import DORMANT, python_path

from dormant.events.kinds import VariableWrite
from dormant.recording.reader import read_folders

RUN = [*DORMANT, "run", "--machine", "2xh100"]


def assert_same_when_watched(project, source, **options):
    project.write("main.py", source)
    plain = project.execute(sys.executable, "main.py", **options)
    watched = project.run(flags=["--keep-status"], **options)
    assert plain.stdout
    assert (watched.stdout, watched.stderr) == (plain.stdout, plain.stderr)
    assert watched.status == plain.returncode
    return plain.stdout


def test_streams_modules_descriptors_and_signals(project):
    source = """
        import sys
        print([name for name in sys.modules if not name.startswith("_dormant")], sys.path, sys.argv)
        import os, signal
        print(sys.stdin.read(), os.listdir("/proc/self/fd"), len(os.listdir("/proc/self/task")))
        print([signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(0, []))
        print("to stderr", file=sys.stderr)
        sys.exit(7)
    """
    assert "typed" in assert_same_when_watched(project, source, input="typed")


def test_a_json_module_of_the_programs_own(project):
    project.write("app/json.py", "print('their json')")
    source = """
        import os, json
        os.environ["CUDA_VISIBLE_DEVICES"] = 'quote " slash \\\\ line \\n caf\\xe9 \\udcff'
    """
    project.write("app/main.py", source)
    result = project.run(sys.executable, "app/main.py", flags=["--record", "recording"])
    assert (result.status, result.stdout) == (0, "their json\n")
    run = read_folders([project.folder / "recording"])[0]
    [write] = (write for write in run.events(VariableWrite) if not write.is_native)
    assert write.value == 'quote " slash \\ line \n caf\xe9 \udcff'


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "POSIX"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_locale_is_the_users_and_not_the_one_that_python_chose(project, locale):
    project.environ = {
        k: v for k, v in project.environ.items() if not k.startswith(("LC_", "LANG"))
    }
    result = project.run("sh", "-c", "echo $LC_CTYPE", env=locale)
    assert result.stdout.split() == list(locale.values())


def test_the_users_sitecustomize_path_and_preload(project):
    project.write("site/sitecustomize.py", "print('their sitecustomize')")
    project.write("site/theirs.py", "")
    library = project.compile("libtheirs.so", "int answer(void) { return 42; }", "-shared")
    source = """
        import ctypes, sitecustomize, theirs
        print(sitecustomize.__file__, ctypes.CDLL(None).answer())
    """
    project.write("main.py", source)
    result = project.run(env={**python_path("site"), "LD_PRELOAD": library})
    # The first line is printed by dormant's own interpreter.
    assert result.stdout.splitlines()[1:] == [
        "their sitecustomize",
        f"{project.folder}/site/sitecustomize.py 42",
    ]


def test_torch_looks_and_compiles_the_same(project):
    source = """
        import dormant; dormant.simulate("2xh100")
        import inspect, pickle, sys, torch, traceback
        function = torch.cuda.set_device
        print(function.__module__, function.__qualname__, inspect.signature(function))
        print(pickle.loads(pickle.dumps(function)) is function, type(torch.cuda.__loader__))
        try:
            torch.cuda.set_device("cpu")
        except ValueError:
            print(len(traceback.format_exc().splitlines()) if sys.version_info >= (3, 11) else 0)

        def step(x):
            torch.accelerator.set_device_index(0)
            return x + torch.cuda.is_available() + torch.cuda.device_count()

        print(torch._dynamo.optimize("eager")(step)(torch.ones(1)))  # torch.compile would not trace
        print(dict(torch._dynamo.utils.counters["stats"]))
    """
    assert "tensor([4.])" in assert_same_when_watched(project, source)


def test_the_command_keeps_the_terminal_and_gets_ctrl_c_once(project):
    source = """
        import os, signal, time
        caught = []
        signal.signal(signal.SIGINT, lambda *_: caught.append(1))
        print("ready", all(map(os.isatty, (0, 1, 2))), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
        while not caught:
            time.sleep(0.01)
        time.sleep(0.5)
        print("caught", len(caught))
    """
    project.write("main.py", source)
    terminal, other_end = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", *RUN, "--", sys.executable, "main.py"],
        cwd=project.folder,
        env={**project.environ, "TERM": "xterm"},
        **dict.fromkeys(["stdin", "stdout", "stderr"], other_end),
    )
    os.close(other_end)
    with open(terminal, "rb", buffering=0) as screen:
        assert screen.readline().split() == [b"ready", b"True", b"True"]
        os.write(terminal, b"\x03")
        assert screen.readline().rstrip().endswith(b"caught 1")
        assert b"No findings" in screen.readline()
        assert process.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_command_and_the_report_still_comes(project, number):
    project.program("""
        import time
        driver.cuInit(0)
        os.environ[VARIABLE] = "1"
        driver.cuInit(0)
        print("ready", flush=True)
        time.sleep(60)
    """)
    with subprocess.Popen(
        [*RUN, "--keep-status", "--", sys.executable, "main.py"],
        cwd=project.folder,
        env=project.environ,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        text=True,
        **dict.fromkeys(["stdout", "stderr"], subprocess.PIPE),
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(number)
        assert "error[late-visibility]" in process.communicate()[1]
    assert process.returncode == 128 + number
