"""Loads modules on demand, and notes what is read of each."""

import ast
import functools
import hashlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from ...calls import FRAMEWORKS
from ...source.loader import UnreadableError
from .finder import INIT, Finder
from .modules import ANY_NAME, Module, read
from .reads import (
    ANY_FILE,
    DEFERS,
    DEFINED,
    FRAMEWORK,
    HEADER,
    IMPORTED,
    LISTED,
    MENTIONS,
    NEEDED,
    PROMISED,
    WHOLE_FILE,
    Lists,
    Part,
    Reads,
)
from .stamps import stamp
from .syntax import imported_names, nested_statements

BODY_WEIGHT = 3  # the memory that a parsed body adds, beside what its text takes
GLOBAL_NAME = re.compile(r"\n(?:class |def |async def )?(\w+)")
INNER_IMPORT = re.compile(r"\n[ \t]+(?:import|from(?= [\w.]+ import )) (\w+)")
IMPORTERS = ("import_module", "__import__", "find_spec")
_FRAMEWORK = "|".join(sorted(FRAMEWORKS - {"typing_extensions"}))
FRAMEWORK_IMPORTS = [  # two, because a search for a fixed start is much quicker
    re.compile(rf"{keyword} (?<!>>> {keyword} )(?:{_FRAMEWORK})\b")
    for keyword in ("import", "from")
]
WORD = re.compile(r"\w+|\*")
INNER = "inner:"  # before a word of an import that stands in a block
NOT_IMPORTED = ("tests", "examples", "_examples")
IMPORT_LIST = re.compile(r"import[ (\\]((?:\s*\([^)]*\))|(?:.*\\\n)*.*)")


