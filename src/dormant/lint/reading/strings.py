"""Makes a source safe to read by its indentation, which a string of several lines could mislead."""

import re

QUOTES = '"""', "'''"
SHORT_STRING = r"""(?:"(?!"")[^"\\\n]*(?:\\.[^"\\\n]*)*"|'(?!'')[^'\\\n]*(?:\\.[^'\\\n]*)*')"""
# From the start of a line up to its end, a comment, or the opening of a long string.
CODE = re.compile(rf"""[^#'"\n]*(?:{SHORT_STRING}[^#'"\n]*)*""")


def _closing(text: str, quotes: str, start: int) -> int:
    while (end := text.find(quotes, start)) > 0 and text[end - 1] == "\\":
        if (end - start - len(text[start:end].rstrip("\\"))) % 2 == 0:
            break
        start = end + 1
    return len(text) if end < 0 else end + len(quotes)


def with_strings_on_one_line(text: str) -> str:
    """Each line end inside triple quotes becomes a space, so all else keeps its offset."""
    upcoming = {quotes: at for quotes in QUOTES if (at := text.find(quotes)) >= 0}
    pieces: list[str] = []
    kept, position = 0, 0
    while upcoming:
        line_start = text.rfind("\n", position, min(upcoming.values())) + 1
        code = CODE.match(text, line_start or position)
        start = code.end() if code else position
        if (quotes := text[start : start + 3]) in QUOTES:
            position = _closing(text, quotes, start + 3)
            pieces += text[kept:start], text[start:position].replace("\n", " ")
            kept = position
        else:  # those quotes were in a comment, or in a short string
            position = text.find("\n", start) + 1 or len(text)
        for quotes, at in list(upcoming.items()):
            if at < position:
                upcoming[quotes] = text.find(quotes, position)
                if upcoming[quotes] < 0:
                    del upcoming[quotes]
    return "".join([*pieces, text[kept:]])
