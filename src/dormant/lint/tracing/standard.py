"""Models of the few builtins and standard functions that decide what runs at import."""

from ..events import RESTORED, UNSET, Event, Kind
from . import environment, frameworks, processes
from .expressions import some_gpu
from .machine import OF_THE_MACHINE
from .objects import Class, Function, Instance, Pending, Super
from .operators import plain, truth
from .scope import Scope
from .site import MODELS, Site, models
from .values import (
    AN_INDEX,
    AT_LEAST_ONE,
    FALSE,
    NEVER_RETURNS,
    NONE,
    OF_THE_BUILD,
    TRUE,
    UNKNOWN,
    Arguments,
    Const,
    Decorated,
    External,
    Factory,
    Items,
    Parser,
    Partial,
    Registered,
    Table,
    Value,
    Workers,
    compute,
    either,
    is_of_the_build,
    options,
    texts,
)

TEXT_METHODS = {"lower", "upper", "strip", "startswith", "endswith", "replace"}
# They run the function that they are given, as a script's main program.
RUNNERS = ("fire.Fire", "typer.run", "absl.app.run", "tyro.cli")
TEST_MARKERS = ("pytest.", "unittest.skip")
# What dataclasses, attrs and pydantic call once the fields are filled.
AFTER_FIELDS = ("__post_init__", "__attrs_post_init__", "model_post_init")
TYPES = {f"builtins.{kind.__name__}": kind for kind in (str, int, bool, float, list, tuple, dict)}


def _builtins(names: str) -> list[str]:
    return [f"builtins.{name}" for name in names.split()]


@models("builtins.int")
def _int(site: Site) -> Value:
    given = site.arguments.get(0)
    return given if given in (AN_INDEX, AT_LEAST_ONE) else compute(int, given)


MODELS["builtins.str"] = lambda site: compute(str, site.arguments.get(0))
MODELS["platform.system"] = lambda site: Const("Linux")
MODELS["typing.cast"] = lambda site: site.arguments.get(1)


@models("builtins.bool")
def _bool(site: Site) -> Value:
    given = site.interpreter.as_a_test(site.arguments.get(0), site.scope, site.line)
    return truth(given) or UNKNOWN


@models("builtins.len")
def _len(site: Site) -> Value:
    given = site.arguments.get(0)
    own = site.interpreter.special(given, "__len__", site.scope, site.line)
    return own or (OF_THE_BUILD if is_of_the_build(given) else UNKNOWN)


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


@models("builtins.dict", "collections.OrderedDict")
def _dict(site: Site) -> Value:
    site.item_of(site.arguments.get(0))
    pairs = tuple((Const(name), value) for name, value in site.arguments.keywords)
    is_registry = not site.arguments.values and site.scope.is_body
    return Table(pairs, False, (site.scope.module.path, site.line, -1) if is_registry else None)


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
    if has_items is None or has_items.unless not in ("", *OF_THE_MACHINE):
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
        if isinstance(scope.parent.owner, Class) and scope.names:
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


@models("dataclasses.field", "pydantic.Field", "pydantic.fields.Field", "pydantic.PrivateAttr")
@models("attr.ib", "attr.field", "attrs.field")
def _field(site: Site) -> Value:
    factory = site.arguments.get(None, "default_factory", "factory", default=NONE)
    return site.arguments.get(0, "default") if factory == NONE else Factory(factory)


models("attr.Factory", "attrs.Factory")(lambda site: Factory(site.arguments.get(0, "factory")))
models("argparse.ArgumentParser")(lambda site: Parser())
MODELS["enum.auto"] = lambda site: External("enum.auto()")


def _parser_method(parser: Parser, name: str, given: Arguments) -> Value:
    if name == "add_argument":
        flags = [text for flag in given.positional for text in texts(flag)]
        long = next((flag for flag in flags if flag.startswith("--")), "".join(flags[:1]))
        for key in texts(given.get(None, "dest", default=Const(long.lstrip("-")))):
            parser.defaults[key.replace("-", "_")] = given.get(None, "default")
    elif name == "set_defaults":
        parser.defaults.update(given.keywords)
    elif name == "parse_known_args":
        return Items((parser, UNKNOWN), True)
    return parser if name == "parse_args" or name.endswith("_group") else UNKNOWN


@models("sys.exit", *_builtins("exit quit"))
def _exit(site: Site) -> Value:
    site.emit([Event(Kind.RAISE, "SystemExit")])
    return NEVER_RETURNS


MODELS["os._exit"] = lambda site: NEVER_RETURNS


@models("pytest.skip")
def _skip(site: Site) -> Value:
    site.emit([Event(Kind.TEST)])
    return NEVER_RETURNS


