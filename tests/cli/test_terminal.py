import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest
from reports.samples import record_server
from support import DORMANT

import dormant
from dormant.cli import COMMANDS, make_parser


def on_a_terminal(project, *arguments, **env):
    ours, theirs = pty.openpty()
    environ = {**project.environ, "TERM": "xterm", "NO_COLOR": "", **env}
    command = [*DORMANT, *arguments]
    with subprocess.Popen(command, cwd=project.folder, env=environ, stdout=theirs):
        os.close(theirs)
        output = b""
        try:
            while piece := os.read(ours, 4096):
                output += piece
        except OSError:  # how Linux says that the other end has closed
            os.close(ours)
    return output.decode()


@pytest.mark.parametrize("command", ["report recording", "explain stale-count"])
def test_colour_only_on_a_terminal_that_wants_it(project, command):
    record_server(project)
    assert "\x1b[" in on_a_terminal(project, *command.split())
    plain = on_a_terminal(project, *command.split(), NO_COLOR="1")
    assert "\x1b" not in plain
    assert plain.splitlines() == project.dormant(*command.split()).stdout.splitlines()


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        make_parser(COMMANDS).parse_args([*command.split(), "--help"])
    assert f"dormant {command}" in capsys.readouterr().out.partition("\nexample")[2]


def test_version(project):
    assert project.dormant("--version").stdout == f"dormant {dormant.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("improts os", "Did you mean 'imports'?"),
        ("imports os --recusive", "Did you mean '--recursive'?"),
        ("report . --format saif", "Did you mean 'sarif'?"),
        ("report \x1b[2J", r"\x1b[2J does not exist"),
        ("", "examples:"),
    ],
)
def test_slips(project, arguments, said):
    done = project.dormant(*arguments.split())
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


def test_ctrl_c_is_quiet(project):
    os.mkfifo(project.folder / "started")
    project.write("slow.py", "import time; open('started', 'w').close(); time.sleep(60)")
    command = [*DORMANT, "imports", "slow", "--machine", "t4"]
    with subprocess.Popen(
        command,
        cwd=project.folder,
        env=project.environ,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job's is not
    ) as process:
        (project.folder / "started").read_text()
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", 130)


def test_statistics_leave_a_machine_format_whole(project):
    record_server(project)
    result = project.judge("report", "recording", "--statistics")
    assert len(result.findings) == 3
    assert "1  fork-after-init  error" in result.stderr


@pytest.mark.parametrize(
    ("words", "completed"),
    [
        ("imp", "imports"),
        ("run --fail", "--fail-fast"),
        ("imports --format sa", "sarif"),
        ("explain stray", "stray-context"),
    ],
)
def test_bash_completes(project, words, completed):
    script = f"""
        eval "$(dormant completion bash)"
        COMP_WORDS=(dormant {words}); COMP_CWORD={len(words.split())}
        $(complete -p dormant | sed 's/.*-F \\([^ ]*\\).*/\\1/'); echo "${{COMPREPLY[@]}}"
    """
    assert project.execute("bash", "-c", script).stdout.split() == [completed]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_accept_their_script(project, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    script = project.write("script", project.dormant("completion", shell).stdout)
    assert "stray-context" in script.read_text()
    assert project.execute(shell, "-n", script).returncode == 0


def test_reporting_loads_nothing_heavy(project):
    code = "import sys, dormant.cli.options, dormant.reports.concise; print(*sys.modules)"
    loaded = set(project.execute(sys.executable, "-c", code).stdout.split())
    assert "dormant.reports.text" in loaded
    ours = {f"dormant.{name}" for name in ("launch", "simulation", "hardware", "diagnose")}
    assert not loaded & {*ours, "rich", "jinja2", "pygments", "pathspec"}
