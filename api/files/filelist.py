"""Lists of Verilog files, as simulators take them after -f and -F."""

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from macgrid.spec.errors import MacgridError, warn

from .disk import read_input

SUFFIXES = (".f", ".flist", ".vc", ".lst", ".list")
_COMMENT = re.compile(r'("[^"\n]*")|(?:^|(?<=\s))(?:/\*.*?\*/|(?://|#)[^\n]*)|\\$', re.DOTALL | re.MULTILINE)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_WORD = re.compile(r'(?:\\"|"[^"]*"|[^\s"])+|"')
_SOURCE = re.compile(r'[-+].*|.*\.(s?vh?|vi|inc|vlt)"?', re.IGNORECASE)
# The options that take a value, in each tool's spelling.
_OPTIONS = {"-f": "-f", "-c": "-f", "-F": "-F", "-v": "-v", "-y": "-y"}
_OPTIONS |= dict.fromkeys(("-I", "-incdir", "+incdir"), "-I") | dict.fromkeys(("-D", "-define", "+define"), "-D")
_HARMLESS = ("+libext", "-sv", "-sverilog", "--sv")


@dataclass
class FileList:
    """The sources, the folders for includes and for libraries, and the macros of any number of lists."""

    files: list[Path] = field(default_factory=list)
    includes: list[Path] = field(default_factory=list)
    libraries: list[Path] = field(default_factory=list)
    library_files: list[Path] = field(default_factory=list)
    defines: dict[str, str] = field(default_factory=dict)

    def add(self, path: Path, *, beside: bool = False, within: tuple[Path, ...] = ()) -> None:
        """Its paths start at the current folder, or else at the list's. With `beside`, the list's comes first."""
        if path.resolve() in within:
            raise MacgridError(f"the file list {path} includes itself")
        bases = [path.parent, Path()] if beside else [Path(), path.parent]
        places = {"": self.files, "-v": self.library_files, "-y": self.libraries, "-I": self.includes}
        for option, value in _entries(path, _words(path, bases)):
            if option == "-D":
                name, equals, text = value.replace('\\"', '"').partition("=")
                self.defines[name] = text if equals else "1"
                continue
            choices = [base / Path(value.replace('"', "").replace("\\", "/")).expanduser() for base in bases]
            missing = f"the file list {path} names {value}, which is neither here nor beside the list"
            if (found := next(filter(os.path.exists, choices), None)) is None:
                if option not in ("-I", "-y"):
                    raise MacgridError(missing)
                warn(missing)
            elif option in places:
                places[option].append(found)
            else:
                self.add(found, beside=option == "-F", within=(*within, path.resolve()))


def _entries(path: Path, words: deque[str]) -> Iterator[tuple[str, str]]:
    """Each option with one value. A source has the option ""."""
    while words:
        word = words.popleft()
        name, *values = re.split(r"(?<=.)\+", word.rstrip("+")) if word.startswith("+") else [word]
        if name in _OPTIONS and not values:
            if not words:
                raise MacgridError(f"the file list {path} ends in {word}, which needs a value")
            values = [words.popleft()]
        elif name not in _OPTIONS and name[:2] in ("-I", "-D"):
            name, values = name[:2], [name[2:]]

        if name in _OPTIONS:
            yield from ((_OPTIONS[name], value) for value in values)
        elif name[:1] not in "-+":
            yield "", word
        elif name not in _HARMLESS:
            has_value = words and name[0] == "-" and not _SOURCE.fullmatch(words[0])
            whole = f"{word} {words.popleft()}" if has_value else word
            warn(f"the file list {path} has the option {whole}, which is left out")


def _words(path: Path, bases: list[Path]) -> deque[str]:
    """With their quotes, which a macro's value keeps."""

    def value(found: re.Match[str]) -> str:
        if (name := found[found.lastindex or 0]) not in os.environ:
            raise MacgridError(f"the file list {path} uses the environment variable {name}, which is not set")
        return os.environ[name]

    words: deque[str] = deque()
    for line in map(str.strip, _COMMENT.sub(lambda found: found[1] or " ", read_input(path)).splitlines()):
        is_one_file = any(os.path.isfile(base / line) for base in bases)  # noqa: PTH113 - Too long a name is no error.
        if '"' in (own := [line] if is_one_file else _WORD.findall(line)):
            raise MacgridError(f"the file list {path} has a quote that is not closed: {line}")
        words += (_VARIABLE.sub(value, word) for word in own)
    return words
