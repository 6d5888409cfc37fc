"""`dormant check`: source files → findings and fixes. None of the source is ever run.

reading/      finds files and modules, decodes them, and parses no more of them than is needed
tracing/      follows what one module does at import, and lists it as events
rules/        events → findings
portability/  one file's syntax → findings, with their edits
fixing/       edits → changed files
"""
