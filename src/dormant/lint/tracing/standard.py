"""Models of the few builtins and standard functions that decide what runs at import."""

import builtins
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ..events import IN_CHILD, UNSET, Event, Kind
from . import environment, frameworks
from .expressions import truth
from .scope import Scope
from .values import (
    ANY_ARGUMENTS,
    FALSE,
    NO_ARGUMENTS,
    NONE,
    UNKNOWN,
    Arguments,
    Const,
    External,
    Factory,
    Function,
    Instance,
    Items,
    Partial,
    Pending,
    Super,
    Table,
    Value,
    Workers,
    compute,
    either,
    options,
    texts,
)

if TYPE_CHECKING:
    from .interpreter import Interpreter

BUILTINS = {name: External(f"builtins.{name}") for name in [*dir(builtins), "exit", "quit"]}
# The machines that have accelerators.
CONSTANTS = {
    "sys.platform": Const("linux"),
    "os.name": Const("posix"),
    "typing.TYPE_CHECKING": FALSE,
}
TEXT_METHODS = {"lower", "upper", "strip", "startswith", "endswith", "format", "replace"}
POOL_METHODS = {"map", "imap", "imap_unordered", "starmap", "apply", "submit"}
POOL_METHODS |= {"map_async", "starmap_async", "apply_async"}
MULTIPROCESSING = ("multiprocessing", "torch.multiprocessing", "multiprocess")


class Site(NamedTuple):
    """A call that is being modelled."""

    interpreter: "Interpreter"
    arguments: Arguments
    scope: Scope
    line: int

    def call(self, callee: Value, arguments: Arguments = ANY_ARGUMENTS) -> Value:
        return self.interpreter.call(callee, arguments, self.scope, self.line)

    def item_of(self, iterable: Value) -> Value | None:
        return self.interpreter.item_of(iterable, self.scope, self.line)

    def emit(self, events: list[Event]) -> Value:
        self.scope.absorb(self.line, events)
        return UNKNOWN


Model = Callable[[Site], Value]
MODELS: dict[str, Model] = {}


def models(*names: str) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        MODELS.update(dict.fromkeys(names, model))
        return model

    return register


def _builtins(names: str) -> list[str]:
    return [f"builtins.{name}" for name in names.split()]


def _conversion(function: Callable[..., object]) -> Model:
    return lambda site: compute(function, site.arguments.get(0))


MODELS.update({"builtins.int": _conversion(int), "builtins.str": _conversion(str)})
MODELS["builtins.bool"] = lambda site: truth(site.arguments.get(0)) or UNKNOWN
MODELS["platform.system"] = lambda site: Const("Linux")
MODELS["typing.cast"] = lambda site: site.arguments.get(1)


@models(*_builtins("list tuple set frozenset sorted"))
def _collect(site: Site) -> Value:
    source = site.arguments.get(0)
    item = site.item_of(source)
    site.call(site.arguments.get(None, "key"))
    return source if isinstance(source, Items) else Items((item or UNKNOWN,), False)


@models(*_builtins("any all sum min max next"), "asyncio.run")
def _consume(site: Site) -> Value:
    site.item_of(site.arguments.get(0))
    site.call(site.arguments.get(None, "key"))
    return UNKNOWN


@models("builtins.dict")
def _dict(site: Site) -> Value:
    site.item_of(site.arguments.get(0))
    return Table(tuple((Const(name), value) for name, value in site.arguments.keywords), False)


@models(*_builtins("map filter enumerate zip iter"))
def _put_off(site: Site) -> Value:
    def run(scope: Scope, line: int) -> Value:
        here = site._replace(scope=scope, line=line)
        if None not in list(map(here.item_of, site.arguments.positional)):
            here.call(site.arguments.get(0))
        return UNKNOWN

    return Pending(run)


@models("builtins.range")
def _range(site: Site) -> Value:
    if len(site.arguments.positional) != 1:
        return UNKNOWN
    has_items = truth(site.arguments.get(0))
    if has_items is None or has_items.unless:
        return UNKNOWN
    return Items((UNKNOWN, UNKNOWN) * has_items.value, True)