@models(*RUNNERS)
def _run(site: Site) -> Value:
    return site.call(site.arguments.get(0))


@models("builtins.object.__new__")
def _new(site: Site) -> Value:
    of = site.arguments.get(0)
    return Instance(of, is_being_made=False) if isinstance(of, Class) else UNKNOWN


@models("inspect.isclass")
def _is_class(site: Site) -> Value:
    match site.arguments.get(0):
        case Decorated(is_class):
            return Const(is_class)
        case Class():
            return TRUE
        case Function() | Instance() | Const():
            return FALSE
    return UNKNOWN


@models("builtins.isinstance")
def _isinstance(site: Site) -> Value:
    value, kinds = site.arguments.get(0), site.arguments.get(1)
    listed = kinds.values if isinstance(kinds, Items) else [kinds]
    if kinds == External("builtins.type"):
        return _is_class(site)
    known = tuple(TYPES[k.name] for k in listed if isinstance(k, External) and k.name in TYPES)
    answer = compute(lambda constant: isinstance(constant, known), value)
    return answer if answer == TRUE or len(known) == len(listed) else UNKNOWN


@models("builtins.hasattr")
def _hasattr(site: Site) -> Value:
    match site.arguments.positional:
        case External(owner), Const(str(name)) if frameworks.has(f"{owner}.{name}"):
            return TRUE
    return UNKNOWN


@models("importlib.import_module", "pytest.importorskip")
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


@models("importlib.util.find_spec")
def _find_spec(site: Site) -> Value:
    name = site.arguments.get(0, "name")
    condition = isinstance(name, Const) and site.interpreter.absence(str(name.value), site.scope)
    return Const(None, condition) if condition else UNKNOWN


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


@models("os.environ.setdefault")
def _setdefault(site: Site) -> Value:
    writes = environment.writes([(site.arguments.get(0), site.arguments.get(1))])
    return site.emit([write._replace(only_if_first=True) for write in writes])


@models("os.putenv")
def _putenv(site: Site) -> Value:
    """Only the driver sees it. Frameworks read their switches from os.environ."""
    writes = environment.writes([(site.arguments.get(0), site.arguments.get(1))])
    return site.emit(list(filter(environment.chooses_devices, writes)))


@models("os.environ.clear")
def _clear_environment(site: Site) -> Value:
    """As a rule, a saved copy is put back next."""
    return site.emit(
        environment.writes((Const(n), Const(RESTORED)) for n in sorted(environment.WATCHED))
    )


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


def method(owner: Value, name: str, site: Site) -> Value:
    """A method of a value that has no source to follow."""
    match owner, name:
        case Workers(), _:
            return processes.method(owner, name, site)
        case Instance(), "start":
            processes.start_instance(owner, site)
        case Table(), "get" | "pop":
            default = site.arguments.get(1, default=NONE)
            return either(owner.get(key, default) for key in options(site.arguments.get(0)))
        case Table(pairs, _, origin), "values":
            return Items(tuple(value for _, value in pairs), False, origin)
        case Table(pairs, _, origin), "items":
            added = ((UNKNOWN, Registered(origin)),) if origin else ()
            return Items(tuple(Items(pair, True) for pair in pairs + added), False)
        case Table(), "setdefault":
            site.interpreter.store(owner, plain(site.arguments.get(0)), site.arguments.get(1))
        case Items(), "append" | "add":
            site.interpreter.store(owner, UNKNOWN, site.arguments.get(0))
        case Parser(), _:
            site.emit([Event(Kind.COMMAND_LINE)] * (name == "parse_args"))
            return _parser_method(owner, name, site.arguments)
        case Const(), "format":
            return some_gpu(owner) or UNKNOWN
        case Const(str(text), ""), "split" if any(separators := texts(site.arguments.get(0))[:1]):
            return Items(tuple(map(Const, text.split(separators[0]))), False)
        case Const(str()), _ if name in TEXT_METHODS and not site.arguments.keywords:
            return compute(getattr(str, name), owner, *site.arguments.positional)
        case _, "join" | "extend" | "update" | "run_until_complete":
            site.item_of(site.arguments.get(0))
        case Function(), "cache_clear":
            site.emit([Event(Kind.CLEAR, value=cache_name(owner))])
        case _ if owner is UNKNOWN or isinstance(owner, Instance):
            site.emit(frameworks.move_events(name, site.arguments, site.interpreter.machine))
            return owner if name in ("to", "cuda", "eval") else UNKNOWN
    return UNKNOWN


def cache_name(function: Function) -> str:
    return f"{function.scope.module.path}:{function.node.lineno}:{function.name}()"
