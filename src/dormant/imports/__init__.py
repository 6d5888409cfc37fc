"""`dormant imports`.

`judge`, `interpreter`, `plan` and `batch` run in dormant's own process. The other modules run in
the project's interpreter, under the recorder, and import only what the recorder may.
"""
