"""The former name of `mistakes`."""

from .mistakes import find_mistakes as find_slips

__all__ = ["find_slips"]
