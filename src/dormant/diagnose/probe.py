"""What only `dormant imports` knows: how the import ended, and what it left behind."""

import re
from collections.abc import Iterable, Iterator

from ..calls.errors import NO_DEVICE_ERRORS
from ..rules import sentences
from ..rules.catalogue import IMPORT_NEEDS_DEVICE
from ..rules.findings import Finding, Report, Stack
from .blame import Blame
from .fork_after_init import blame_spoiler, find_spoiler
from .gaps import describe_outcome
from .recording import Event, Run

ASKS_FOR_A_PACKAGE = re.compile(
    r"ModuleNotFoundError|ImportError: (?!cannot import name).* (?i:install(ed)?|requires)\b"
    r"|ImportError: Install "
)
ASKS_FOR_A_DEVICE = re.compile(r"requires (an? )?(NVIDIA |CUDA )?(GPU|NPU|CUDA\b|device)")


def _event(run: Run, kind: str) -> Event | None:
    return run.probe.first(kind) if run.probe else None


def _during_import(run: Run) -> list[Event]:
    end = _event(run, "imported")
    return [e for e in (run.probe.events if run.probe else ()) if not end or e.time < end.time]


def speaks_for(run: Run, submodules: Iterable[str]) -> set[str]:
    """Those whose import would be this one over again: it loaded them, or it fails first."""
    end = _event(run, "imported")
    below = {module for module in submodules if module.startswith(f"{run.target}.")}
    return below.intersection(end.fields.get("loaded", ())) if end and _succeeded(run) else below


def is_follower(run: Run) -> bool:
    """Whether it was imported in a convoy, after what it needs had started the driver."""
    start = _event(run, "importing")
    return bool(start and start.fields.get("follows"))


def has_ended(run: Run) -> bool:
    end = _event(run, "imported")
    return bool(end and (_event(run, "symptoms") or end.fields.get("error") or is_follower(run)))


def failure_of(run: Run) -> tuple[str, Stack] | None:
    """The error and where it was raised, unless it only asks for a package to be installed."""
    end = _event(run, "imported")
    error = end.fields.get("error") if end else None
    if not end or not error or ASKS_FOR_A_PACKAGE.match(error):
        return None
    return error, (end.stack or ())[-1:]


def ran_nothing(run: Run) -> bool:
    """Any folder can be imported, as a namespace package."""
    end = _event(run, "imported")
    return bool(end and end.fields.get("is_folder"))


def touched_the_device(run: Run) -> bool:
    end = _event(run, "imported")
    calls = (call for call in run.events("call") if end is None or call.time < end.time)
    return any(calls) or is_follower(run) or bool(end and end.fields.get("loads_driver"))


def _succeeded(run: Run) -> bool:
    end = _event(run, "imported")
    return end is not None and not end.fields.get("error")


def _failed_on_a_device_call(run: Run) -> bool:
    end = _event(run, "imported")
    if end is None or not end.fields.get("error") or not end.stack:
        return False
    if re.search(r"lib(cuda|nvidia-ml)\.so|NVMLError", end.fields["error"]):
        return True
    if any(words in end.fields["error"] for words in NO_DEVICE_ERRORS):
        return True
    if ASKS_FOR_A_DEVICE.search(end.fields["error"]) and not any(run.devices.values()):
        return True
    blame = Blame(run)
    statement = blame.import_statement(end.stack, trimmed=True)
    failures = (event for event in _during_import(run) if event.kind == "failure")
    return any(blame.import_statement(failure.stack or ()) == statement for failure in failures)


def _needs_device(run: Run) -> Finding | None:
    end = _event(run, "imported")
    if end is None or not end.fields.get("error"):
        return None
    blame = Blame(run)
    error = end.fields["error"].partition(". ")[0]
    return blame.finding(
        IMPORT_NEEDS_DEVICE.name,
        end,
        frame=blame.import_statement(end.stack or (), trimmed=True),
        message=f"this import fails where there is no accelerator: {error}",
        breaks=sentences.CANNOT_IMPORT,
        help=sentences.GUARD_IT,
    )


def judge_retry(first: Run, retry: Run) -> Report:
    """`retry` imported the same module as `first`, on a machine with no accelerator."""
    report = Report(first.machine, problems=list(retry.damage))
    if _succeeded(retry) or not (_succeeded(first) or _failed_on_a_device_call(retry)):
        return report
    if finding := _needs_device(retry):
        report.findings.append(finding)
    elif retry.outcome:
        subject = f"with no accelerator, importing {retry.target}"
        report.problems.append(describe_outcome(subject, retry.outcome))
    return report


def _could_hide_a_culprit(absence: Event, target: str) -> bool:
    """Not what the standard library or a framework looks for, on behalf of everyone."""
    frames = [frame for frame in absence.stack or () if not frame.module.startswith("importlib")]
    frames = [frame for frame in frames if not frame.is_importlib]
    if not frames or frames[-1].is_standard_library:
        return False
    return not any(frame.is_framework and frame.package != target for frame in frames)


def _absences(run: Run) -> Iterator[str]:
    target = (run.target or "").partition(".")[0]
    absences = [e for e in run.events("absent") if _could_hide_a_culprit(e, target)]
    names = {absence.name for absence in absences}
    for absence in absences:
        if not absence.fields["installed"]:
            yield f"not judged: {absence.name} is not installed"
        elif absence.name.rpartition(".")[0] not in names:
            yield f"not judged: {absence.name} is installed, but its import failed"


def _symptoms(blame: Blame, tried: Event, report: Report) -> None:
    """A symptom with no culprit must never pass for clean."""
    events = _during_import(blame.run)
    error = tried.fields.get("fork_error")
    if any(event.initialises for event in events):
        return
    if error and (spoiler := find_spoiler(events, "cuda")):
        report.findings.append(blame_spoiler(blame, spoiler, f'"{error}"'))
    elif error or tried.fields.get("driver_count") is not None:
        report.problems.append(
            f"importing {blame.run.target} spoils a later fork, but no line was seen to do it"
        )


def judge_import(blame: Blame, optional: bool) -> Report:
    """`optional` is for a submodule, which may need a package that the user chose not to have."""
    run = blame.run
    report = Report(run.machine)
    end, tried = _event(run, "imported"), _event(run, "symptoms")
    error, missing = (end.fields.get("error"), end.fields.get("missing")) if end else (None, None)
    target = run.target or ""

    if end and error:
        where = f" at {blame.line(end)}" if end.stack else ""
        if missing and not end.stack:
            report.problems.append(f"there is no module named {missing!r} in {run.program}")
        elif optional and missing and missing.partition(".")[0] != target.partition(".")[0]:
            report.limits.append(f"not judged: {target} needs {missing}, which is not installed")
        elif not any(run.devices.values()) and _failed_on_a_device_call(run):
            report.findings += filter(None, [_needs_device(run)])
        elif optional and not missing and ASKS_FOR_A_PACKAGE.match(error):
            report.limits.append(f"not judged: {target} raised {error}")
        else:
            report.problems.append(f"importing {target} failed{where}: {error}")
    elif tried:
        _symptoms(blame, tried, report)
    elif run.outcome and not is_follower(run):
        subject = f"trying a fork after importing {target}" if end else f"importing {target}"
        report.problems.append(describe_outcome(subject, run.outcome))
    report.limits += _absences(run)
    return report
