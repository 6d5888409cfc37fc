"""What a batch is to do. The launcher writes it, and the probe reads it with no `json`."""

BARRIER = "|"  # a statement that may change how later imports behave
QUESTION = "?"  # one that only asks. It may be the first to fill a cache, and so the culprit
TOGETHER = ","  # joins modules that are tried as one need


class Plan:
    def __init__(
        self, modules: list[str], needs: dict[str, list[str]], culprits: list[str], patience: int
    ) -> None:
        self.modules = modules
        self.needs = needs
        self.culprits = culprits  # "module:line" for each statement that has been reported
        self.patience = patience  # after so many guilty modules, a new plan will do better

    def write(self, path: str) -> None:
        needs = ([module, *its] for module, its in self.needs.items())
        with open(path, "w", encoding="utf-8") as file:
            for words in ([str(self.patience)], self.modules, self.culprits, *needs):
                print(*words, file=file)

    @classmethod
    def read(cls, path: str) -> "Plan":
        with open(path, encoding="utf-8") as file:
            [patience], modules, culprits, *lines = map(str.split, file)
        return cls(modules, {module: needs for module, *needs in lines}, culprits, int(patience))
