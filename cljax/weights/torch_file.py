"""Tensors from safetensors and PyTorch files, without PyTorch and without running their code.

A PyTorch file is a pickle that names functions to call, beside raw storages. Here no name is
ever imported: the few that describe tensors get a local meaning, and the rest become inert.
"""

import pickle
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors

from cljax.errors import InputError

# Where training programs keep the model inside a larger checkpoint, by preference.
_MODEL_KEYS = ("state_dict", "model_state_dict", "model")
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
_STORAGE_TYPES: dict[str, Any] = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
    "ComplexFloatStorage": np.complex64,
    "ComplexDoubleStorage": np.complex128,
}


class Checkpoint(NamedTuple):
    """A file's tensors, and the whole numbers among Lightning's `hyper_parameters` in it."""

    tensors: Mapping[str, np.ndarray]
    settings: Mapping[str, int]


def read_tensors(path: str | Path) -> Mapping[str, np.ndarray]:
    """The tensors of `read_checkpoint`."""
    return read_checkpoint(path).tensors


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Reads the named tensors of a safetensors or PyTorch file (zip or pre-1.6 format).

    If the file has an entry `state_dict`, `model_state_dict` or `model`, only that entry is read.
    The keys of nested dictionaries are joined with dots, and whatever is not a tensor is left
    out. Arrays keep their stored type. They are mapped or read on access, so treat them as
    read-only.

    Raises:
        InputError: The file is unreadable, damaged, of another kind, or holds no tensors.
    """
    path = Path(path)
    try:
        checkpoint = _read(path)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or error}. Check the path."
        ) from error
    # A damaged pickle can raise an exception of nearly any type.
    except Exception as error:
        raise InputError(
            f"{path} is not a complete safetensors or PyTorch file ({error}). "
            "Download or copy it again; in a Git clone, run `git lfs pull`."
        ) from error
    if not checkpoint.tensors:
        raise InputError(
            f"{path} holds no named tensors. Save it with `torch.save(model.state_dict(), path)`."
        )
    return checkpoint


def _read(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        start = file.read(9)
        file.seek(0)
        # Safetensors files begin with eight bytes of length and a JSON object.
        if start[8:] == b"{" and not start.startswith(b"PK\x03\x04"):
            return Checkpoint(_Safetensors(path), {})
        content = np.asarray(np.memmap(file, np.uint8, mode="r"))
        file.seek(0)
        read = _read_zip if start.startswith(b"PK\x03\x04") else _read_legacy
        saved, storages = read(file, content)
    tensors = {name: tensor.view_of(storages) for name, tensor in _model_tensors(saved).items()}
    return Checkpoint(tensors, _settings(saved))


def _settings(saved: Any) -> dict[str, int]:
    stored = saved.get("hyper_parameters") if isinstance(saved, dict) else None
    items = stored.items() if isinstance(stored, dict) else ()
    return {name: value for name, value in items if isinstance(value, int)}


class _Safetensors(Mapping[str, np.ndarray]):
    def __init__(self, path: Path) -> None:
        self._file = safetensors.safe_open(path, framework="numpy")
        self._names = dict.fromkeys(self._file.keys())

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(name)
        return self._file.get_tensor(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _Storage(NamedTuple):
    key: str
    dtype: np.dtype
    first_element: int


class _Tensor(NamedTuple):
    storage: _Storage
    first_element: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def view_of(self, storages: Mapping[str, np.ndarray]) -> np.ndarray:
        dtype = self.storage.dtype
        if 0 in self.shape:
            return np.empty(self.shape, dtype)
        buffer = storages[self.storage.key]
        first = self.storage.first_element + self.first_element
        last = first + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        if min((first, *self.strides)) < 0 or (last + 1) * dtype.itemsize > buffer.size:
            raise ValueError("a tensor reaches outside its storage")
        strides = [step * dtype.itemsize for step in self.strides]
        return np.ndarray(self.shape, dtype, buffer, first * dtype.itemsize, strides)


class _Inert(dict):
    """Stands for any class, function or object. It keeps dictionary items and drops the rest."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any) -> "_Inert":
        return _Inert()

    def _ignore(self, *args: Any) -> None:
        pass

    __setstate__ = append = extend = add = _ignore


_REBUILDERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("torch._utils", "_rebuild_tensor"): lambda *args: _Tensor(*args),
    ("torch._utils", "_rebuild_tensor_v2"): lambda *args: _Tensor(*args[:4]),
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    ("torch._utils", "_rebuild_parameter_with_state"): lambda tensor, *_: tensor,
    ("torch._tensor", "_rebuild_from_type_v2"): lambda rebuild, _, args, __: rebuild(*args),
    # Python 2 passed the items as an argument.
    ("collections", "OrderedDict"): lambda items=(): _with_items(items),
}


def _with_items(items: Any) -> _Inert:
    mapping = _Inert()
    mapping.update(items)
    return mapping


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.element_bytes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what this returns, so nothing shared is handed out.
        if (module, name) in _REBUILDERS:
            return lambda *args: _REBUILDERS[module, name](*args)
        if module in ("torch", "torch.cuda") and name in _STORAGE_TYPES:
            return name
        return type("Inert", (_Inert,), {})

    def persistent_load(self, identity: Any) -> Any:
        # The legacy format lists each module's class with its source text.
        if identity[0] == "module":
            return identity[1]
        _, type_name, key, _device, _size, *view = identity
        if type_name not in _STORAGE_TYPES:
            raise ValueError("it holds quantised or 8-bit float tensors")
        dtype = np.dtype(_STORAGE_TYPES[type_name])
        self.element_bytes[key] = dtype.itemsize
        return _Storage(key, dtype, view[0][1] if view and view[0] else 0)


def _read_zip(file: IO[bytes], content: np.ndarray) -> tuple[Any, dict[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        # All records lie in one folder, whose name varies.
        records = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "data.pkl" not in records:
            raise ValueError("the archive has no data.pkl")
        if "byteorder" in records and archive.read(records["byteorder"]) != b"little":
            raise ValueError("it was written on a big-endian machine")
        with archive.open(records["data.pkl"]) as pickled:
            unpickler = _Unpickler(pickled)
            saved = unpickler.load()
        storages = {}
        for key in unpickler.element_bytes:
            info = records[f"data/{key}"]
            if info.compress_type == zipfile.ZIP_STORED:
                lengths = _ZIP_LOCAL_HEADER.unpack_from(content.data, info.header_offset)
                start = info.header_offset + _ZIP_LOCAL_HEADER.size + sum(lengths)
                storages[key] = content[start : start + info.file_size]
            else:
                storages[key] = np.frombuffer(archive.read(info), np.uint8)
    return saved, storages


def _read_legacy(file: IO[bytes], content: np.ndarray) -> tuple[Any, dict[str, np.ndarray]]:
    """Five pickles, then each storage as its element count and its bytes."""
    if content[:1].tobytes() != pickle.PROTO or _Unpickler(file).load() != _LEGACY_MAGIC:
        raise ValueError("it begins like neither")
    _version, _system = _Unpickler(file).load(), _Unpickler(file).load()
    unpickler = _Unpickler(file)
    saved = unpickler.load()
    keys = _Unpickler(file).load()
    storages, position = {}, file.tell()
    for key in keys:
        (count,) = struct.unpack_from("<q", content.data, position)
        start = position + 8
        position = start + count * unpickler.element_bytes[key]
        storages[key] = content[start:position]
    return saved, storages


def _model_tensors(saved: Any) -> dict[str, _Tensor]:
    if not isinstance(saved, dict):
        return {}
    for key in _MODEL_KEYS:
        if tensors := _model_tensors(saved.get(key)):
            return tensors
    return dict(_flatten(saved, "", set()))


def _flatten(tree: dict, prefix: str, seen: set[int]) -> Iterator[tuple[str, _Tensor]]:
    # Settings objects may refer to their parents.
    seen.add(id(tree))
    for key, value in tree.items():
        if isinstance(value, _Tensor):
            yield f"{prefix}{key}", value
        elif isinstance(value, dict) and id(value) not in seen:
            yield from _flatten(value, f"{prefix}{key}.", seen)
