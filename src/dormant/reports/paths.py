"""Paths as the reader would write them."""

import os


def shorten(text: str) -> str:
    """Make the paths in `text` that lie under the working folder relative to it."""
    here = os.path.join(os.getcwd(), "")
    if here == os.sep:
        return text
    return text.removeprefix(here).replace(f" {here}", " ")
