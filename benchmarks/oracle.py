"""Compares `check` with `imports --recursive`, from the reports that ecosystem.py left.

    python benchmarks/oracle.py

The unit is a statement of the package's own that runs at import and starts the driver, by itself
or through a dependency. A run shows each culprit once, so of the many imports that lead to one,
only the first counts. If only `check` reports it, it is run alone. Any other statement that only
`check` reports has a model-labelled row in oracle.tsv, or is printed as a row to fill in, and the
exit status is then 1.
"""

import ast
import csv
import functools
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Container
from pathlib import Path

from ecosystem import PINS, REPORTS, ROOT, Package, python_beside

Statement = tuple[str, int]  # its path, and its first line


@functools.cache
def statements_in(path: str) -> list[ast.stmt]:
    tree = ast.parse(Path(path).read_bytes())
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def statement_at(path: str, line: int) -> ast.stmt:
    """The innermost one. A definition starts at its decorators."""

    def span(node: ast.stmt) -> range:
        parts = node, *getattr(node, "decorator_list", ())
        return range(min(part.lineno for part in parts), node.end_lineno + 1)

    return [node for node in statements_in(path) if line in span(node)][-1]


def guilty_statements(module: str, name: str) -> dict[Statement, Statement]:
    """Each with its culprit, which is itself unless that lies in a dependency."""
    found = {}
    for finding in json.loads((REPORTS / f"{module}.{name}.json").read_text())["findings"]:
        imports = (frame for frame in finding["stack"] if frame["function"] == "<module>")
        own = [f for f in (*imports, finding) if f"/site-packages/{module}/" in f["path"]]
        if own and (finding["rule"], finding["severity"]) == ("import-init", "error"):
            path, line = own[-1]["path"], own[-1]["line"]
            culprit = (finding["related"] or [finding])[0]
            found[path, statement_at(path, line).lineno] = culprit["path"], culprit["line"]
    return found


def only_in(check: dict[Statement, Statement], run: Container[Statement]) -> list[Statement]:
    seen = {culprit for statement, culprit in check.items() if statement in run}
    firsts = {culprit: statement for statement, culprit in reversed(check.items())}
    return sorted(statement for culprit, statement in firsts.items() if culprit not in seen)


@functools.cache
def starts_the_driver(module: str, source: str) -> bool:
    package = Package(python_beside(*(pin for pin, _ in PINS)), module)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "alone.py").write_text(source)
        package.environ["PYTHONPATH"] += f":{folder}"
        return bool(package.judge("alone", "imports", "alone", "--machine", "2xh100")["findings"])


def is_true(module: str, path: str, line: int, labels: dict) -> bool | None:
    key = path.rpartition("site-packages/")[2], str(line)
    node = statement_at(path, line)
    is_absolute = isinstance(node, (ast.Import, ast.ImportFrom)) and not getattr(node, "level", 0)
    if is_absolute and starts_the_driver(module, ast.unparse(node)):
        return True
    if key not in labels:
        print(*key, sep="\t", file=sys.stderr)
    return labels.get(key)


def main() -> int:
    with open(ROOT / "benchmarks/oracle.tsv", newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    labels = {(path, line): label == "true" for path, line, label, _ in rows}
    print("| Package | Both | Only the run | Only `check`, true | Only `check`, false |")
    print("|---|---|---|---|---|")
    total, unlabelled = Counter(), 0
    for module in (module for _, module in PINS if (REPORTS / f"{module}.check.json").exists()):
        run, check = guilty_statements(module, "recursive"), guilty_statements(module, "check")
        verdicts = [is_true(module, *statement, labels) for statement in only_in(check, run)]
        both = len(run.keys() & check)
        counts = both, len(run) - both, verdicts.count(True), verdicts.count(False)
        unlabelled += verdicts.count(None)
        total.update(dict(enumerate(counts)))
        if any(counts):
            print("|", " | ".join(map(str, [module, *counts])), "|", flush=True)
    both, missed, confirmed, false = (total[column] for column in range(4))
    print(f"\nIt finds {both} of the run's {both + missed}.")
    print(f"{both + confirmed} of the {both + confirmed + false} that it reports are true.")
    return int(bool(unlabelled))


if __name__ == "__main__":
    sys.exit(main())
