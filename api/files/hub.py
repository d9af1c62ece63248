"""Models and their tensors from the Hugging Face Hub. No code and no pickle is ever downloaded."""

import glob
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from numpy.typing import NDArray

from macgrid.export.outputs import declare_input
from macgrid.files import checkpoints
from macgrid.spec.errors import MacgridError, require_extra
from macgrid.study.chip.front_ends import SUFFIXES

if TYPE_CHECKING:
    from huggingface_hub import HfUri

_SCHEME = re.compile(r"hf://|https://huggingface\.co/", re.IGNORECASE)
# The Hub still serves its oldest models without an owner, which its parser refuses.
_OWNERLESS = re.compile(r"(?:models/)?([\w.-]+/?(?:@.+)?)")
_STAND_IN_OWNER = "no-owner/"
_WEIGHTS = (".safetensors", ".safetensors.index.json")
_OTHER_FILES = (*SUFFIXES, ".json", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".npy", ".npz", ".csv", ".txt")
_REVISION_AT_END = re.compile(r"([^@]+/|[^@]+/[^@]+/[^@]+\.safetensors(?:\.index\.json)?)@(.+)", re.IGNORECASE)
_WHOLE_REVISION = re.compile(r"main|refs/.+/.+|[0-9a-f]{40}")
_USUAL_MODEL_FILES = ("model.onnx", "onnx/model.onnx")
_FILES_SHOWN = 8
_CONFIG = "config.json"
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")
_TOKENIZER_FILES = (  # Each model has only some of them.
    *_VOCABULARIES,
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer_config.json",
)


class _NotInRepository(MacgridError):
    """The Hub answered, and has no such file."""


class _Unreachable(MacgridError):
    """The Hub did not answer, and the file is not in the local cache."""


def is_address(source: str) -> bool:
    return bool(_SCHEME.match(source))


def read_tensor(source: str) -> NDArray[Any]:
    scheme, _, rest = source.partition("://")
    location, _, name = rest.partition(":")
    where = f"{scheme}://{location}"
    model, file = _locate(where)
    if file and not file.lower().endswith(_WEIGHTS):
        raise MacgridError(
            f"{where} names {file}, and only safetensors files are read from the Hub; "
            "write hf://owner/model:name, with the tensor's name"
        )
    if model.revision is None and (late := re.fullmatch(r"(.*)@([^@]+)", name)):
        name, model = late[1], replace(model, revision=late[2])
    file, path = (file, model.download(file)) if file else model.checkpoint()
    if file.lower().endswith(".json"):
        shard, name = checkpoints.find_shard(path, name or None, where)
        path = model.download(shard)
    return checkpoints.read_safetensors(path, name or None, where)


def file_fetcher(address: str) -> tuple[str, Callable[[str], Path]]:
    """The name of the file at an address, or "" if it names none, and what downloads a file of the same folder."""
    model, file = _locate(address)
    return file, model.download


def lone_model_file(address: str) -> str | None:
    """If a model on the Hub has model files and no safetensors: the address of the usual one, or of the only one."""
    model, file = _locate(address)
    names = [] if file else model.files()
    candidates = [name for name in names if name.lower().endswith(SUFFIXES)]
    if not candidates or any(name.endswith(_WEIGHTS) for name in names):
        return None
    chosen = [name for name in _USUAL_MODEL_FILES if name in candidates][:1] or candidates
    if len(chosen) > 1:
        listed = ", ".join(candidates[:_FILES_SHOWN]) + (" and more" if len(candidates) > _FILES_SHOWN else "")
        raise MacgridError(f"{address} holds {listed}; name one, as in {model.address_of(candidates[0])}")
    return model.address_of(chosen[0])


