"""Output files that are replaced whole or not at all. A command never replaces its input, or a read-only file."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from macgrid.spec.errors import MacgridError

_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_Name = str | os.PathLike[str]
_Identity = tuple[int, int]  # A file's device and inode, which are the same by any path or link.


@dataclass
class _Files:
    inputs: dict[_Identity, _Name] = field(default_factory=dict)
    outputs: dict[_Identity, _Name] = field(default_factory=dict)

    def check(self) -> None:
        for identity in self.inputs.keys() & self.outputs.keys():
            raise MacgridError(
                f"cannot write {self.outputs[identity]}: that would replace the input {self.inputs[identity]}; "
                "choose another name"
            )


_command_files: ContextVar[_Files | None] = ContextVar("command_files", default=None)


@contextmanager
def guarding_files() -> Iterator[None]:
    """Within the block, no output may be read-only, or an input too. Of those two uses, the second fails."""
    token = _command_files.set(_Files())
    try:
        yield
    finally:
        _command_files.reset(token)


def declare_input(path: Path) -> None:
    files = _command_files.get()
    if files is not None and (identity := _identity(path)):
        files.inputs[identity] = path
        files.check()


def declare_output(path: _Name) -> None:
    """Fail now if what is at `path` may not be replaced."""
    target = Path(path).expanduser()
    if (identity := _identity(target)) is None:
        return
    if not target.is_file():
        raise MacgridError(f"cannot write {path}: it is {'a folder' if target.is_dir() else 'not a regular file'}")
    if (files := _command_files.get()) is None:
        return
    # A rename needs no permission on the file, and root has every permission, so the mode is asked too.
    if not target.stat().st_mode & stat.S_IWUSR or not os.access(target, os.W_OK):
        raise MacgridError(f"cannot write {path}: it is read-only; make it writable, or choose another name")
    files.outputs[identity] = path
    files.check()


def _identity(path: Path) -> _Identity | None:
    try:
        status = path.stat()
    except (OSError, ValueError):  # Whoever opens it says why.
        return None
    return status.st_dev, status.st_ino


@contextmanager
def writing(path: _Name) -> Iterator[None]:
    """Name `path` in the block's errors from the system, which names no file when a write fails."""
    try:
        yield
    except OSError as error:
        raise _write_error(path, error) from error


def _write_error(path: _Name, error: OSError) -> MacgridError:
    return MacgridError(f"cannot write {path}: {error.strerror or error}; check the folder, and the room on its disk")


@contextmanager
def replacing(path: _Name) -> Iterator[Path]:
    """Yield a new file beside `path`, which takes its place only if the block succeeds.

    The file is made at once, so that a path that cannot be written fails before the work and not after it. A full disk
    is blamed on `path`, so a block that writes other files too does that under `writing`.
    """
    declare_output(path)
    target = Path(os.path.realpath(Path(path).expanduser()))
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise MacgridError(f"cannot write {path}: {error.strerror}; check the folder {target.parent}") from error
    try:
        yield draft
        with writing(path):
            if target.exists():
                shutil.copymode(target, draft)
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.replace(target)
    except OSError as error:
        named = {str(name) for name in (error.filename, error.filename2) if name is not None}
        if str(draft) in named or (not named and error.errno in _OUT_OF_ROOM):
            raise _write_error(path, error) from error
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_folder(folder: Path, files: Mapping[str, str | bytes]) -> list[str]:
    """Write all the files before any is replaced, and return their paths."""
    if folder.exists() and not folder.is_dir():
        raise MacgridError(f"--out takes a folder, and {folder} is a file")
    for each in dict.fromkeys([folder, *((folder / name).parent for name in files)]):
        with writing(each):
            each.mkdir(parents=True, exist_ok=True)
    with ExitStack() as drafts:
        for name, contents in files.items():
            octets = contents.encode() if isinstance(contents, str) else contents
            drafts.enter_context(replacing(folder / name)).write_bytes(octets)
    return [str(folder / name) for name in files]
