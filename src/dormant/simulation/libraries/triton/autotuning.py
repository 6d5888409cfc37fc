"""Has Triton's autotuner take the first configuration that fits. Timing would say nothing."""

from collections.abc import Callable
from typing import Any

from ....recording.hooks.wrap import disguise
from . import failures

__tracebackhide__ = True  # for pytest

FASTEST, SLOWEST = [0.0] * 3, [float("inf")] * 3  # as three quantiles


def pick_the_first_that_fits(module: Any) -> None:
    tuner_class = module.Autotuner
    prune, bench = tuner_class.prune_configs, tuner_class._bench

    def prune_configs(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuner.has_found_a_fit = False
        return prune(tuner, *args, **kwargs)

    def try_to_load(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        """Leave it to Triton's own method to say which errors only rule a configuration out."""
        if getattr(tuner, "has_found_a_fit", False):
            return SLOWEST

        def call_once(kernel_call: Callable[[], None], **options: Any) -> list[float]:
            """Run the kernel, so that a missing `reset_to_zero` shows as it does on hardware."""
            kernel_call()
            tuner.has_found_a_fit = True
            return FASTEST

        timer, tuner.do_bench = tuner.do_bench, call_once
        try:
            with failures.on_trial():
                return bench(tuner, *args, **kwargs)
        finally:
            tuner.do_bench = timer

    def skip_disk_cache(tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> bool:
        """A real GPU that shares the cache would take the choice for a measured one."""
        tune()
        return False

    tuner_class.prune_configs = disguise(prune_configs, prune)
    tuner_class._bench = disguise(try_to_load, bench)
    tuner_class.check_disk_cache = skip_disk_cache
