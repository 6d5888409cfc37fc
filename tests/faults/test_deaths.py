"""A program, or dormant itself, ends at a bad moment."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest
from faults.common import LATE, RECORD, RUN, add_small_torch
from support import DORMANT

from dormant.events.kinds import DeviceCall
from dormant.recording.reader import read_folders
from dormant.rules.diagnose import diagnose

DEATHS = {
    "kill": "os.kill(os.getpid(), 9)",
    "segfault": "ctypes.string_at(1)",
    "exit": "os._exit(0)",
    "interrupt": "raise KeyboardInterrupt",
}

# Each child meets its end one line later than the last, the recorder's own lines included.
AT_EVERY_LINE = """
    import itertools, resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def say(word):
        os.write(1, b"%s %d\\n" % (word, os.getpid()))

    def work():
        driver.cuInit(0)
        os.environ[VARIABLE] = "1"
        driver.cuDeviceGetCount(byref(number))
        say(b"sinned")

    def trace(frame, event, argument):
        global lines_left
        if frame.f_code.co_name == "describe_frame":
            return None  # long, and without effects
        lines_left -= event == "line"
        if lines_left == 0:
            {death}
        return trace

    for lines_left in itertools.count(1):
        if (child := os.fork()) == 0:
            sys.settrace(trace)
            try:
                work()
            except KeyboardInterrupt:
                os._exit(0)
            sys.settrace(None)
            os._exit(7)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7:
            print("lines", lines_left)
            break
"""


@pytest.mark.parametrize("death", DEATHS)
def test_a_death_at_any_line_loses_nothing_and_invents_nothing(project, death):
    project.program(AT_EVERY_LINE.format(death=DEATHS[death]))
    result = project.run()
    said = [line.split() for line in result.stdout.splitlines()]
    sinners = {int(pid) for word, pid in said if word == "sinned"}
    (finding,) = result.findings
    accused = {origin["pid"] for origin in finding["origins"]}
    assert int(said[-1][1]) > 30
    assert sinners
    assert sinners <= accused
    assert len(accused - sinners) <= 2  # those that died between the deed and saying so
    assert result.problems == ""


def test_a_call_that_is_interrupted_and_tried_again_is_recorded(project):
    add_small_torch(project)
    project.program("""
        import itertools, torch

        def trace(frame, event, argument):
            global lines_left
            if frame.f_code.co_name in ("describe_frame", "ask"):
                return None
            lines_left -= event == "line"
            if lines_left == 0:
                raise KeyboardInterrupt
            return trace

        def ask():
            sys.settrace(trace)
            for attempt in range(2):
                try:
                    torch.xpu._lazy_init()
                except KeyboardInterrupt:
                    continue
            sys.settrace(None)

        for lines_left in range(1, 90):
            in_fork(ask)
    """)
    assert project.run(machine="cpu", flags=RECORD).status == 0
    asked = [events for events in project.recorded() if any("effect" in e for e in events)]
    assert len(asked) == 89


@pytest.mark.parametrize("death", DEATHS)
def test_a_command_that_dies_is_not_clean_and_keeps_its_status(project, death):
    project.program(
        f"import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n{DEATHS[death]}"
    )
    alone = project.execute(sys.executable, "main.py").returncode
    result = project.run(flags=["--keep-status"])
    assert result.status == (128 - alone if alone else 0)
    assert bool(result.problems) == bool(alone)


def test_workers_killed_from_outside_while_they_record(project):
    delays = [random.Random(seed).random() / 200 for seed in range(30)]
    project.program(f"""
        import itertools, time
        for delay in {delays}:
            reader, writer = os.pipe()
            if (child := os.fork()) == 0:
                driver.cuInit(0)
                for value in itertools.cycle("01"):
                    os.environ[VARIABLE] = value
                    driver.cuDeviceGetCount(byref(number))
                    os.write(writer, b".")
            os.read(reader, 1)
            time.sleep(delay)
            os.kill(child, 9)
            os.waitpid(child, 0)
    """)
    (finding,) = project.run().findings
    assert (finding["rule"], finding["processes"]) == ("late-visibility", 30)


def test_killing_dormant_ends_the_command_and_leaves_no_verdict(project):
    project.program("""
        import time
        driver.cuInit(0)
        print("ready", flush=True)
        time.sleep(60)
        print("done")
    """)
    with subprocess.Popen(
        [*RUN, *RECORD, "--", sys.executable, "main.py"],
        cwd=project.folder,
        env=project.environ,
        text=True,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.kill()
        assert process.stdout.read() == ""
    (run,) = read_folders([project.folder / "recording"])
    assert [call.name for call in run.events(DeviceCall)] == ["cuInit"]
    report = diagnose(run)
    assert report.exit_status == 3
    assert "has no end" in report.problems[0]


DAEMON = """
    if os.fork():
        os._exit(0)
    os.setsid()
    if os.fork():
        os._exit(0)
