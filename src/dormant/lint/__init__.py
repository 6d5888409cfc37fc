"""`dormant check`: source files → findings and fixes. None of the source is ever run.

reading/      finds files and modules, parses them, and notes what is read of each
tracing/      follows what one module does at import, and lists it as events
rules/        events → findings
portability/  follows functions on another accelerator → findings, with their edits
fixing/       edits → changed files
"""