@models("builtins.getattr")
def _getattr(site: Site) -> Value:
    owner, *rest = site.arguments.positional or (UNKNOWN,)
    names = texts(site.arguments.get(1))
    found = [site.interpreter.attribute(owner, name, site.scope, site.line) for name in names]
    is_sure = all(map(truth, found))
    return either([*(found or [UNKNOWN]), *(() if is_sure else rest[1:])])


@models("builtins.super")
def _super(site: Site) -> Value:
    scope: Scope | None = site.scope
    while scope and scope.parent:
        if scope.parent.owner and scope.names:
            return Super(scope.parent.owner, next(iter(scope.names.values())))
        scope = scope.parent
    return UNKNOWN


@models("functools.partial")
def _partial(site: Site) -> Value:
    given = site.arguments
    return Partial(given.get(0), Arguments(given.positional[1:], given.keywords, given.is_complete))


@models("functools.cache", "functools.lru_cache", "functools.update_wrapper")
@models("functools.lru_cache()", "functools.wraps()", "contextlib.contextmanager")
@models(*_builtins("staticmethod classmethod"))
def _same(site: Site) -> Value:
    first = site.arguments.get(0, default=NONE)
    return External("functools.lru_cache()") if isinstance(first, Const) else first


MODELS["functools.wraps"] = lambda site: External("functools.wraps()")


@models("dataclasses.field")
def _field(site: Site) -> Value:
    factory = site.arguments.get(None, "default_factory", default=NONE)
    return site.arguments.get(None, "default") if factory == NONE else Factory(factory)


@models("sys.exit", "os._exit", *_builtins("exit quit"))
def _exit(site: Site) -> Value:
    return External("sys.exit()")


@models("importlib.import_module")
def _import_module(site: Site) -> Value:
    names = texts(site.arguments.get(0, "name"))
    package = next(iter(texts(site.arguments.get(1, "package"))), "")
    if not names:
        site.emit([Event(Kind.COMPUTED_IMPORT)])
    mark = len(site.scope.events)
    found = [site.interpreter.import_by_name(n, package, site.scope, site.line) for n in names]
    if len(options(site.arguments.get(0, "name"))) > 1:
        site.scope.doubt(mark, (site.scope.module.name, site.line, -1))
    return either(found)


@models("builtins.__import__")
def _dunder_import(site: Site) -> Value:
    module = _import_module(site._replace(arguments=Arguments((site.arguments.get(0),))))
    return UNKNOWN if any("." in name for name in texts(site.arguments.get(0))) else module


@models("os.environ.get", "os.getenv")
def _getenv(site: Site) -> Value:
    default = site.arguments.get(1, "default", default=NONE)
    if not isinstance(default, Const):
        return UNKNOWN
    return either(Const(default.value, name) for name in texts(site.arguments.get(0, "key")))


@models("os.environ.setdefault", "os.putenv")
def _setenv(site: Site) -> Value:
    return site.emit(environment.writes([(site.arguments.get(0), site.arguments.get(1))]))


@models("os.environ.pop", "os.unsetenv")
def _unsetenv(site: Site) -> Value:
    return site.emit(environment.writes([(site.arguments.get(0), Const(UNSET))]))


@models("os.environ.update")
def _update_environment(site: Site) -> Value:
    table = site.arguments.get(0)
    pairs = [(Const(name), value) for name, value in site.arguments.keywords]
    return site.emit(
        environment.writes([*(table.pairs if isinstance(table, Table) else ()), *pairs])
    )


@models("os.system", *(f"subprocess.{n}" for n in ("run", "Popen", "call", "check_call")))
def _launch(site: Site) -> Value:
    return site.emit([Event(Kind.LAUNCH)])


@models("os.fork")
def _fork(site: Site) -> Value:
    site.emit([Event(Kind.FORK, "os.fork", "fork")])
    return Const(0, IN_CHILD)


@models("concurrent.futures.ProcessPoolExecutor")
def _executor(site: Site) -> Value:
    context = site.arguments.get(1, "mp_context", default=Workers("context"))
    return workers(context, "Pool", site) if isinstance(context, Workers) else UNKNOWN