class Library:
    def __init__(self, finder: Finder, lists: Lists | None = None) -> None:
        """`lists` has those that are known of unchanged files."""
        self.finder = finder
        self._lists = dict(lists or {})
        self.reads = Reads(self.digest)
        self._modules: dict[str, Module] = {}
        self._consulted: set[str] = set()  # by the trace of another module, which may hold on to it
        self._needed: dict[str, list[str]] = {}  # it outlives the modules
        self._needed_paths = functools.cache(lambda p: self.paths_of(self._find_needed(p), p))
        self._found = functools.cache(self._search)
        self._importers: dict[str, list[str]] | None = None
        self._all_imports = 0  # the node that stands for having read them
        self._recent_text = functools.lru_cache(256)(self.text)
        self.imported = functools.cache(self._find_imported)

    def text(self, path: str) -> str:
        """Empty if it cannot be read."""
        if path in self._modules:
            return self._modules[path].source.text
        self.finder.stamps.setdefault(path, stamp(path))
        with suppress(UnreadableError):
            return read(path).text
        return ""

    def open(self, path: str) -> Module:
        """Raises UnreadableError."""
        if path not in self._modules:
            self.finder.stamps.setdefault(path, stamp(path))
            self._modules[path] = Module(read(path), self.finder)
            self._needed[path] = self._modules[path].needed
        return self._modules[path]

    def load(self, path: str) -> Module | None:
        """None if it cannot be read, which is reported where the module is itself traced."""
        if path not in self._consulted:
            self._consulted.add(path)
            with suppress(UnreadableError):
                self.open(path)
        self.reads.note(path, HEADER)
        return self._modules.get(path)

    def size(self) -> int:
        """In characters of source."""
        held = (module.bodies for module in self._modules.values())
        return sum(len(bodies.text) + BODY_WEIGHT * bodies.parsed for bodies in held)

    def close(self, path: str) -> None:
        """Free a module, unless the trace of another may hold on to it."""
        if path not in self._consulted:
            self._modules.pop(path, None)

    def binders(self, module: Module, name: str) -> list[ast.stmt]:
        self.reads.note(module.path, name)
        return module.binders.get(name, [])

    def needed(self, path: str) -> list[str]:
        """The dotted names of what a module imports under no test and no `try`."""
        self.reads.note(path, NEEDED)
        return self._find_needed(path)

    def _find_needed(self, path: str) -> list[str]:
        if path not in self._needed:
            self._needed[path] = []
            with suppress(UnreadableError):
                self._consulted.add(path)  # or it would be parsed again when its own turn comes
                self.open(path)
        return self._needed[path]

    def paths_of(self, names: Iterable[str], importer: str) -> list[str]:
        """The innermost module on the way to each name, unless it runs before the importer."""
        paths = {self.finder.innermost(name, importer) for name in names}
        return sorted(paths - {"", importer, *self.finder.parents(importer)})

    def sure_imports(self, path: str, is_followed: Callable[[str], bool]) -> Iterator[str]:
        """A module, and those that it is sure to import by any route."""
        waiting, seen = [path], {path}
        for importer in waiting:
            yield importer
            new = [other for other in self._needed_paths(importer) if other not in seen]
            seen.update(new)
            waiting += filter(is_followed, new)

    def defined(self, path: str) -> list[str]:
        """The names that a line of a module starts by binding. The module is not parsed.

        Whoever looks for a name in them is to note that it has read it in ANY_FILE.
        """
        outer = self.reads.begin()
        names = self._list(path, DEFINED)
        self.reads.current = outer
        return names

    def _list(self, path: str, what: str) -> list[str]:
        self.reads.note(path, what)
        return self.digest(Part(path, what)).decode().split()

    def offered(self, path: str) -> set[str]:
        """The names that a lazy package gets by a star import of a module. See `defined`."""
        names: set[str] = set()
        waiting, seen = [path], {path}
        for file in waiting:
            names.update(self.defined(file))
            for name in self._promised_by(file) if file.endswith(INIT) else ():
                if not name.endswith(ANY_NAME):
                    names.add(name)
                    continue
                source, rest = self.finder.descend(name, file)
                if source and rest == [ANY_NAME] and source not in seen:
                    seen.add(source)
                    waiting.append(source)
        return names

    def _promised_by(self, path: str) -> list[str]:
        names = self._list(path, PROMISED)
        return self._list(f"{path}i", PROMISED) if not names and self._has_stub(path) else names

    def _has_stub(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return f"{name}i" in self.finder.names_in(folder)

    def _find_imported(self, path: str) -> frozenset[str]:
        """The words after each `import`, and all of an inner one's. The module is not parsed."""
        text, words = self.text(path), set()
        for match in IMPORT_LIST.finditer(text):
            words.update(WORD.findall(match[1]))
            start = text.rfind("\n", 0, match.start()) + 1
            if not text.startswith(("import", "from"), start):
                words.update(INNER + word for word in WORD.findall(text, start, match.end()))
        return frozenset(words)

    def importing(self, paths: Sequence[str], names: set[str]) -> list[str]:
        """Those of the checked files that import something by one of these names."""
        if self._importers is None:
            outer, self._importers = self.reads.begin(), defaultdict(list)
            for path in paths:
                self.reads.note(path, IMPORTED)
                for name in self.imported(path):
                    self._importers[name].append(path)
            self._all_imports = self.reads.end(outer)
        self.reads.current.add(self._all_imports)
        return sorted({path for name in names for path in self._importers.get(name, ())})

    def may_use(self, path: str, home: Module, name: str) -> bool:
        """Whether another file spells a module's name, and lies in its package or spells that."""
        is_beside = self.finder.place(path).name.partition(".")[0] == home.package
        words = (name,) if is_beside else (home.package, name)
        return path != home.path and all(self._mentions(path, word) for word in words)

    def _mentions(self, path: str, name: str) -> bool:
        self.reads.note(path, f"{MENTIONS}{name}")
        return bool(self._text_of(path, f"{MENTIONS}{name}"))

    def uses_torch(self, module: Module) -> bool:
        self.reads.note(module.path, WHOLE_FILE)
        names = (name for node in nested_statements(module.body) for name in imported_names(node))
        return any(name.partition(".")[0] == "torch" for name in names)

    def knows_no_framework(self, package: str) -> bool:
        """Whether no file in a package's folder imports one."""
        folders = [package]
        for folder in folders:
            for name in sorted(self.finder.names_in(folder)):
                path = os.path.join(folder, name)
                if name.isidentifier() and name not in NOT_IMPORTED and not os.path.islink(path):
                    folders.append(path)
                elif name.endswith(".py") and self._has(path, FRAMEWORK):
                    return False
        return len(self.finder.names_in(package)) > 0

    def defers_imports(self, module: Module) -> bool:
        return self._has(module.path, DEFERS)

    def _has(self, path: str, what: str) -> bool:
        self.reads.note(path, what)
        return self._found(path, what)

    def _search(self, path: str, what: str) -> bool:
        text = self.text(path)
        if what == FRAMEWORK:
            return any(pattern.search(text) for pattern in FRAMEWORK_IMPORTS)
        own = self.finder.place(path).name.partition(".")[0]
        others = set(INNER_IMPORT.findall(text)) - sys.stdlib_module_names - {own}
        return bool(others) or any(word in text for word in IMPORTERS)

    def promises(self, module: Module) -> list[ast.ImportFrom]:
        """What a lazy package will import, from its own text or from the stub beside it."""
        if module.promised or not self._has_stub(module.path):
            return module.promised
        stub = self.load(f"{module.path}i")
        self.reads.note(f"{module.path}i", WHOLE_FILE)
        return stub.promised if stub else []

    def digest(self, part: Part) -> bytes:
        if part in self._lists:
            return self._lists[part]
        text = self._text_of(*part).encode(errors="surrogatepass")
        if part.name in LISTED:
            return self._lists.setdefault(part, text)
        return hashlib.blake2b(text, digest_size=12).digest()

    def _text_of(self, path: str, name: str) -> str:
        if path == ANY_FILE:
            return ""
        if name == WHOLE_FILE:
            return self.text(path)
        if name in (FRAMEWORK, DEFERS):
            return name * self._found(path, name)
        if name.startswith(MENTIONS):
            return name * (name.removeprefix(MENTIONS) in self._recent_text(path))
        if name == NEEDED:
            return " ".join(self._find_needed(path))
        if name == IMPORTED:
            return " ".join(sorted(self.imported(path)))
        if name == DEFINED:
            return " ".join(sorted(set(GLOBAL_NAME.findall(f"\n{self.text(path)}"))))
        try:
            module = self.open(path)
        except UnreadableError:
            return ""
        if name == PROMISED:
            self._consulted.add(path)  # or it would be parsed again when its own turn comes
            return " ".join(
                dotted if alias.name == ANY_NAME else alias.asname or alias.name
                for node in module.promised
                for alias, dotted in zip(node.names, imported_names(node), strict=True)
            )
        if name != HEADER:
            binders = *module.binders.get(name, ()), *module.rebinders.get(name, ())
            return "\n".join(map(module.text_of, binders))
        statements = [*module.binders.get(ANY_NAME, ()), *module.promised]
        return repr((module.is_lazy, module.defers_annotations, *map(module.text_of, statements)))
