"""The rules about code that assumes CUDA.

Each function that mentions CUDA is followed on a machine that has another accelerator. A rule
reports only what runs there. A call in a test is followed if the callee names a device, takes no
argument or only passes the call on. Otherwise its result is unknown, and both branches run.
"""
