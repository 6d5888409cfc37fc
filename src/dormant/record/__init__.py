"""The Python recorder. It lives inside the watched process, writes events, and judges nothing.

It is loaded there as `_dormant.record`, into any interpreter from 3.10 on. So that the program's
imports stay its own, these modules import only what Python has loaded before it runs a script.
"""
