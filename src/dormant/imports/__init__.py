"""`dormant imports`.

`judge`, `interpreter`, `plan` and `batch` run in dormant's own process. The other modules run in
the project's interpreter, under the recorder, and import only what the recorder may.

How `--recursive` shares imports:

1. `plan` reads the import statements that each module begins with.
2. `steps` works out which import each module would run next, given what is loaded. `sharing` groups
   the modules by that, and has a copy of the process (`snapshot`) run it. This repeats until a
   module is alone, and `worker` then imports it. A module makes an import for itself if that import
   looks for it in `sys.modules`, or leaves a thread, a child process or a file to read behind.
3. `batch` joins the events of each chain of copies into one process, and puts the module's own
   import statements back on the stacks. The rules see the run that a fresh interpreter would give.
"""