def tokenizer_folder(source: str) -> Path:
    """That of a model, or of a model file, whose tokenizer may also be one folder up."""
    if is_address(source):
        model, _ = _locate(source)
        if not set(model.files()) & set(_VOCABULARIES):
            model = replace(model, folder=posixpath.dirname(model.folder))
        return model.download_tokenizer()
    path = Path(source).expanduser().absolute()
    for folder in (path, *path.parents[:2]):
        if any((folder / name).exists() for name in _VOCABULARIES):
            return folder
    if path.exists() or source.lower().endswith(SUFFIXES):
        raise MacgridError(f"there is no tokenizer with {source}; check the path, or give the inputs with --input")
    return tokenizer_folder(f"hf://{source}")


def model_folder(source: str, *, weights: bool, tokenizer: bool = True) -> Path:
    """A local folder as it is, or a copy of a Hub model's configuration: with `weights`, of those and the tokenizer."""
    if (folder := Path(source).expanduser()).exists() or source.startswith(("/", ".", "~")):
        if not (folder / _CONFIG).is_file():
            raise MacgridError(f"{source} is not a model's folder: there is no config.json in it")
        for pattern in ("*.json", "*.safetensors"):
            for path in folder.glob(pattern):
                declare_input(path)
        for index in folder.glob("*.safetensors.index.json"):
            checkpoints.shards(index, source)  # Refuses pickles.
        return folder
    try:
        model, file = _locate(source if is_address(source) else f"hf://{source}")
        if file not in ("", _CONFIG, checkpoints.WHOLE, checkpoints.INDEX):
            raise MacgridError(f"{source} names the file {file}; name the whole model, as in hf://{model.repo}")
        folder = model.download(_CONFIG).parent
    except MacgridError as error:
        if is_address(source):
            raise
        raise MacgridError(f"there is no folder {source}, and {error}") from None
    if weights:
        file, path = model.checkpoint()
        for shard in checkpoints.shards(path, source) if file.endswith(".json") else ():
            model.download(shard)
    if weights and tokenizer:
        model.download_tokenizer()
    return folder


def _locate(address: str) -> tuple["_Model", str]:
    """Return the model at an address, and the name of the file in the model's folder, or "" if it names none."""
    uri = _parse(address)
    if uri.type != "model":
        raise MacgridError(f"{address} is a {uri.type}, and only models are read from the Hub; download its file first")
    repo, revision, path = uri.id.removeprefix(_STAND_IN_OWNER), uri.revision, uri.path_in_repo
    if path.lower().endswith(_WEIGHTS + _OTHER_FILES):
        folder, file = posixpath.split(path)
        return _Model(repo, revision, folder), file
    # With no file at its end, `@release/v2` is a branch, unless what comes before the slash can only be a revision.
    if path and f"@{revision}/{path}" in address and not _WHOLE_REVISION.fullmatch(str(revision)):
        return _Model(repo, f"{revision}/{path}"), ""
    return _Model(repo, revision, path), ""


def _parse(address: str) -> "HfUri":
    """The Hub's own parser, behind the further spellings that it does not take."""
    require_extra("reading from the Hugging Face Hub", "hub", "huggingface_hub")
    from huggingface_hub import parse_hf_uri

    body = _SCHEME.sub("", address, count=1)
    if ownerless := _OWNERLESS.fullmatch(body):
        body = _STAND_IN_OWNER + ownerless[1]
    revision = None
    if late := _REVISION_AT_END.fullmatch(body):
        body, revision = late.groups()
    is_page = address.lower().startswith("https") and not ownerless and "@" not in body
    try:
        uri = parse_hf_uri(f"https://huggingface.co/{body}" if is_page else f"hf://{body}")
    except ValueError as error:
        cause = " ".join(str(getattr(error, "msg", error)).split()).rstrip(".")
        raise MacgridError(
            f"{address!r} is not a model's address ({cause}); write it as in hf://distilbert/distilgpt2"
        ) from None
    return uri if revision is None or uri.is_bucket else replace(uri, revision=revision)


