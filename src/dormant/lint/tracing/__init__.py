"""An abstract interpreter. It follows a module's import with values that it may only partly know.

It is built in layers: `Expressions`, `Assignments`, `Statements`, `Contexts`, `Imports`, `Names`,
`Definitions`, `Registries`, and calls in `Interpreter`. What the frameworks and the standard
library do is not read from their source, but told in `frameworks`, `standard` and `processes`.
"""
