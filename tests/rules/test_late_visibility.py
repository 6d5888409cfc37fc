import pytest

USE = "runtime.cudaMalloc(byref(pointer), c_size_t(8))"


@pytest.mark.parametrize(
    "write",
    [
        'os.environ[VARIABLE] = "1"',
        'os.environb[VARIABLE.encode()] = b"1"',
        'os.putenv(VARIABLE, "1")',
        'ctypes.CDLL(None).setenv(VARIABLE.encode(), b"1", 1)',
        'ctypes.CDLL(None).putenv(entry := b"CUDA_VISIBLE_DEVICES=1")',
    ],
)
def test_every_way_to_write_the_variable(project, write):
    (finding,) = project.check(f"""
        driver.cuInit(0)  # reported: late-visibility
        {write}
        {USE}
    """).findings
    assert "wanted device 1, got devices 0,1" in finding["message"]
    assert [related["line"] for related in finding["related"]] == [3, 4]
    assert finding["severity"] == "error"


def test_unsetting_it(project):
    source = f"""
        driver.cuInit(0)  # reported: late-visibility
        del os.environ[VARIABLE]
        {USE}
    """
    (finding,) = project.check(source, env={"CUDA_VISIBLE_DEVICES": ""}).findings
    assert "wanted devices 0,1, got no device" in finding["message"]


def test_the_device_order_counts_on_mixed_gpus_only(project):
    project.program(f'driver.cuInit(0); os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"; {USE}')
    assert project.run(machine="t4,h100").status == 1
    assert project.run(machine="2xh100").status == 0


def test_a_program_that_was_already_at_work_is_blamed_for_the_write(project):
    project.check(f"""
        driver.cuInit(0)
        {USE}
        os.environ[VARIABLE] = "1"  # reported: late-visibility
        {USE}
    """)


def test_data_put_there_by_an_import_does_not_excuse_it(project):
    project.program(f"{USE}  # reported: import-init, late-visibility", "library.py")
    project.check(f'import library; os.environ[VARIABLE] = "1"; {USE}')


@pytest.mark.parametrize(
    "middle",
    [
        'os.environ[VARIABLE] = "0,1"',
        'os.environ[VARIABLE] = "0, 1,7"',
        'os.environ[VARIABLE] = "1"; del os.environ[VARIABLE]',
        'os.environ[VARIABLE] = "1"; nvml.nvmlInit_v2(); os.environ[VARIABLE] = "0,1"',
        'subprocess.run(["true"], env={**os.environ, VARIABLE: "1"})',
        'os.environ["LOCAL_RANK"] = "0"',
    ],
)
def test_look_alikes(project, middle):
    project.check(f"driver.cuInit(0); {USE}; {middle}; {USE}")


def test_a_change_in_time_or_with_no_use_after_it(project):
    project.check(f'os.environ[VARIABLE] = "1"; {USE}; os.environ[VARIABLE] = "0"')


@pytest.mark.parametrize(
    ("child", "severity"),
    [("[sys.executable, '-c', 'pass']", "warning"), ("['uname']", "error")],
)
def test_a_value_that_may_have_been_meant_for_a_child(project, child, severity):
    (finding,) = project.check(f"""
        driver.cuInit(0)  # reported: late-visibility
        os.environ[VARIABLE] = "1"
        subprocess.run({child})
        {USE}
    """).findings
    assert finding["severity"] == severity


def test_children_that_show_no_such_intent(project):
    result = project.check(f"""
        import multiprocessing, time
        driver.cuInit(0)  # reported: late-visibility
        os.environ[VARIABLE] = "1"
        multiprocessing.get_context("spawn").Lock()  # starts the resource tracker
        time.sleep(1)
        {USE}
        subprocess.run([sys.executable, "-c", "pass"])
    """)
    assert result.status == 1


def test_answers_that_torch_gives_from_its_own_cache(project):
    project.check("""
        import torch

        def available():
            torch.cuda.is_available()  # reported: late-visibility
            os.environ[VARIABLE] = ""
            assert torch.cuda.is_available()

        def counted():
            torch.cuda.current_device()  # reported: late-visibility
            torch.cuda.device_count()
            os.environ[VARIABLE] = "1"
            assert torch.cuda.device_count() == 2

        def follows_the_variable():
            torch.cuda.is_available()
            os.environ[VARIABLE] = "1"
            assert torch.cuda.device_count() == 1

        for case in (available, counted, follows_the_variable):
            in_fork(case)
    """)
