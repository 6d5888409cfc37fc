import os

import pytest

USE = "runtime.cudaMalloc(byref(pointer), c_size_t(8))"


@pytest.mark.parametrize("variable", ["LOCAL_RANK", "RANK", "SLURM_LOCALID", "PMI_RANK"])
def test_a_rank_that_allocates_before_it_selects(project, variable):
    source = f"{USE}  # reported: stray-context\nruntime.cudaSetDevice(1)"
    (finding,) = project.check(source, env={variable: "1"}).findings
    assert "context on GPU 0, the default device, though it works on GPU 1" in finding["message"]


def test_ranks_that_pile_onto_the_first_gpu(project):
    (finding,) = project.check(
        f"""
        def work(rank):
            os.environ["LOCAL_RANK"] = str(rank)
            {USE}  # reported: stray-context
        for rank in range(4):
            in_fork(lambda: work(rank))
        """,
        machine="4xh100",
    ).findings
    assert finding["processes"] == 3


def test_siblings_with_no_rank_variable(project):
    (finding,) = project.check(f"""
        def work(rank):
            {USE}  # reported: stray-context
            runtime.cudaSetDevice(rank)
        for rank in range(2):
            in_fork(lambda: work(rank))
    """).findings
    assert finding["processes"] == 1


def test_devices_are_compared_physically(project):
    source = f"{USE}  # reported: stray-context\nruntime.cudaSetDevice(1)"
    env = {"LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": "3,2"}
    (finding,) = project.check(source, machine="4xh100", env=env).findings
    assert "on GPU 3, the default device, though it works on GPU 2" in finding["message"]


