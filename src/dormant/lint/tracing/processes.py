"""Models of what starts other processes and threads."""

from ..events import IN_CHILD, Event, Kind
from . import frameworks
from .objects import Instance
from .operators import truth
from .site import Model, Site, models
from .values import (
    ANY_ARGUMENTS,
    FALSE,
    NO_ARGUMENTS,
    NONE,
    UNKNOWN,
    Arguments,
    Const,
    Items,
    Partial,
    Table,
    Value,
    Workers,
    texts,
)

MULTIPROCESSING = ("multiprocessing", "torch.multiprocessing", "multiprocess")
PROCESS_CLASSES = {f"{module}.Process" for module in MULTIPROCESSING}
MAPS = {"map", "map_async", "imap", "imap_unordered"}
POOL_METHODS = MAPS | {"starmap", "starmap_async", "apply", "apply_async", "submit"}
DEFAULT_CONTEXT = Workers("context")


@models("os.system", *(f"subprocess.{n}" for n in ("run", "Popen", "call", "check_call")))
@models("subprocess.check_output", "os.popen", "os.execv", "os.execvp", "os.execl", "os.execlp")
def _launch(site: Site) -> Value:
    return site.emit([Event(Kind.LAUNCH)])


@models("os.fork")
def _fork(site: Site) -> Value:
    site.emit([Event(Kind.FORK, "os.fork", "fork")])
    return Const(0, IN_CHILD)


@models("concurrent.futures.ProcessPoolExecutor")
def _executor(site: Site) -> Value:
    start_method = _start_method(site.arguments.get(1, "mp_context", default=NONE))
    return Workers("executor", start_method, _name(site), site.arguments.get(2, "initializer"))


@models("torch.multiprocessing.start_processes")
def _start_processes(site: Site) -> Value:
    chosen = site.arguments.get(5, "start_method", default=Const("spawn"))
    return _start(Workers("process", _start_method(chosen), _name(site), _ranked_task(site)), site)


@models("torch.multiprocessing.spawn")
def _spawn(site: Site) -> Value:
    """It spawns, whatever start method it is given."""
    return _start(Workers("process", "spawn", _name(site), _ranked_task(site)), site)


@models("torch.utils.data.DataLoader")
def _data_loader(site: Site) -> Value:
    given = site.arguments
    if truth(given.get(5, "num_workers", default=FALSE)) == FALSE or not given.is_complete:
        return UNKNOWN
    context = given.get(None, "multiprocessing_context", default=NONE)
    workers = Workers("process", _start_method(context), _name(site))
    _start(workers, site)
    for task in (
        given.get(None, "worker_init_fn"),
        site.interpreter.attribute(given.get(0, "dataset"), "__getitem__", site.scope, site.line),
        given.get(None, "collate_fn"),
    ):
        _run_in_child(workers, task, site)
    return UNKNOWN


@models("threading.Thread")
def _thread(site: Site) -> Value:
    return Workers("thread", task=_target(site))


def _name(site: Site) -> str:
    return f"{site.scope.module.path}:{site.line}"


def _start_method(context: Value) -> str:
    """Of a context or its name. Empty for the default."""
    if isinstance(context, Workers):
        return context.start_method
    return "" if context == NONE else next(iter(texts(context)), "unknown")


def _packed(args: Value, kwargs: Value = NONE) -> Arguments:
    """The arguments that a tuple and a dictionary stand for."""
    if not isinstance(args, Items) and args != NONE:
        return ANY_ARGUMENTS
    pairs = kwargs.pairs if isinstance(kwargs, Table) else ()
    keywords = tuple((name, value) for key, value in pairs for name in texts(key))
    is_complete = kwargs == NONE and (not isinstance(args, Items) or args.is_complete)
    return Arguments(args.values if isinstance(args, Items) else (), keywords, is_complete)


def _target(site: Site) -> Value:
    args, kwargs = (site.arguments.get(None, name, default=NONE) for name in ("args", "kwargs"))
    return Partial(site.arguments.get(1, "target"), _packed(args, kwargs))


def _ranked_task(site: Site) -> Value:
    with_rank = Partial(site.arguments.get(0, "fn"), Arguments((UNKNOWN,)))
    return Partial(with_rank, _packed(site.arguments.get(1, "args", default=NONE)))


def _pool_task(name: str, site: Site) -> Value:
    given = site.arguments
    if name == "submit":
        arguments = Arguments(given.positional[1:], given.keywords, given.is_complete)
    elif name in MAPS and given.positional[1:]:
        items = (site.item_of(iterable) or UNKNOWN for iterable in given.positional[1:])
        arguments = Arguments(tuple(items))
    elif name.startswith("apply"):
        arguments = _packed(given.get(1, "args", default=NONE), given.get(2, "kwds", default=NONE))
    else:
        arguments = _packed(site.item_of(given.get(1, "iterable")) or UNKNOWN)
    return Partial(given.get(0, "func", "fn"), arguments)


def _run_in_child(parent: Workers, task: Value, site: Site) -> None:
    if site.interpreter.follows_main:
        mark = len(site.scope.events)
        site.call(task, NO_ARGUMENTS if isinstance(task, Partial) else ANY_ARGUMENTS)
        # A task that is a framework's own function has no line but this one.
        inside = [e._replace(chain=e.chain[1:] or e.chain) for e in site.scope.take(mark)]
        site.emit(frameworks.in_child(parent.name, inside))


def _start(workers: Workers, site: Site) -> Value:
    """An executor starts its workers when it gets its first task."""
    if site.interpreter.follows_main:
        is_lazy = workers.kind == "executor"
        site.emit([Event(Kind.FORK, workers.name, workers.start_method, only_if_first=is_lazy)])
    _run_in_child(workers, workers.task, site)
    return workers


def start_instance(instance: Instance, site: Site) -> None:
    if not PROCESS_CLASSES.isdisjoint(instance.of.foreign):
        run = site.interpreter.attribute(instance, "run", site.scope, site.line)
        _start(Workers("process", "", _name(site), run), site)


def method(owner: Workers, name: str, site: Site) -> Value:
    """A method of a multiprocessing context, a process, a thread or a pool."""
    chosen = site.arguments.get(0, "method", default=NONE)
    match owner.kind, name:
        case "context", "get_context":
            return Workers("context", _start_method(chosen))
        case "context", "set_start_method":
            site.emit([Event(Kind.START_METHOD, value=_start_method(chosen))])
        case "context", "Process":  # it is often started from a list, out of our sight
            return _start(Workers("process", owner.start_method, _name(site), _target(site)), site)
        case "context", "Pool":
            initializer = site.arguments.get(1, "initializer")
            return _start(Workers("process", owner.start_method, _name(site), initializer), site)
        case "process", "start":
            _start(owner, site)
        case _, "__enter__":
            return owner
        case "process" | "executor", _ if name in POOL_METHODS:
            if owner.kind == "executor":
                _start(owner, site)
            _run_in_child(owner, _pool_task(name, site), site)
        case "thread", "start":
            site.call(owner.task, NO_ARGUMENTS)
    return UNKNOWN


def _on_default_context(name: str) -> Model:
    return lambda site: method(DEFAULT_CONTEXT, name, site)


for _method in ("get_context", "set_start_method", "Process", "Pool"):
    models(*(f"{module}.{_method}" for module in MULTIPROCESSING))(_on_default_context(_method))
models("multiprocessing.pool.Pool")(_on_default_context("Pool"))
