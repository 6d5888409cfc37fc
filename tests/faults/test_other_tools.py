"""Beside tools that also trace the program, or start its processes."""

import json
import sys

from faults.common import LATE
from support import python_path, release


def test_coverage_measures_the_same(project):
    project.write(".coveragerc", "[run]\nbranch = True\nsource = .\npatch = fork, _exit")
    project.program(f"{LATE}    in_fork(lambda: None)\n    if not number:\n        print('never')")
    project.environ.update(python_path(release("coverage==7.10.7")))
    coverage = sys.executable, "-m", "coverage"

    def measured():
        project.execute(*coverage, "combine", check=True)
        return json.loads(project.execute(*coverage, "json", "-o", "-").stdout)["files"]

    result = project.assert_as_marked(project.run(*coverage, "run", "-p", "main.py"))
    assert result.problems + result.stderr == ""
    watched = measured()
    text = "import dormant; dormant.simulate('2xh100'); import coverage.cmdline as c; c.main()"
    project.execute(sys.executable, "-c", text, "run", "-p", "main.py", check=True)
    assert watched["main.py"]["executed_lines"] == [1, 2, 3, 4, 5, 6]
    assert watched == measured()


def test_pdb_stops_at_the_same_lines(project):
    typed = "next\nnext\nnext\nnext\np 6 * 7\nwhere\nquit\n"
    command = sys.executable, "-m", "pdb", "main.py"
    project.program(f"{LATE}    pass")
    plain = project.execute(*command, input=typed)
    watched = project.assert_as_marked(project.run(*command, input=typed))
    assert "42" in plain.stdout
    assert (watched.stdout, watched.problems) == (plain.stdout, "")


def test_pytest_xdist_workers_are_each_recorded(project):
    source = f"def test_it():{LATE}"
    project.program(source, "test_it.py")
    flags = "-q", "-p", "xdist.plugin", "--dist", "each", "--tx", "2*popen", "test_it.py"
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = project.assert_as_marked(project.run(sys.executable, "-m", "pytest", *flags, env=env))
    assert "2 passed" in result.stdout
    assert (result.findings[0]["processes"], result.problems) == (2, "")
