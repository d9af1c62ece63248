"""Lists of Verilog files, as simulators take them after -f and -F."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from macgrid.spec.errors import MacgridError, warn

from .disk import read_input

SUFFIXES = (".f", ".flist", ".vc", ".lst", ".list")
_COMMENT = re.compile(r'("[^"\n]*")|(?:^|(?<=\s))(?:/\*.*?\*/|(?://|#)[^\n]*)|\\$', re.DOTALL | re.MULTILINE)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_WITH_A_VALUE = ("-top", "--top", "--top-module", "-s", "-timescale", "--timescale", "-work", "-l", "-o")


@dataclass
class FileList:
    """The sources, the folders for includes and for libraries, and the macros of any number of lists."""

    files: list[Path] = field(default_factory=list)
    includes: list[Path] = field(default_factory=list)
    libraries: list[Path] = field(default_factory=list)
    defines: dict[str, str] = field(default_factory=dict)

    def add(self, path: Path, *, beside: bool = False, within: tuple[Path, ...] = ()) -> None:
        """Its paths start at the current folder, or else at the list's. With `beside`, the list's comes first."""
        if path.resolve() in within:
            raise MacgridError(f"the file list {path} includes itself")
        bases = [path.parent, Path()] if beside else [Path(), path.parent]

        def located(text: str) -> Path:
            choices = [base / Path(text.replace("\\", "/")).expanduser() for base in bases]
            if (found := next(filter(os.path.exists, choices), None)) is None:
                raise MacgridError(f"the file list {path} names {text}, which is neither here nor beside the list")
            return found

        places = {"-v": self.files, "-y": self.libraries, "-I": self.includes, "+incdir": self.includes}
        words = _words(path, bases)
        for word in words:
            if word in ("-f", "-F", "-c", "-v", "-y", "-I", "-D", *_WITH_A_VALUE):
                option, values = word, [next(words, "")]
                if not values[0]:
                    raise MacgridError(f"the file list {path} ends in {word}, which needs a value")
            elif word.startswith("+"):
                name, *values = word[1:].rstrip("+").split("+")
                option = f"+{name}"
            elif word.startswith(("-I", "-D")):
                option, values = word[:2], [word[2:]]
            else:
                option, values = (word, []) if word.startswith("-") else ("-v", [word])

            if option in ("-f", "-F", "-c"):
                self.add(located(values[0]), beside=option == "-F", within=(*within, path.resolve()))
            elif option in ("-D", "+define"):
                for name, equals, value in (each.partition("=") for each in values):
                    self.defines[name] = value if equals else "1"
            elif option in places:
                places[option] += map(located, values)
            elif option not in ("+libext", "-sv", "-sverilog", "--sv"):
                warn(f"the file list {path} has the option {word}, which is left out")


def _words(path: Path, bases: list[Path]) -> Iterator[str]:
    def value(found: re.Match[str]) -> str:
        if (name := found[found.lastindex or 0]) not in os.environ:
            raise MacgridError(f"the file list {path} uses the environment variable {name}, which is not set")
        return os.environ[name]

    for line in _COMMENT.sub(lambda found: found[1] or " ", read_input(path)).splitlines():
        lexer = shlex.shlex(line, posix=True)
        lexer.whitespace_split, lexer.commenters, lexer.escape, lexer.quotes = True, "", "", '"'
        if 0 < len(line.strip()) < 256 and any(
            (base / line.strip()).is_file() for base in bases
        ):  # Its name may have spaces.
            yield line.strip()
            continue
        try:
            words = list(lexer)
        except ValueError:
            raise MacgridError(f"the file list {path} has a quote that is not closed: {line.strip()}") from None
        yield from (_VARIABLE.sub(value, word) for word in words)