@models("torch.multiprocessing.start_processes")
def _start_processes(site: Site) -> Value:
    method = texts(site.arguments.get(5, "start_method"))
    process = Workers(
        "process", next(iter(method), "spawn"), _name(site), site.arguments.get(0, "fn")
    )
    return workers(process, "start", site)


@models("threading.Thread")
def _thread(site: Site) -> Value:
    return Workers("thread", task=_task(site))


def _name(site: Site) -> str:
    return f"{site.scope.module.path}:{site.line}"


def _task(site: Site) -> Value:
    given = site.arguments.get(None, "args")
    arguments = Arguments(given.values, (), False) if isinstance(given, Items) else ANY_ARGUMENTS
    return Partial(site.arguments.get(1, "target"), arguments)


def _run_in_child(parent: Workers, task: Value, site: Site) -> Value:
    if site.interpreter.follows_main:
        mark = len(site.scope.events)
        site.call(task)
        site.scope.events.extend(frameworks.in_child(parent.name, site.scope.take(mark)))
    return UNKNOWN


def workers(owner: Workers, method: str, site: Site) -> Value:
    """A method of a multiprocessing context, a process, a thread or a pool."""
    start_method = next(iter(texts(site.arguments.get(0, "method"))), "unknown")
    match owner.kind, method:
        case "context", "get_context":
            return Workers("context", start_method) if site.arguments != NO_ARGUMENTS else owner
        case "context", "set_start_method":
            site.emit([Event(Kind.START_METHOD, value=start_method)])
        case "context", "Process":
            process = Workers("process", owner.start_method, _name(site), _task(site))
            workers(process, "start", site)  # it is often started from a list, out of our sight
            return process
        case "context", "Pool":
            pool = Workers("process", owner.start_method, _name(site))
            workers(pool, "start", site)
            _run_in_child(pool, site.arguments.get(None, "initializer"), site)
            return pool
        case "process", "start":
            site.emit([Event(Kind.FORK, owner.name, owner.start_method)])
            _run_in_child(owner, owner.task, site)
        case "process", "__enter__":
            return owner
        case "process", _ if method in POOL_METHODS:
            _run_in_child(owner, site.arguments.get(0, "func", "fn"), site)
        case "thread", "start":
            site.call(owner.task, NO_ARGUMENTS)
    return UNKNOWN


def _on_default_context(method: str) -> Model:
    return lambda site: workers(Workers("context"), method, site)


for _method in ("get_context", "set_start_method", "Process", "Pool"):
    models(*(f"{module}.{_method}" for module in MULTIPROCESSING))(_on_default_context(_method))


def method(owner: Value, name: str, site: Site) -> Value:
    """A method of a value that has no source to follow."""
    match owner, name:
        case Workers(), _:
            return workers(owner, name, site)
        case Table(), "get" | "pop":
            default = site.arguments.get(1, default=NONE)
            return either(owner.get(key, default) for key in options(site.arguments.get(0)))
        case Table(pairs), "values":
            return Items(tuple(value for _, value in pairs), False)
        case Table(pairs), "items":
            return Items(tuple(Items(pair, True) for pair in pairs), False)
        case Const(str(text)), "format" if text.startswith("cuda:"):
            return Const("cuda:0")
        case Const(str()), _ if name in TEXT_METHODS and not site.arguments.keywords:
            return compute(getattr(str, name), owner, *site.arguments.positional)
        case _, "join" | "extend" | "update" | "run_until_complete":
            site.item_of(site.arguments.get(0))
        case Function(), "cache_clear":
            site.emit([Event(Kind.CLEAR, value=cache_name(owner))])
        case _ if owner is UNKNOWN or isinstance(owner, Instance):
            site.emit(frameworks.method_events(name, site.arguments, site.interpreter.has_gpu))
            return owner if name in ("to", "cuda", "eval") else UNKNOWN
    return UNKNOWN


def cache_name(function: Function) -> str:
    return f"{function.scope.module.path}:{function.node.lineno}:{function.name}()"
