"""Finding a model's files in a folder or on the Hugging Face hub."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from filelock import FileLock
from huggingface_hub.errors import EntryNotFoundError

from cljax.data.cache_space import private_folder
from cljax.errors import InputError
from cljax.files import atomic

CONFIG_FILE = "config.json"
_INDEX_SUFFIX = ".index.json"
_WEIGHT_FILES = tuple(
    name + suffix
    for name in ("model.safetensors", "pytorch_model.bin")
    for suffix in ("", _INDEX_SUFFIX)
)


def config_file(name_or_dir: str | Path) -> Path:
    """The model's `config.json`. A copy in the hub's cache is used without asking the network."""
    path = Path(name_or_dir).expanduser()
    if path.is_dir():
        if not (path / CONFIG_FILE).is_file():
            raise InputError(
                f"{path} has no {CONFIG_FILE}. Give the folder that `save_pretrained` or "
                "`hf download` wrote."
            )
        return path / CONFIG_FILE
    if path.exists():
        raise InputError(f"{path} is a file. Give the folder that holds it and {CONFIG_FILE}.")
    try:
        cached = huggingface_hub.try_to_load_from_cache(str(name_or_dir), CONFIG_FILE)
        if isinstance(cached, str):
            return Path(cached)
        return Path(huggingface_hub.hf_hub_download(str(name_or_dir), CONFIG_FILE))
    # The hub's client raises its own errors, the system's and those of its HTTP library.
    except Exception as error:
        raise _unreachable(name_or_dir, error) from error


def beside_config(name_or_dir: str | Path, name: str) -> Path | None:
    """One of the model's files, from the configuration's revision. None if it has no such file."""
    folder = config_file(name_or_dir).parent
    path = folder / name
    if not Path(name_or_dir).expanduser().is_dir() and not path.is_file():
        try:
            huggingface_hub.hf_hub_download(str(name_or_dir), name, revision=folder.name)
        except EntryNotFoundError:
            return None
        except Exception as error:
            raise _unreachable(name_or_dir, error) from error
    return path if path.is_file() else None


def weight_files(name_or_dir: str | Path) -> list[Path]:
    """The file or the shards that hold the weights, from the same revision as the configuration."""
    folder, fetch = config_file(name_or_dir).parent, partial(beside_config, name_or_dir)
    is_local = Path(name_or_dir).expanduser().is_dir()
    remedy = "Copy the whole model there." if is_local else "Check the connection and try again."
    present_first = sorted(_WEIGHT_FILES, key=lambda name: not (folder / name).is_file())
    found = next(filter(fetch, present_first), None)
    if found is None:
        raise InputError(f"Found none of {', '.join(_WEIGHT_FILES)} in {name_or_dir}. {remedy}")
    if not found.endswith(_INDEX_SUFFIX):
        return [folder / found]
    shard_of_tensor = read_json(folder / found).get("weight_map")
    if not isinstance(shard_of_tensor, dict):
        raise InputError(f"{folder / found} has no weight_map. Download or copy it again.")
    shards = sorted(set(map(str, shard_of_tensor.values())))
    for shard in shards:
        if not fetch(shard):
            raise InputError(f"The shard {shard} of {name_or_dir} is missing. {remedy}")
    return [folder / shard for shard in shards]


def _unreachable(name: str | Path, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    return InputError(
        f"The backbone '{name}' is not a folder, and the Hugging Face hub did not supply it "
        f"({cause}). Check the name, or fetch it elsewhere with `hf download NAME --local-dir DIR` "
        "and give that folder."
    )


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). Download or copy it again.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a JSON object. Download or copy it again.")
    return content


def content_digest(path: Path) -> str:
    """A file's SHA-256, remembered for as long as the file is untouched."""
    status = path.stat()
    identity = (path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    note = private_folder("digests") / hashlib.sha256(repr(identity).encode()).hexdigest()
    with FileLock(note.with_suffix(".lock")):
        if not note.exists():
            with path.open("rb") as file, atomic(note) as scratch:
                scratch.write_text(hashlib.file_digest(file, "sha256").hexdigest())
        return note.read_text()
