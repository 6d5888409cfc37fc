"""A tree whose bodies are parsed on demand is the one that Python's parser gives."""

import ast
import sysconfig
from pathlib import Path

import pytest

from dormant.lint.reading.bodies import Bodies, check_syntax
from dormant.source.loader import UnreadableError

AWKWARD = [
    "def f():\n    return 1",
    "def f(): return 1\nclass A:\n    x = 1\n",
    "def f(): ...\n" + "    # remark\n" * 40 + "x = 1\n",
    "def f(\n    a,  # :\n    b=lambda:\n 1,\n):  # remark\n    pass\nx = 1\n",
    "def f(a={1:\n         2}):\n    return a\n",
    "def f():\n    return [\n1,\n]\nx = 1\n",
    "def f():\n    return 1 + \\\n2\nx = 1\n",
    'def f():\n    """\ndef g():\n    text\n"""\nx = 1\n',
    "x = '''\ndef g():\n    text\n'''\ndef f():\n    pass\n",
    "def f():\n    x = '#', \"'\"  # '''\n# remark\n\n    return x\n\n# remark\ny = 1\n",
    "class A:\n\tdef f(self):\n\t\treturn 1\n\tasync def g(self):\n\t\tawait 1\n\tx = 1\n",
    "def f():\n    a = 1\n\f\n    return a\n\fx = 1\n",
    "if 1:\n  @wrap\n  def f():\n    def g():\n      pass\n  x = 1\nelse:\n  pass\n",
    "def f(): \\\n    return 1\nif 1:\n    x = 1\n",
    "def\tf():\n    def g():\n        pass\n",
    "\n" * 50 + "".join(f"def f{n}():\n    return {n}\n" for n in range(50)),
]


def shape(tree):
    places = ("lineno", "end_lineno", "col_offset")
    return ast.dump(tree), [[getattr(n, name, 0) for name in places] for n in ast.walk(tree)]


@pytest.mark.parametrize("text", AWKWARD)
def test_on_awkward_source(text):
    assert shape(Bodies(text).outline()) == shape(ast.parse(text))


@pytest.mark.field
@pytest.mark.filterwarnings("ignore")
def test_on_the_standard_library():
    for path in Path(sysconfig.get_paths()["stdlib"]).rglob("*.py"):
        if "site-packages" in path.parts:
            continue
        try:
            whole = ast.parse(text := path.read_text())
        except (SyntaxError, ValueError):
            continue
        assert shape(Bodies(text).outline()) == shape(whole), path


def test_only_what_is_read_is_parsed():
    bodies = Bodies("def f():\n    return 1\ndef g():\n    return = 1\n")
    first, second = bodies.outline().body
    assert (ast.unparse(first.body), bodies.unreadable) == ("return 1", set())
    assert second.body
    assert bodies.unreadable == {3}


def test_the_check_of_syntax_agrees_with_the_parser():
    check_syntax("def f():\n    nonlocal nowhere\n")
    with pytest.raises(UnreadableError) as caught:
        check_syntax("def f():\n    return = 1\n")
    assert caught.value.line == 2
