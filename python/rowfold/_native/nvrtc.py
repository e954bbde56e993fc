"""Compiles CUDA source with NVRTC, which torch's wheels bring, and keeps the result on disk."""

import contextlib
import functools
import os
from hashlib import sha256
from pathlib import Path
from typing import Any

from rowfold import _core
from rowfold._system.atomic import atomic_write

HEADERS = Path(_core.__file__).with_name("_headers")
# Without --fmad=false, the backward pass could round a value otherwise than the forward pass did.
_OPTIONS = ("--std=c++20", "--fmad=false", "--device-as-default-execution-space")
# NVRTC has no standard library.
_CSTDINT = """#pragma once
using uint8_t = unsigned char; using int32_t = int; using uint32_t = unsigned;
using int64_t = long; using uint64_t = unsigned long;
#define INT32_MAX 0x7fffffff
#define UINT32_MAX 0xffffffffU
"""


class CompileError(RuntimeError):
    pass


def machine_code(source: str, architecture: int) -> bytes:
    """`architecture` is such as 90, for sm_90."""
    options = (*_OPTIONS, f"--gpu-architecture=sm_{architecture}")
    made_from = source, options, _headers(), _call("nvrtcVersion")
    path = _folder() / f"{sha256(repr(made_from).encode()).hexdigest()}.cubin"
    with contextlib.suppress(OSError):
        saved = path.read_bytes()
        if saved[:32] == sha256(saved[32:]).digest():
            return saved[32:]
    image, _ = compile_source(source, options)
    with contextlib.suppress(OSError, ValueError):  # It then has to be compiled in each process.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(sha256(image).digest() + image)
    return image


def compile_source(source: str, options: tuple[str, ...]) -> tuple[bytes, str]:
    """The machine code, and what the compiler has printed."""
    names, texts = ([text.encode() for text in part] for part in zip(*_headers(), strict=True))
    (program,) = _call(
        "nvrtcCreateProgram", source.encode(), b"message.cu", len(names), texts, names
    )
    try:
        status = _nvrtc().nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])[0]
        log = _read(program, "nvrtcGetProgramLog").decode().rstrip("\0")
        if status:
            raise CompileError(f"NVRTC failed with {status.name}: {log.strip()}")
        return _read(program, "nvrtcGetCUBIN"), log
    finally:
        _call("nvrtcDestroyProgram", program)


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "rowfold", "kernels")


@functools.cache
def _headers() -> list[tuple[str, str]]:
    paths = sorted(path for path in HEADERS.rglob("*") if path.is_file())
    own = [(path.relative_to(HEADERS).as_posix(), path.read_text("utf-8")) for path in paths]
    return [("cstdint", _CSTDINT), *own]


def _nvrtc() -> Any:
    from cuda.bindings import nvrtc

    return nvrtc


def _call(name: str, *args: Any) -> list[Any]:
    try:
        status, *results = getattr(_nvrtc(), name)(*args)
    except (ImportError, OSError, RuntimeError) as error:
        raise CompileError(f"NVRTC did not load: {error}") from error
    if status:
        raise CompileError(f"{name} failed with {status.name}")
    return list(results)


def _read(program: Any, name: str) -> bytes:
    result = bytearray(*_call(f"{name}Size", program))
    _call(name, program, result)
    return bytes(result)
