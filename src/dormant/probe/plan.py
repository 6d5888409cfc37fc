"""What a batch is to do. The launcher writes it, and the probe reads it with no `json`."""

import os

BARRIER = "|"  # a statement that may change how later imports behave
QUESTION = "?"  # one that only asks. It may be the first to fill a cache, and so the culprit


class Plan:
    def __init__(self, modules: list[str], needs: dict[str, list[str]], guilty_list: str) -> None:
        self.modules = modules
        self.needs = needs
        # A file in which batches tell each other of guilty needs. With none, there are no convoys.
        self.guilty_list = guilty_list

    def write(self, path: str) -> None:
        needs = ([module, *its] for module, its in self.needs.items())
        with open(path, "w", encoding="utf-8") as file:
            for words in ([os.fsencode(self.guilty_list).hex()], self.modules, *needs):
                print(*words, file=file)

    @classmethod
    def read(cls, path: str) -> "Plan":
        with open(path, encoding="utf-8") as file:
            guilty_list = os.fsdecode(bytes.fromhex(file.readline()))
            modules, *lines = map(str.split, file)
        return cls(modules, {module: needs for module, *needs in lines}, guilty_list)
