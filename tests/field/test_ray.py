"""Ray looks for cloud metadata and an outward address, so it runs where there is only loopback."""

import sys
import tempfile
import textwrap

import pytest
from support import DORMANT, marked_places, python_path, release

pytestmark = pytest.mark.field

OFFLINE = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]
START = "import ray\nray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)\n"


@pytest.fixture
def offline(project):
    """Runs a command in a network namespace of its own."""
    if project.execute("sh", "-c", '"$@"', "sh", *OFFLINE, "true").returncode:
        pytest.skip("Ray runs only in a network namespace, which needs `unshare` and `ip`")
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # short, for its sockets
        environ = {"RAY_USAGE_STATS_ENABLED": 0, "RAY_TMPDIR": scratch, "HOME": scratch}
        environ |= python_path(release("ray==2.60.0", deps=True), project.folder)
        yield lambda *command: project.execute(*OFFLINE, *command, env=environ)


def watch(project, offline, source):
    project.program(source)
    done = offline(*DORMANT, "run", "--record", "job", "--", sys.executable, "main.py")
    result = project.judge("report", "job")
    assert (result.places, result.problems) == (marked_places(project.folder), ""), done.stderr
    assert done.returncode == result.status
    return done.stdout, result


WORK = """
    from cuda_api import *

    def count():
        runtime.cudaGetDeviceCount(byref(number)){}
        runtime.cudaFree(None)
        return number.value

    class Worker:
        def count(self):
            return count()
    """


def test_correct_workers_however_they_end(project, offline):
    project.write("work.py", WORK.format(""))
    source = """
        import work
        killed, left_running = (ray.remote(num_gpus=1)(work.Worker).remote() for _ in range(2))
        print(ray.get([killed.count.remote(), left_running.count.remote()]))
        ray.kill(killed)
        for max_calls in (1, 0):  # the second reuses its worker, with the same GPU
            task = ray.remote(num_gpus=1, max_calls=max_calls)(lambda: __import__("work").count())
            print([ray.get(task.remote()) for _ in range(2)])
        """
    printed, result = watch(project, offline, START + textwrap.dedent(source))
    assert printed.splitlines() == ["[1, 1]"] * 3
    assert (result.status, result.limits) == (0, "")


def test_ray_changes_the_variable_in_a_live_worker(project, offline):
    project.write("work.py", WORK.format("  # reported: late-visibility"))
    source = """
        import work
        task = ray.remote(max_calls=0)(work.count)
        # Ray picks any idle worker, so go on until one has had both.
        for gpus in [1, 2] * 10:
            if ray.get(task.options(num_gpus=gpus).remote()) != gpus:
                print("wrong")
                break
        """
    printed, result = watch(project, offline, START + textwrap.dedent(source))
    assert printed == "wrong\n"
    assert "max_calls=1" in result.findings[0]["help"]


DRIVER = """
    import ray, sys
    settings = {"py_executable": sys.argv[2]} if sys.argv[2:] else {}
    ray.init(address=sys.argv[1], runtime_env=settings)

    @ray.remote
    class Worker:
        def configure(self):
            import cuda_api
            cuda_api.driver.cuInit(0)  # reported: late-visibility

        def work(self):
            import cuda_api, os
            os.environ["CUDA_VISIBLE_DEVICES"] = "1"
            return cuda_api.runtime.cudaFree(None)

    worker = Worker.remote()
    worker.configure.remote()
    print(ray.get(worker.work.remote()))
    """

# It owns the cluster, so that the cluster ends when it does.
CLUSTER = f"""{START}
import subprocess, sys
address = ray.get_runtime_context().gcs_address
sys.exit(subprocess.call([part.replace("ADDRESS", address) for part in sys.argv[1:]]))
"""


def test_recording_in_a_cluster_that_is_already_running(project, offline):
    project.write("cluster.py", CLUSTER)
    project.write("driver.py", DRIVER)
    recorder = " ".join([*DORMANT, f"record --machine 2xh100 {project.folder}/job -- python"])
    done = offline(sys.executable, "cluster.py", sys.executable, "driver.py", "ADDRESS", recorder)
    assert done.stdout == "0\n", done.stderr
    result = project.judge("report", "job")
    assert (result.places, result.problems) == (marked_places(project.folder), "")


def test_watching_only_the_driver_says_what_it_missed(project, offline):
    project.write("cluster.py", CLUSTER)
    project.write("driver.py", DRIVER)
    watched = *DORMANT, "run", "--record", "job", "--", sys.executable, "driver.py", "ADDRESS"
    assert offline(sys.executable, "cluster.py", *watched).returncode == 0
    assert "already running" in project.judge("report", "job").limits
