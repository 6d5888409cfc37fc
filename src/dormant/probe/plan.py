"""What a batch is to do. The launcher writes it, and the probe reads it with no `json`."""

BARRIER = "|"  # a statement that may change how later imports behave
QUESTION = "?"  # one that only asks. It may be the first to fill a cache, and so the culprit


class Plan:
    def __init__(self, modules: list[str], needs: dict[str, list[str]], convoys: bool) -> None:
        self.modules = modules
        self.needs = needs
        self.convoys = convoys  # whether they are allowed

    def write(self, path: str) -> None:
        needs = ([module, *its] for module, its in self.needs.items())
        with open(path, "w", encoding="utf-8") as file:
            for words in (["convoys"] * self.convoys, self.modules, *needs):
                print(*words, file=file)

    @classmethod
    def read(cls, path: str) -> "Plan":
        with open(path, encoding="utf-8") as file:
            convoys, modules, *lines = map(str.split, file)
        return cls(modules, {module: needs for module, *needs in lines}, bool(convoys))
