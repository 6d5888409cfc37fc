USE = "runtime.cudaMalloc(byref(pointer), c_size_t(8))"


def test_a_swallowed_failure_points_at_the_initialiser(project):
    result = project.check(f"""
        driver.cuInit(0)  # reported: fork-after-init
        for _ in range(3):
            if os.fork() == 0:
                {USE}
                os._exit(0)
            os.wait()
    """)
    (finding,) = result.findings
    assert [(r["line"], r["message"]) for r in finding["related"]] == [
        (4, "forked here"),
        (5, "the child uses the device here"),
    ]
    assert (result.status, finding["processes"]) == (1, 3)


def test_a_grandchild(project):
    project.check(f"""
        driver.cuInit(0)  # reported: fork-after-init
        in_fork(lambda: in_fork(lambda: {USE}))
    """)


def test_a_parent_that_was_already_at_work_is_told_to_spawn(project):
    result = project.check(f"""
        runtime.cudaSetDevice(1)
        in_fork(lambda: {USE})  # reported: fork-after-init
    """)
    assert "spawn" in result.findings[0]["help"]


def test_a_child_that_also_sets_the_variable_gets_one_finding(project):
    project.check(f"""
        driver.cuInit(0)  # reported: fork-after-init
        in_fork(lambda: (os.putenv(VARIABLE, "1"), {USE}))
    """)


def test_a_fork_from_c(project):
    project.check(f"""
        driver.cuInit(0)  # reported: fork-after-init
        if ctypes.PyDLL(None).fork() == 0:
            {USE}
            os._exit(0)
        os.wait()
    """)


def test_look_alikes(project):
    project.check(f"""
        in_fork(lambda: {USE})
        if os.fork() == 0:  # before the parent starts, though it uses the device after
            import time; time.sleep(0.2)
            os._exit({USE})
        {USE}
        assert os.wait()[1] == 0
        in_fork(lambda: None)
        in_fork(lambda: nvml.nvmlInit_v2())
        in_fork(lambda: runtime.cudaFree(pointer))
        in_fork(lambda: os.execlp("python", "python", "-c", "from cuda_api import *; {USE}"))
    """)


def test_torchs_own_refusals(project):
    project.check("""
        import contextlib, torch

        def then_fork(use):
            def child():
                with contextlib.suppress(RuntimeError):
                    use()
            in_fork(child)

        def flag_only():
            torch.cuda.get_arch_list()  # reported: fork-after-init
            then_fork(torch.cuda.current_device)

        def cpu_backward():
            torch.ones(1, requires_grad=True).backward()  # reported: fork-after-init
            then_fork(lambda: torch.ones(1, requires_grad=True).backward())

        def queries_that_succeed():
            torch.cuda.is_available()
            then_fork(lambda: (torch.cuda.is_available(), torch.cuda.device_count()))

        for case in (flag_only, cpu_backward, queries_that_succeed):
            in_fork(case)
    """)


def test_dataloader_workers_are_fine(project):
    result = project.check("""
        import torch
        weights = torch.empty(4, device="cuda")
        torch.cuda.Event().record(torch.cuda.Stream())
        loader = torch.utils.data.DataLoader(range(4), 2, num_workers=2, pin_memory=True)
        print([batch.cuda().cpu().tolist() for batch in loader])
    """)
    assert result.stdout == "[[0, 1], [2, 3]]\n"


def test_imports_tries_a_fork(project):
    project.check_import("import torch; torch.cuda.get_arch_list()  # reported: fork-after-init")
