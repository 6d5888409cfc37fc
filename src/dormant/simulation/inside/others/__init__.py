"""Frameworks other than torch."""

from ....intercept.imports import AfterImport


def adapt(imports: AfterImport) -> None:
    """Arrange for each to get the simulated machine's answers once it is imported."""
