"""The decorator for all numba code, and the cache of compiled kernels behind it.

numba's own cache needs a writable folder, watches only the kernel's own file, and numbers its
entries through an index that racing processes can cross. Here an entry is one file, replaced
atomically, named after the CPU and signature, and stamped with every source that went into it.
"""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, overload

import llvmlite
import numba
from numba.core import caching, compiler, config, serialize
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile on first call, release the GIL, and cache. Options go to `numba.njit`."""
    if function is None:
        return lambda function: kernel(function, **options)
    dispatcher = numba.njit(nogil=True, **options)(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


@functools.cache
def _source(name: str) -> tuple[bytes, list[str]]:
    """Return a module's text, and the modules of this project that it imports."""
    module = sys.modules[name]
    text = Path(module.__file__ or "").read_bytes()
    imported = []
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            parent = importlib.util.resolve_name(relative, module.__package__)
            children = (f"{parent}.{alias.name}" for alias in node.names)
            imported += [child if child in sys.modules else parent for child in children]
    own = ("hushgrid", name.partition(".")[0] + ".")
    return text, [other for other in imported if other.startswith(own)]


@functools.cache
def _source_stamp(name: str) -> bytes:
    """Hash a module with all that it imports, directly or not, from this project."""
    names = [name]
    for known in names:
        names += sorted(set(_source(known)[1]) - set(names))
    return hashlib.sha256(b"".join(_source(known)[0] for known in names)).digest()


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Reads from any of the folders, and writes to the first that allows it, if any does."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._stamp = _source_stamp(function.__module__)

    def _paths(self, signature: Any, codegen: Any) -> Iterator[Path]:
        function = self._function
        target = (
            codegen.magic_tuple(),  # The architecture, CPU model and features.
            (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__),
            (config.OPT, config.BOUNDSCHECK),
            signature,
            [serialize.dumps(cell.cell_contents) for cell in function.__closure__ or ()],
        )
        digest = hashlib.sha256(repr(target).encode()).hexdigest()[:24]
        name = f"{function.__module__}.{function.__qualname__}-{digest}.nbc"
        if config.CACHE_DIR:
            yield Path(config.CACHE_DIR, name)
            return
        yield Path(function.__code__.co_filename).with_name("__pycache__") / name
        with contextlib.suppress(RuntimeError):  # The user may have no home.
            yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hushgrid", name)

    def _seal(self, payload: bytes) -> bytes:
        """The first 32 bytes of an entry. A stale or torn entry fails to match them."""
        return hashlib.sha256(self._stamp + payload).digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(signature, context.codegen()):
            try:
                entry = path.read_bytes()
            except OSError:
                continue
            if entry[:32] == self._seal(entry[32:]):
                # Running needs only numba's allocator, not the compiler's tables and scipy.
                rtsys.initialize(context)
                if b"_numba_hashsecret" in entry:  # Hashing text is the exception.
                    context.refresh()
                return compiler.CompileResult._rebuild(context, *pickle.loads(entry[32:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # It holds addresses from this process.
            return
        payload = serialize.dumps(result._reduce())
        for path in self._paths(signature, result.codegen):
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(self._seal(payload) + payload)
                draft.replace(path)
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
