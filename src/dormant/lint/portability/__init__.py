"""The rules about code that assumes CUDA.

Each function that mentions CUDA is followed on a machine that has another accelerator. A rule
reports only what runs there.
"""
