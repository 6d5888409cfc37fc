import pytest
from support import python_path

CONSTRUCTOR = """
    #include <dlfcn.h>
    #include <pthread.h>
    static void *start(void *unused) {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        if (driver) ((int (*)(int))dlsym(driver, "cuInit"))(0);
        return unused;
    }
    __attribute__((constructor)) static void on_load(void) { start(0); }
"""


def test_every_kind_of_import_time_statement(project):
    project.check_import("""
        def helper():
            return driver.cuInit(0)

        def decorate(function):
            helper()
            return function

        if helper():  # reported: import-init
            pass

        class Model:
            ready = helper()  # reported: import-init

            def method(self, ready=helper()):  # reported: import-init
                helper()

        def factory():
            class Local:
                ready = helper()

        factory()  # reported: import-init
        exec("helper()")  # reported: import-init
        ready = [helper() for _ in range(3)]  # reported: import-init
        decorate(factory)  # reported: import-init
    """)


def test_the_helper_is_in_the_stack_and_the_symptoms_are_tried(project):
    (finding,) = project.check_import("""
        def has_gpu():
            return driver.cuInit(0) == 0

        HAS_GPU = has_gpu()  # reported: import-init
    """).findings
    assert [(f["line"], f["function"]) for f in finding["stack"]] == [
        (5, "<module>"),
        (3, "has_gpu"),
    ]
    assert "the driver still saw 2" in finding["breaks"]
    assert "a forked child failed" in finding["breaks"]


def test_a_c_constructor(project):
    library = project.compile("libeager.so", CONSTRUCTOR, "-shared", "-fPIC", "-ldl")
    project.check_import(f"ctypes.CDLL({str(library)!r})  # reported: import-init")


def test_a_thread_that_python_does_not_know(project):
    source = CONSTRUCTOR.rpartition("__attribute__")[0]
    source += "void go(void) { pthread_t t; pthread_create(&t, 0, start, 0); pthread_join(t, 0); }"
    library = project.compile("libthread.so", source, "-shared", "-fPIC", "-ldl")
    result = project.check_import(f"ctypes.CDLL({str(library)!r}).go()  # reported: import-init")
    assert "from a thread" in result.findings[0]["message"]


def test_a_python_thread_that_the_import_leaves_running(project):
    project.check_import("""
        def warm_up():
            import time; time.sleep(0.2)
            driver.cuInit(0)  # reported: import-init

        threading.Thread(target=warm_up).start()
    """)


def test_a_thread_that_outlasts_the_wait_is_a_stated_limit(project):
    source = "threading.Thread(target=threading.Event().wait, name='warm-up').start()"
    assert "the thread warm-up" in project.check_import(source).limits


def test_a_failed_cuinit_counts(project):
    project.check_import(
        "driver.cuInit(0)  # reported: import-init", env={"CUDA_VISIBLE_DEVICES": ""}
    )


def test_harmless_questions_are_fine(project):
    project.check_import("""
        nvml.nvmlInit_v2()
        nvml.nvmlDeviceGetCount_v2(byref(number))
        driver.cuDriverGetVersion(byref(number))
        driver.cuDeviceGetCount(byref(number))  # fails, and so tells that the driver is asleep
        subprocess.run([sys.executable, "-c", "from cuda_api import *; driver.cuInit(0)"])
        in_fork(lambda: driver.cuInit(0))

        def later():
            driver.cuInit(0)

        if __name__ == "__main__":
            later()
    """)


def test_later_culprits_in_torch_are_told_from_bystanders(project):
    project.check_import("""
        import torch

        def device():
            if not torch.cuda.is_initialized():
                return None
            return torch.cuda.current_device()

        COUNT = torch.cuda.device_count()
        if torch.cuda.is_available():  # reported: import-init
            torch.cuda.get_device_name()  # reported: import-init
            torch.empty(1, device="cuda")  # reported: import-init
            torch.empty(1, device="cuda")  # reported: import-init
        torch.cuda.is_available()  # reported: import-init
        torch.ones(1, requires_grad=True).backward()  # reported: import-init
        torch.cuda.device_count()
        torch.accelerator.device_count()
        torch.manual_seed(0)
        torch.cuda.manual_seed_all(0)
        torch.cuda.empty_cache()
        torch.cuda.memory_allocated()
        torch.xpu.is_available()
        torch.ones(1).is_pinned()
        torch.cuda.Event() if COUNT else None
        device()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        torch.cuda.is_available()  # reported: import-init
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        torch.cuda.is_available()
    """)


def test_the_nvml_switch_is_fine(project):
    source = "import torch; HAS_GPU = torch.cuda.is_available()"
    project.check_import(source, env={"PYTORCH_NVML_BASED_CUDA_CHECK": "1"})


def test_a_run_only_warns_unless_strict(project):
    project.program("driver.cuInit(0)  # reported: import-init", "library.py")
    result = project.check("import library")
    assert (result.status, result.findings[0]["severity"]) == (0, "warning")
    assert project.run(flags=["--strict"]).status == 1


def test_a_script_may_initialise_and_then_import(project):
    project.program("driver.cuInit(0)", "library.py")
    project.check("""
        class Settings:
            ready = driver.cuInit(0)
        import library
    """)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_workers_copy_of_the_script_is_fine(project, method):
    project.check(f"""
        import multiprocessing
        driver.cuInit(0)
        if __name__ == "__main__":
            worker = multiprocessing.get_context("{method}").Process(target=print)
            worker.start()
            worker.join()
    """)


def test_a_culprit_in_a_dependency_shows_the_users_own_import(project):
    project.program("driver.cuInit(0)  # reported: import-init", "site-packages/dep/inner.py")
    project.write("site-packages/dep/__init__.py", "from . import inner")
    (finding,) = project.check_import("import dep", env=python_path("site-packages")).findings
    assert finding["package"] == "dep"
    assert finding["related"] == [
        {"path": "target.py", "line": 2, "message": "your code imports it here"}
    ]


PLUGIN = """
    import sys, torch
    def is_available(): return True
    def _lazy_init(): pass
    def current_device(): _lazy_init(); return 0
    torch.utils.rename_privateuse1_backend("npu")
    torch._register_device_module("npu", sys.modules[__name__])
"""


def test_a_backend_that_a_package_adds_to_torch(project):
    project.write("torch_npu.py", PLUGIN)
    result = project.check("""
        import torch, torch_npu
        torch.npu.is_available()
        torch.npu.current_device()  # reported: late-visibility
        os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "1"
        torch.npu.current_device()
    """)
    assert "starts the NPU driver" in result.findings[0]["message"]


@pytest.mark.parametrize(
    ("definition", "is_said"),
    [
        ("def ask(): return driver.cuInit(0)", False),
        ("def ask():\n    codes = {}\n    codes[0] = driver.cuInit(0)", False),
        ("ask = functools.partial(driver.cuInit, 0)", False),
        ("@functools.cache\ndef ask(): return driver.cuInit(0)", True),
        ("def ask():\n    global known\n    known = driver.cuInit(0)", True),
    ],
)
def test_a_cache_is_a_limit_only_where_there_may_be_one(project, definition, is_said):
    project.program(f"import functools\n{definition}\nask()  # reported: import-init", "library.py")
    result = project.check("import library")
    assert ("ask() in library may keep its answer" in result.limits) == is_said
    assert bool(result.limits) == is_said
    assert project.run(flags=["--ignore", "import-init"]).limits == ""