"""


def assert_judged_or_owned_up_to(result):
    """On a busy machine a daemon may need longer than dormant waits."""
    rules = [finding["rule"] for finding in result.findings]
    assert rules == ["late-visibility"] or "outlived the command" in result.problems


def test_a_daemon_that_ends_soon_after_its_parent(project):
    project.program(DAEMON + LATE)
    assert_judged_or_owned_up_to(project.run())


@pytest.fixture
def gate(project):
    """A pipe that a daemon waits at until the test opens it."""
    os.mkfifo(project.folder / "gate")
    yield project.folder / "gate"
    os.close(os.open(project.folder / "gate", os.O_RDWR))


def test_a_daemon_that_stays_is_left_alone_and_owned_up_to(project, gate):
    project.program(f"""{DAEMON}
    os.closerange(0, 3)
    open("gate").read()
    in_fork(lambda: None)  # by now the recording's folder has gone
    with open("gate", "w") as answer:
        answer.write(str(driver.cuInit(0)))
    """)
    result = project.run()
    assert result.status == 3
    assert "outlived the command" in result.problems
    gate.write_text("")
    assert gate.read_text() == "0"


def test_a_daemon_that_has_not_yet_loaded_the_recorder_is_waited_for(project):
    """The command ends first. A static program stands for the moments that a start takes."""
    source = """
        #include <signal.h>
        #include <unistd.h>
        int main(int count, char **argv) {
            pid_t command = getpid();
            if (fork()) return 0;
            while (kill(command, 0) == 0) usleep(1000);
            usleep(100000);
            return execv(argv[1], argv + 1);
        }
    """
    project.program(LATE)
    detach = project.compile("detach", source, "-static")
    assert_judged_or_owned_up_to(project.run(detach, sys.executable, "main.py"))


def test_ctrl_c_after_the_command_has_ended_still_gives_the_report(project, gate):
    project.program(f"""{LATE}
    command = os.getpid()
    if os.fork() == 0:
        import time
        while os.path.exists(f"/proc/{{command}}"):
            time.sleep(0.01)
        os.kill(int(sys.stdin.readline()), {signal.SIGINT:d})
        os.closerange(0, 3)
        open("gate").read()
    """)
    with subprocess.Popen(
        [*RUN, "--", sys.executable, "main.py"],
        cwd=project.folder,
        env=project.environ,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **dict.fromkeys(["stdin", "stderr"], subprocess.PIPE),
    ) as process:
        assert "error[late-visibility]" in process.communicate(f"{process.pid}\n")[1]
    assert process.returncode == 1


def test_nothing_outlives_a_dormant_that_is_killed(project, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    command = *DORMANT, "run", "--", "sh", "-c", "sleep 100 & sleep 100 & echo started; wait"
    env = project.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as launcher:
        launcher.stdout.readline()
        launcher.kill()
        assert launcher.communicate(timeout=30)[0] == b""  # which ends when the job has
    deadline = time.monotonic() + 30
    while any(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(scratch.iterdir())


def test_a_process_that_ends_in_the_middle_of_a_write_has_lost_nothing(project):
    source = """
        journal = sys.modules["_dormant.recording.recorder"].current.journal
        with open(journal.path, "a") as file:
            file.write('{"event":"stall","level":"pyt')
        os._exit(0)
    """
    assert project.check(source).problems == ""
