"""From a source that a user names to a GGUF file on disk."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.errors import HfHubHTTPError

from fourfold.errors import ConfigurationError
from fourfold.models.local import convert

DEFAULT = "Qwen/Qwen3-1.7B-GGUF/Qwen3-1.7B-Q8_0.gguf"
FALLBACK = "HuggingFaceTB/SmolLM2-135M-Instruct"

_HUB_SOURCE = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?<!\.gguf)(?:[/:](.+\.gguf))?")
_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
_CHECKPOINT = [*convert.SETTINGS, convert.WEIGHTS]


class Weights(NamedTuple):
    name: str
    path: Path
    note: str = ""


def find(source: str | None) -> Weights:
    """Download and convert what is missing. A source that is in the cache needs no network."""
    if source is None:
        try:
            return find(DEFAULT)
        except ConfigurationError as error:
            return find(FALLBACK)._replace(note=f"{error.__cause__} for the default model")
    try:
        if (path := Path(source).expanduser()).exists():
            return Weights(path.resolve().name, _on_disk(path))
        if match := _HUB_SOURCE.fullmatch(source):
            return Weights(match[1], _from_hub(match[1], match[2]))
        raise ConfigurationError(
            "there is no such file or folder, and it is not OWNER/REPO or OWNER/REPO/FILE.gguf"
        )
    except (ConfigurationError, OSError) as error:
        raise ConfigurationError(f"cannot load the local model {source!r}: {error}") from error


def choose(files: Collection[str], wanted: str | None = None) -> list[str]:
    """The files that make up one model: a GGUF, its shards in order, or else a checkpoint."""
    models = sorted(f for f in files if f.endswith(".gguf") and "mmproj" not in f.lower())
    if wanted:
        if wanted not in models:
            raise ConfigurationError(f"it has no {wanted}, only: {', '.join(models) or 'no GGUF'}")
        return _shards(wanted)
    if not models:
        if set(_CHECKPOINT) <= set(files):
            return _CHECKPOINT
        raise ConfigurationError("it has no .gguf file")
    for quantization in ("q4_k_m", "q8_0"):
        for model in models:
            if quantization in model.lower():
                return _shards(model)
    if len({_shards(model)[0] for model in models}) > 1:
        raise ConfigurationError(f"name one of its files: {', '.join(models)}")
    return _shards(models[0])


def _shards(file: str) -> list[str]:
    if not (match := _SHARD.search(file)):
        return [file]
    stem, count = file[: match.start()], match[1]
    return [f"{stem}-{number:05}-of-{count}.gguf" for number in range(1, int(count) + 1)]


def _on_disk(path: Path) -> Path:
    return _runnable(path, choose([f.name for f in path.iterdir()])) if path.is_dir() else path


def _runnable(folder: Path, files: list[str]) -> Path:
    return convert.converted(folder) if files == _CHECKPOINT else folder / files[0]


def _from_hub(repo: str, wanted: str | None) -> Path:
    try:
        folder, files = _cached(repo, wanted) or _download(repo, wanted)
    except HfHubHTTPError as error:
        raise ConfigurationError(f"the hub answered {error.response.status_code}") from error
    except ConfigurationError:
        raise
    except Exception as error:  # The hub's client passes on its HTTP library's errors as they are.
        raise ConfigurationError(f"the download failed with {type(error).__name__}") from error
    return _runnable(folder, files)


def _cached(repo: str, wanted: str | None) -> tuple[Path, list[str]] | None:
    root = Path(HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    try:
        folder = root / "snapshots" / (root / "refs" / "main").read_text()
        present = {file.relative_to(folder).as_posix() for file in folder.rglob("*")}
        files = choose(present, wanted)
    except (FileNotFoundError, ConfigurationError):
        return None
    return (folder, files) if present >= set(files) else None


def _download(repo: str, wanted: str | None) -> tuple[Path, list[str]]:
    listing = hub.model_info(repo, timeout=10).siblings or []
    files = choose([entry.rfilename for entry in listing], wanted)
    # The hub draws its bars only on a terminal, and a log should explain the wait too.
    print(f"Downloading {repo} (first start only)", file=sys.stderr)
    for file in files:
        folder = Path(hub.hf_hub_download(repo, file)).parents[file.count("/")]
        if file == convert.SETTINGS[-1]:
            convert.check(folder)  # Before the large file, which may be of no use.
    return folder, files
