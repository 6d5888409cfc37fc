import pytest


def test_caches_and_their_look_alikes(project):
    project.check("""
        import functools, torch

        @functools.lru_cache
        def stale():
            return torch.cuda.device_count()  # reported: stale-count

        @functools.cache
        def cleared():
            return torch.cuda.device_count()

        @functools.cache
        def not_asked_again():
            return torch.cuda.device_count()

        @functools.cache
        def only_whether():
            return torch.cuda.device_count() > 0

        @functools.cache
        def keyed(value):
            return torch.cuda.device_count()

        for _ in range(2):
            stale(), cleared(), not_asked_again(), only_whether(), keyed(None)
        torch.cuda.device_count()
        os.putenv(VARIABLE, "0")  # torch reads os.environ, which this leaves as it was
        torch.cuda.device_count()
        os.environ[VARIABLE] = "1"
        cleared.cache_clear()
        for _ in range(2):
            stale(), cleared(), only_whether(), keyed("1"), torch.cuda.device_count()
    """)


def test_imports_narrows_the_mask_and_recounts(project):
    result = project.check_import("""
        import functools, torch

        @functools.cache
        def gpu_count():
            return torch.cuda.device_count()  # reported: stale-count

        BANNER = f"{gpu_count()} GPUs"
    """)
    (finding,) = result.findings
    assert "answers 2 where 1 is right" in finding["message"]
    assert finding["related"] == []


@pytest.mark.field
def test_workers_default_arguments_and_properties(project):
    result = project.check(
        """
        import functools, torch

        @functools.lru_cache(maxsize=8)
        def count(offset=0):
            return torch.cuda.device_count() + offset  # reported: stale-count

        @functools.cache
        def capability():
            return torch.cuda.get_device_capability()  # reported: stale-count

        @functools.cache
        def name():
            return torch.cuda.get_device_name()

        def ask_twice(function, value):
            function()
            os.environ[VARIABLE] = value
            function()

        in_fork(lambda: ask_twice(count, "0"))
        in_fork(lambda: ask_twice(capability, "2"))
        in_fork(lambda: ask_twice(name, "1"))  # another GPU of the same model
        """,
        machine="2xh100,t4",
    )
    assert "in place of the Tesla T4" in result.findings[1]["message"]


@pytest.mark.field
def test_a_count_in_a_variable_is_a_stated_limit(project):
    result = project.check(
        "import torch; n = torch.cuda.device_count(); os.environ[VARIABLE] = '0'"
    )
    assert "the count taken at main.py:2 is out of date" in result.limits


def test_a_count_that_is_only_tested_is_no_limit(project):
    source = """
        import torch
        HAS_GPU = torch.cuda.device_count() > 0
        if torch.cuda.device_count():
            os.environ[VARIABLE] = "1"
    """
    assert project.check(source).limits == ""
