"""What a batch is to do. The launcher writes it, and the probe reads it with no `json`."""

import os

BARRIER = "|"  # a statement that may change how later imports behave
QUESTION = "?"  # one that only asks. It may be the first to fill a cache, and so the culprit
STRUCK = "-"


class Plan:
    def __init__(self, modules: list[str], needs: dict[str, list[str]], guilty_list: str) -> None:
        self.modules = modules
        self.needs = needs
        self.guilty_list = guilty_list  # its path. With os.devnull, there are no convoys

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


class GuiltyList:
    """The needs whose culprits have been shown. Every process of every batch shares the file."""

    def __init__(self, path: str) -> None:
        self.path = path

    def read(self) -> set[str]:
        with open(self.path, encoding="utf-8", errors="replace") as file:
            words = set(file.read().split())
        return {word for word in words if STRUCK + word not in words and word[0] != STRUCK}

    def add(self, *needs: str) -> None:
        with open(self.path, "a", encoding="utf-8", errors="replace") as file:
            file.write(f"{' '.join(needs)}\n")

    def strike(self, need: str) -> None:
        """For good: it has proved unfit to lead a convoy."""
        self.add(STRUCK + need)
