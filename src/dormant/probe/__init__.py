"""The program that `dormant imports` runs in the project's interpreter, under the recorder."""