@pytest.mark.parametrize(
    ("source", "env"),
    [
        (f"{USE}; runtime.cudaSetDevice(1)", {}),
        (f"{USE}; runtime.cudaSetDevice(1)", {"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}),
        (f"{USE}; runtime.cudaSetDevice(1); os.environ['RANK'] = '1'", {}),
        (f"{USE}; runtime.cudaSetDevice(0)", {"LOCAL_RANK": "0"}),
        (f"runtime.cudaSetDevice(1); {USE}; runtime.cudaSetDevice(0)", {"LOCAL_RANK": "1"}),
        (USE, {"LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": "1"}),
        (USE, {"LOCAL_RANK": "2"}),
    ],
)
def test_look_alikes(project, source, env):
    project.check(source, env=env)


def test_ranks_with_two_gpus_of_their_own(project):
    project.check(
        f"""
        def work(rank):
            os.environ.update(LOCAL_RANK=str(rank), CUDA_VISIBLE_DEVICES=["0,1", "2,3"][rank])
            {USE}
            runtime.cudaSetDevice(1)
        for rank in range(2):
            in_fork(lambda: work(rank))
        """,
        machine="4xh100",
    )


def test_torch_ranks(project):
    project.check("""
        import torch

        def pins_first():
            torch.ones(1).pin_memory()  # reported: stray-context
            torch.cuda.set_device(1)

        def asks_in_a_thread():
            torch.cuda.set_device(1)
            in_thread(lambda: torch.cuda.mem_get_info())  # reported: stray-context

        def pins_in_a_thread():  # torch looks for a device that already has a context
            torch.cuda.set_device(1)
            in_thread(lambda: torch.ones(1).pin_memory())

        def only_asks_first():
            torch.cuda.is_available(), torch.cuda.current_device(), torch.cuda.get_device_name()
            torch.cuda.set_device("cuda:1")
            torch.empty(1, device="cuda")
            in_thread(lambda: torch.cuda.mem_get_info(1))

        def names_device_zero():
            torch.empty(1, device="cuda:0")
            torch.cuda.set_device(1)

        def enters_device_zero():
            with torch.cuda.device(0):
                torch.empty(1, device="cuda")
            torch.cuda.set_device(1)

        def never_selects():
            torch.empty(1, device=f"cuda:{os.environ['LOCAL_RANK']}")

        os.environ["LOCAL_RANK"] = "1"
        for case in (pins_first, asks_in_a_thread, pins_in_a_thread, only_asks_first):
            in_fork(case)
        for case in (names_device_zero, enters_device_zero, never_selects):
            in_fork(case)
    """)


@pytest.mark.field
def test_the_default_device_is_told_from_a_named_one(project):
    project.check("""
        import torch
        DEVICES = [torch.device("cuda", index) for index in range(2)]
        EITHER = "cuda" if os.environ else "cuda:0"

        def after_using_its_own():
            torch.empty(1, device="cuda:1")
            torch.cuda.synchronize()  # reported: stray-context

        def in_a_thread_after_using_its_own():
            torch.cuda.set_device(1)
            x = torch.empty(1, device="cuda")
            in_thread(lambda: (x.cpu(), torch.cuda.synchronize()))  # reported: stray-context

        def and_goes_round_them_all_later():
            torch.empty(2, device=EITHER).select(dim=0, index=0)  # reported: stray-context
            torch.cuda.set_device(1)
            with torch.cuda.device(0):
                torch.cuda.set_device(0)

        def pins_on_the_way():
            torch.ones(1).pin_memory().to("cuda:1")  # reported: stray-context

        def named_in_a_list():
            for device in DEVICES:
                torch.empty(1, device=device)

        def named_by_a_caller(first=0):
            torch.cuda.set_device(1)
            torch.empty(1, device=first)

        os.environ["LOCAL_RANK"] = "1"
        for case in (after_using_its_own, in_a_thread_after_using_its_own, pins_on_the_way):
            in_fork(case)
        for case in (and_goes_round_them_all_later, named_in_a_list, named_by_a_caller):
            in_fork(case)
    """)


@pytest.mark.field
def test_model_parallel_ranks_that_name_their_devices_in_variables(project):
    source = """
        import torch
        def work(rank):
            os.environ["LOCAL_RANK"] = str(rank)
            for device in (2 * rank, 2 * rank + 1):
                torch.ones(1).to(device)
        for rank in range(2):
            in_fork(lambda: work(rank))
    """
    project.check(source, machine="4xh100")


SBATCH = {"SLURM_LOCALID": "0", "SLURM_PROCID": "0"}
LATER_RANK = {"SLURM_LOCALID": "1", "SLURM_PROCID": "1"}
WORKER = """
    def work(device):
        runtime.cudaMalloc(byref(pointer), c_size_t(16)){mark}
        runtime.cudaSetDevice(device)
        runtime.cudaMalloc(byref(pointer), c_size_t(16))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_are_not_the_rank_whose_variables_they_inherit(project, method):
    source = f"""{WORKER.format(mark="  # reported: stray-context")}
    if __name__ == "__main__":
        import multiprocessing
        for device in range(2):
            worker = multiprocessing.get_context({method!r}).Process(target=work, args=[device])
            worker.start(), worker.join()
    """
    [finding] = project.check(source, env=SBATCH).findings
    assert finding["message"].startswith("a worker gets a context on GPU 0")
    assert [origin["rank"] for origin in finding["origins"]] == [None]


def test_nor_are_programs_that_share_them(project):
    source = f"""{WORKER.format(mark="  # reported: stray-context")}
    open("meeting", "rw"[int(sys.argv[1])]).close()
    work(int(sys.argv[1]))
    """
    os.mkfifo(project.folder / "meeting")  # so that the two overlap
    script = "python main.py 0 & python main.py 1; wait"
    [finding] = project.check(source, "sh", "-c", script, env=SBATCH).findings
    assert finding["message"].startswith("a worker gets")


def test_the_workers_of_a_later_rank_may_use_the_first_gpu(project):
    source = "in_fork(lambda: runtime.cudaMalloc(byref(pointer), c_size_t(16)))"
    project.check(source, env=LATER_RANK)


@pytest.mark.parametrize(
    "wrapper",
    [
        ["sh", "-c", "python -c 'from cuda_api import *; nvml.nvmlInit_v2()'; python main.py; :"],
        [
            "python",
            "-c",
            "from subprocess import *; run(['python', 'main.py'], preexec_fn=int)",
        ],
    ],
)
def test_a_rank_is_passed_through_a_wrapper(project, wrapper):
    source = "runtime.cudaMalloc(byref(pointer), c_size_t(16))  # reported: stray-context"
    [finding] = project.check(source, *wrapper, env={"LOCAL_RANK": "1"}).findings
    assert finding["message"].startswith("local rank 1 gets")


def test_the_child_of_a_rank_that_falls_on_the_default_device(project):
    source = """
        def load():
            runtime.cudaMalloc(byref(pointer), c_size_t(16))  # reported: stray-context
        if __name__ == "__main__":
            import multiprocessing
            runtime.cudaSetDevice(1)
            multiprocessing.get_context("spawn").Process(target=load).start()
    """
    project.check(source, env={"LOCAL_RANK": "1"})


def test_a_monitor_beside_a_rank_does_not_take_its_rank_away(project):
    project.program("nvml.nvmlInit_v2(); open('meeting').read(); driver.cuInit(0)", "monitor.py")
    os.mkfifo(project.folder / "meeting")
    source = """
        with open("meeting", "w"):
            runtime.cudaMalloc(byref(pointer), c_size_t(16))  # reported: stray-context
    """
    project.check(source, "sh", "-c", "python monitor.py & python main.py; wait", env=LATER_RANK)


def test_a_rank_that_works_in_one_child(project):
    source = f"{WORKER.format(mark='  # reported: stray-context')}\n    in_fork(lambda: work(1))"
    project.check(source, env=LATER_RANK)


@pytest.mark.parametrize(("env", "mask"), [(SBATCH, "0,1,2,3"), (LATER_RANK, "2,3")])
def test_a_child_may_have_other_devices_than_its_parent(project, env, mask):
    source = f"""
        def work():
            os.environ[VARIABLE] = {mask!r}
            runtime.cudaMalloc(byref(pointer), c_size_t(16))
        if __name__ == "__main__":
            import multiprocessing
            runtime.cudaSetDevice(1)
            multiprocessing.get_context("spawn").Process(target=work).start()
    """
    project.check(source, env=env, machine="4xh100")
