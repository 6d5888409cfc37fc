"""Finds the line that starts an accelerator's driver too early.

The names in `__all__` are the public API; the submodules are not. Each name is loaded on first
use, so importing this package costs next to nothing.
"""

__version__ = "0.1.0"
__all__ = ["DormantError", "simulate"]

TYPE_CHECKING = False  # importing `typing` would double Python's start-up time
if TYPE_CHECKING:
    from .errors import DormantError
    from .simulation.activate import simulate
else:
    _HOMES = {"DormantError": "errors", "simulate": "simulation.activate"}

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(
            __import__(_HOMES[name], globals(), None, [name], 1), name
        )
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
