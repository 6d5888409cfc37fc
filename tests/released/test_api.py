"""The Python names of release 0.1.0. Later releases may add to them."""

import inspect
import sys
from concurrent.futures import Executor
from operator import attrgetter

import pytest

import dormant
import dormant.testing

POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD

SIGNATURES = {
    "accelerator_device": "",
    "accelerator_type": "",
    "collective_device": "group=None",
    "defer_init": "",
    "device_count": "kind=None",
    "devices": "kind=None",
    "distributed_backend": "",
    "forbid_init": "",
    "is_available": "kind=None",
    "is_initialized": "",
    "set_visible_devices": "devices, kind=None",
    "simulate": "machine='2xh100'",
    "validate_devices": "expected=None",
    "Device": "*, kind, index=None, physical_index, name=None, uuid=None, total_memory=None, "
    "free_memory=None, compute_capability=None",
    "DevicePool": "devices=None, *, kind=None, devices_per_worker=1, workers_per_device=1, "
    "isolate=True, initializer=None, initargs=()",
    "DevicePool.submit": "self, fn, /, *args, **kwargs",
    "DevicePool.map": "self, fn, *iterables, timeout=None, chunksize=1",
    "DevicePool.shutdown": "self, wait=True, *, cancel_futures=False",
    "EarlyInitError": "message, path='', line=0",
    "WorkerDiedError": "message, devices=(), exit_status=None",
    "load_ipython_extension": "shell, /",
    "unload_ipython_extension": "shell, /",
    "testing.assert_import_clean": "module, *, recursive=False, exclude=(), machine=None",
}
RUNTIME_ERRORS = ["AlreadyInitializedError", "DeviceError", "EarlyInitError", "WorkerDiedError"]
DEVICE = {
    "kind": "cuda",
    "index": 0,
    "physical_index": 1,
    "name": "a name",
    "uuid": "GPU-1",
    "total_memory": 8,
    "free_memory": 4,
    "compute_capability": (9, 0),
}


def test_the_names_are_exported():
    names = {name for name in SIGNATURES if "." not in name and "ipython" not in name}
    assert set(dormant.__all__) >= {*names, *RUNTIME_ERRORS, "DormantError"}
    assert "assert_import_clean" in dormant.testing.__all__
    assert isinstance(dormant.__version__, str)


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_worked_still_does(name):
    released = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    current = list(inspect.signature(attrgetter(name)(dormant)).parameters.values())
    added = current.copy()
    for position, old in enumerate(released.values()):
        if old.kind in VARIADIC:
            [new] = [parameter for parameter in current if parameter.kind == old.kind]
        elif old.kind in POSITIONAL:
            new = current[position]
        else:
            [new] = [parameter for parameter in current if parameter.name == old.name]
        assert new.kind in (old.kind, old.POSITIONAL_OR_KEYWORD)
        if old.kind == old.POSITIONAL_OR_KEYWORD:
            assert new.name == old.name
        if old.default is not old.empty:
            assert new.default == old.default
        added.remove(new)
    assert [p for p in added if p.default is p.empty and p.kind not in VARIADIC] == []


@pytest.mark.parametrize("name", RUNTIME_ERRORS)
def test_an_error_is_caught_by_its_bases(name):
    error = getattr(dormant, name)("the cause")
    assert isinstance(error, dormant.DormantError)
    assert isinstance(error, RuntimeError)
    assert str(error) == "the cause"


def test_the_attributes_of_errors():
    assert issubclass(dormant.DormantError, Exception)
    early = dormant.EarlyInitError("", "train.py", 3)
    assert (early.path, early.line) == ("train.py", 3)
    devices = (dormant.Device(**DEVICE),)
    died = dormant.WorkerDiedError("", devices, -9)
    assert (died.devices, died.exit_status) == (devices, -9)


def test_an_unknown_kind_is_a_value_error():
    with pytest.raises(ValueError, match="abacus") as raised:
        dormant.devices("abacus")
    assert isinstance(raised.value, dormant.DormantError)


def test_a_device_has_its_fields_and_is_a_value():
    device = dormant.Device(**DEVICE)
    assert {field: getattr(device, field) for field in DEVICE} == DEVICE
    assert len({device, dormant.Device(**DEVICE), dormant.Device(**{**DEVICE, "index": 1})}) == 2


def test_a_pool_is_an_executor():
    assert issubclass(dormant.DevicePool, Executor)


def test_a_program_written_for_the_release(project):
    project.write(
        "main.py",
        """
        import dormant

        dormant.simulate("3xh100")
        for guard in (dormant.defer_init, dormant.forbid_init):
            with guard():
                assert guard()(dormant.device_count)() == 3
        assert dormant.is_available("cuda") is True and dormant.is_initialized() is False
        dormant.set_visible_devices([2])
        [device] = devices = dormant.devices()
        assert (device.kind, device.index, device.physical_index) == ("cuda", 0, 2)
        with dormant.DevicePool() as pool:
            assert pool.worker_devices == [(device,)]
            assert list(pool.map(abs, [-1])) == [pool.submit(abs, -1).result()] == [1]
        assert dormant.validate_devices() == devices
    """,
    )
    done = project.execute(sys.executable, "main.py")
    assert done.returncode == 0, done.stderr


def test_the_pytest_options_settings_and_marker(project):
    project.write("clean.py", "")
    project.write(
        "pytest.ini",
        """
        [pytest]
        dormant_machine = 1xt4
        dormant_strict = true
        dormant_imports = clean clean.*
        """,
    )
    project.write(
        "test_it.py",
        """
        import dormant, pytest

        def test_option():
            assert dormant.device_count() == 3

        @pytest.mark.dormant_machine(machine="4xt4")
        def test_marker():
            assert dormant.device_count() == 4
        """,
    )
    strictly = "--strict-config", "--strict-markers"
    options = "--dormant-machine", "3xt4", "--dormant-strict"
    done = project.execute(sys.executable, "-m", "pytest", "-v", *strictly, *options)
    assert done.returncode == 0, done.stdout
    for test in ["test_option", "test_marker", "import_clean[clean]", "import_clean[clean.*]"]:
        assert f"::{test} PASSED" in done.stdout
    assert "dormant::collection PASSED" in done.stdout