@dataclass(frozen=True)
class _Model:
    repo: str
    revision: str | None
    folder: str = ""  # Within the repository.

    def address_of(self, file: str) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://{self.repo}{revision}/{posixpath.join(self.folder, file)}"

    def files(self) -> list[str]:
        """Those in its folder and below, as far as the Hub or else the local cache tells. Downloads explain errors."""
        import huggingface_hub

        names = []
        try:
            names = huggingface_hub.list_repo_files(self.repo, revision=self.revision)
        except Exception:
            with suppress(Exception):
                copy = Path(huggingface_hub.snapshot_download(self.repo, revision=self.revision, local_files_only=True))
                names = [path.relative_to(copy).as_posix() for path in copy.rglob("*")]
        prefix = posixpath.join(self.folder, "")
        return sorted(name.removeprefix(prefix) for name in names if name.startswith(prefix))

    def checkpoint(self) -> tuple[str, Path]:
        """Download the whole checkpoint or, where it is sharded, its index. Return the file's name and its copy."""
        try:
            return checkpoints.WHOLE, self.download(checkpoints.WHOLE)
        except (_NotInRepository, _Unreachable) as error:
            offline = isinstance(error, _Unreachable)  # A sharded model may still be in the cache.
        try:
            return checkpoints.INDEX, self.download(checkpoints.INDEX, cached_only=offline)
        except _NotInRepository:
            raise MacgridError(
                f"found no {checkpoints.WHOLE}, whole or sharded, in {self.repo}, and pickled weights are never "
                f"loaded; check the model's name, or name a file, as in hf://{self.repo}/FILE.safetensors:NAME"
            ) from None

    def download(self, file: str, *, cached_only: bool = False) -> Path:
        import huggingface_hub

        file = posixpath.join(self.folder, file)
        try:
            copy = huggingface_hub.hf_hub_download(
                self.repo, file, revision=self.revision, local_files_only=cached_only
            )
        except Exception as error:  # Transport errors come from whichever HTTP library this version uses.
            raise self._explain(error, f"file {file}") from None
        return Path(copy)

    def download_tokenizer(self) -> Path:
        import huggingface_hub
        from huggingface_hub.utils.tqdm import disable_progress_bars

        patterns = [posixpath.join(glob.escape(self.folder), file) for file in _TOKENIZER_FILES]
        try:
            with disable_progress_bars():  # Else it draws some on every run, even with all the files in the cache.
                snapshot = huggingface_hub.snapshot_download(self.repo, revision=self.revision, allow_patterns=patterns)
        except Exception as error:
            raise self._explain(error, "tokenizer") from None
        # Where the Hub does not list the files, the client returns whatever is in the cache, without an error.
        folder = Path(snapshot, self.folder)
        if not any((folder / file).exists() for file in (*_VOCABULARIES, "tokenizer_config.json")):
            raise MacgridError(
                f"found no tokenizer in {self.repo} or in the local cache; "
                "check the model's list of files, the connection, and that HF_HUB_OFFLINE is not set"
            )
        return folder

    def _explain(self, error: Exception, what: str) -> MacgridError:
        from huggingface_hub import errors

        # The client reports a mirror's plain HTTP error as a connection failure, with the response in the cause.
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        status = getattr(response, "status_code", None)
        if isinstance(error, errors.GatedRepoError):
            return MacgridError(
                f"{self.repo} is gated; accept its terms at https://huggingface.co/{self.repo} and set HF_TOKEN"
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return MacgridError(f"{self.repo} has no revision {self.revision!r}; give a branch, a tag or a commit")
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 403):
            return MacgridError(
                f"no model {self.repo} is open to you on the Hub; check its name, or set HF_TOKEN if it is private"
            )
        if status == 404:
            return _NotInRepository(f"{self.repo} has no {what}; check the model's list of files")
        if isinstance(error, errors.LocalEntryNotFoundError | errors.OfflineModeIsEnabled):
            return _Unreachable(
                f"cannot reach the Hub, and the {what} of {self.repo} is not in the local cache; "
                "check the connection and that HF_HUB_OFFLINE is not set, or name a local file"
            )
        return MacgridError(
            f"downloading the {what} of {self.repo} failed ({error}); check the connection and the disk, and try again"
        )
