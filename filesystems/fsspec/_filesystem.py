"""The adapter's class: construction, opening, whole-file reads and writes, and directories."""

from __future__ import annotations

import functools
import io
import operator
import sys
from collections.abc import Callable, Mapping
from typing import IO, Any, ClassVar, TypeVar

from fsspec import registry
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.compression import compr
from fsspec.core import get_compression

from filesystems import errors
from filesystems._core.contract import urls
from filesystems._core.contract.types import FileStat, WriteOptions
from filesystems._core.filesystem import awaitables
from filesystems._core.filesystem.basic_operations import ABSENT
from filesystems._core.filesystem.filesystem import FileSystem, get_filesystem
from filesystems._core.runtime.logs import log
from filesystems._core.runtime.task_windows import parallel_map
from filesystems._core.write.batch_writes import can_be_batched, write_many
from filesystems._core.write.file_objects import TextWriteFile
from filesystems._core.write.whole_writes import write_bytes
from filesystems._core.write.writers import open_atomic
from filesystems.fsspec._arguments import filesystem_options, given, only_hints, refuse, refuse_misspelling
from filesystems.fsspec._bulk_calls import Bulk
from filesystems.fsspec._coroutines import Awaitable
from filesystems.fsspec._names import Parent
from filesystems.fsspec._ranges import read_by_file
from filesystems.fsspec._readers import Reader
from filesystems.fsspec._timeouts import limit_each_call, timed
from filesystems.fsspec._writers import CompressingWriter, Publisher, Updater, Writer

R = TypeVar("R")


class ModularFileSystem(Bulk, Awaitable):
    """An fsspec filesystem over one plugin. It takes the options of `filesystems.configure`."""

    #: The attributes of its open files that only this service has, each as a function of the file.
    _FILE_ATTRIBUTES: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}

    #: Arguments of the library that this class stands in for, which it has no counterpart for.
    _PEER_OPTIONS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **options: Any) -> None:
        super().__init__(options.pop("asynchronous", False), options.pop("loop", None))
        ours = self._core_options(filesystem_options(options))
        shared = get_filesystem(self._url_of(""))
        known = shared.plugin.options.__dataclass_fields__
        # A bridged scheme's driver may take any keyword, so none is safe to ignore.
        if "storage_options" not in known:
            meant = {*known, *self._PEER_OPTIONS, *(options.get("client_kwargs") or ())}
            for name in ours.keys() - meant:  # Libraries pass their own keywords along.
                refuse_misspelling(name, known)
                del ours[name]
                if name != "hf":  # Hugging Face datasets gives its Hub's options to every filesystem.
                    log.warning("%s ignores %r, which is none of its options", type(self).__name__, name)
        self.core = FileSystem(self.scheme, **ours) if ours else shared

    def _core_options(self, options: dict[str, Any]) -> dict[str, Any]:
        options.pop("anon", None)  # pandas adds it when it retries after a denial.
        return options

    def __reduce__(self) -> tuple[Any, ...]:
        cls = self.scheme if type(self) is _made.get(self.scheme) else type(self)
        options = {name: value for name, value in self.storage_options.items() if name != "loop"}
        return _restore, (cls, self.storage_args, options, self.core)

    # Files

    def open(
        self,
        path: Any,
        mode: str = "rb",
        block_size: int | None = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """The modes and promises of `filesystems.open`. Text is UTF-8 by default."""
        kind = mode.replace("b" if "b" in mode else "t", "", 1)
        if kind not in ("r", "w", "a", "x", "r+", "w+", "x+"):
            message = f"the mode must be r, w, a, x, r+, w+ or x+, with an optional b or t, not {mode!r}"
            raise errors.InvalidArgumentError(message, op="open", url=self._url_of(path))
        text = [kwargs.pop(name, None) for name in ("encoding", "errors", "newline")]
        text[0] = text[0] or "utf-8"
        if "b" not in mode:
            io.TextIOWrapper(io.BytesIO(), *text)  # A bad encoding must fail before any file is touched.
        name = self._path(path)
        compression = get_compression(name, compression)
        codec = compr[compression] if compression else None
        if codec and "+" in kind:
            refuse("compression", "a compressed file cannot be changed in place")
        autocommit = kwargs.pop("autocommit", None)
        if kind == "r":
            # A caller who names the compression undoes it, so a content encoding must not as well.
            stored = {"stored": True} if compression == "gzip" else {}
            reader = self._open(name, "rb", block_size=block_size, **stored, **kwargs)
            reader = codec(reader, mode="r") if codec else reader
            return reader if "b" in mode else io.TextIOWrapper(reader, *text)
        limit = {"timeout": kwargs.pop("timeout", None)}
        options = self._write_options("create" if "x" in kind else "overwrite", kwargs)
        writer = timed(self._open_writer)(name, kind + "b", options, autocommit, codec, **limit)
        limit_each_call(writer, ("write", "flush", "sync", "commit"), **limit)
        return writer if "b" in mode else TextWriteFile(writer, *text)

    def _open(self, path: Any, mode: str = "rb", autocommit: bool = True, **kwargs: Any) -> Any:
        if "r" not in mode or "+" in mode:
            return self.open(path, mode, autocommit=autocommit, **kwargs)
        limit = {"timeout": kwargs.pop("timeout", None)}
        view = given({name: kwargs.pop(name, None) for name in ("size", "stored")})
        url, version = self._locate(path, kwargs, "mode r")
        reader = timed(self._reader)(path, url, version, **view, **limit)
        limit_each_call(reader, ("read", "read1", "readinto", "readline", "peek", "_fetch_range"), **limit)
        if (
            isinstance(block_size := kwargs.get("block_size") or kwargs.get("blocksize"), int)
            and block_size > 0
        ):
            reader.blocksize = block_size
        return reader

    def _reader(self, path: Any, url: str, version: str | None, **view: Any) -> Reader:
        with self._finding(url, version):
            return Reader(self, self._path(path), url, version, **view)

    def _open_writer(
        self,
        path: str,
        mode: str,
        options: WriteOptions,
        autocommit: bool | None = None,
        codec: Callable[..., IO[bytes]] | None = None,
    ) -> Publisher:
        url, ops = self._url_of(path), self.core.ops
        autocommit = not self._intrans if autocommit is None else autocommit
        if mode == "ab" and not (autocommit and options == WriteOptions()):
            message = "mode a takes no attributes, and cannot be part of a transaction"
            raise errors.InvalidArgumentError(message, op="open", url=url)

        def start() -> Publisher:
            if "+" in mode:
                return Updater(ops, url, mode[:2], options)
            file = ops.new_appendable_file(url) if mode == "ab" else open_atomic(ops, url, options)
            return CompressingWriter(file, mode, codec) if codec else Writer(file, mode)

        writer = start() if mode == "r+b" else self._with_parents(url, start)
        writer.fs, writer.path, writer.autocommit, writer.options = (
            self,
            path,
            autocommit,
            options.for_name(url),
        )
        if self._intrans and not autocommit:
            self.transaction.files.append(writer)
        return writer

    def _with_parents(self, url: str, write: Callable[[], R]) -> R:
        """fsspec's clients expect every filesystem to create parents, as an object store seems to."""
        try:
            return write()
        except errors.NotFoundError:
            if self.core.plugin.implicit_directories:
                raise
        self.core.makedirs(urls.parent(url))
        return write()

    @timed
    def cat_file(self, path: Any, start: int | None = None, end: int | None = None, **kwargs: Any) -> bytes:
        if isinstance(start, str):  # The second argument of s3fs's `cat_file` is `version_id`.
            raise errors.InvalidArgumentError("start must be a number; give version_id by keyword")
        url, version = self._locate(path, kwargs)
        if version is None:
            return self.core.read_bytes(url, start, end)
        with self._finding(url, version):
            return self.core.read_bytes(url, start, end, version=version)

    @timed
    def cat(self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any) -> Any:
        """`on_error="omit"` omits only what is not there."""
        many = isinstance(path, list | tuple)
        names: dict[str, None] = {}
        for name in map(self._path, path if many else [path]):
            if (is_pattern := self._is_pattern(name)) or recursive:
                found = self._expand(name, is_pattern, recursive, kwargs.get("maxdepth"))
                names.update(dict.fromkeys(sorted(each for each in found if not found[each].is_directory)))
            else:
                names[name] = None
        paths = list(names)
        start, end = kwargs.pop("start", None), kwargs.pop("end", None)
        kwargs.pop("maxdepth", None)
        callback = kwargs.pop("callback", None) or DEFAULT_CALLBACK
        callback.set_size(len(paths))
        if not many and paths == [self._path(path)]:
            content = self.cat_file(path, start, end, **kwargs)
            callback.relative_update(1)
            return content
        self._one_version(paths, kwargs)
        self._use_hints(kwargs, "cat")
        if start is None and end is None and not any(map(self._names_version, paths)):
            contents = self.core.read_many(map(self._url_of, paths), return_errors=on_error != "raise")
        else:
            contents = self.cat_ranges(
                paths, start, end, on_error="raise" if on_error == "raise" else "return"
            )
        callback.relative_update(len(paths))
        results = dict(zip(paths, contents, strict=True))
        if on_error == "omit":
            results = {name: data for name, data in results.items() if not isinstance(data, ABSENT)}
            for failure in results.values():
                if isinstance(failure, Exception):
                    raise failure
        return results

    @timed
    def cat_ranges(
        self,
        paths: list[Any],
        starts: Any,
        ends: Any,
        max_gap: int | None = None,
        on_error: str = "return",
        **kwargs: Any,
    ) -> list[Any]:
        """The ranges of one file come from one version, and near ones share a request."""
        if not isinstance(paths, list):
            raise TypeError("paths must be a list")
        starts, ends = (each if hasattr(each, "__len__") else [each] * len(paths) for each in (starts, ends))
        if not len(paths) == len(starts) == len(ends):
            raise errors.InvalidArgumentError("paths, starts and ends differ in length", op="cat_ranges")
        version = self._take_version(kwargs)
        self._use_hints(kwargs, "cat_ranges")
        by_file: dict[str, list[int]] = {}
        for index, path in enumerate(paths):
            by_file.setdefault(self._path(path), []).append(index)
        if version and len(by_file) > 1:
            raise errors.InvalidArgumentError("a version belongs to one file", op="cat_ranges")
        ranges = {name: [(starts[index], ends[index]) for index in by_file[name]] for name in by_file}
        results: list[Any] = [None] * len(paths)
        for name, contents in read_by_file(self, ranges, version, on_error == "return").items():
            for index, content in zip(by_file[name], contents, strict=True):
                results[index] = content
        return results

    def _is_read_directly(self, path: Any) -> bool:
        return type(self).cat_file is ModularFileSystem.cat_file and self._is_plain(path)

    async def _cat_file(
        self, path: Any, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        """A small file or a short slice takes no thread, unless a subclass overrides `cat_file`."""
        if not (kwargs or isinstance(start, str)) and self._is_read_directly(path):
            return await awaitables.read_bytes(self.core, self._url_of(path), start, end)
        url = f"{self.scheme}://{self._path(path)}"
        return await awaitables.run(lambda: self.cat_file(path, start, end, **kwargs), about=url)

    def head(self, path: Any, size: int = 1024) -> bytes:
        return self.cat_file(path, 0, size)

    def tail(self, path: Any, size: int = 1024) -> bytes:
        return self.cat_file(path, -size, None if size else 0)

    @timed
    def pipe_file(self, path: Any, value: Any = None, mode: str = "overwrite", **kwargs: Any) -> Any:
        if value is None:
            value = kwargs.pop("data", None)  # Its name in gcsfs and s3fs.
        options, url = self._write_options(mode, kwargs), self._url_of(path)
        if self._intrans:
            with self._open_writer(self._path(path), "xb" if options.exclusive else "wb", options) as file:
                file.write(value)
            return None
        stat = self._with_parents(url, lambda: write_bytes(self.core.ops, url, value, options))
        return self._write_result(stat)

    def _write_result(self, stat: FileStat) -> Any:
        """What `pipe_file` and `touch` return."""

    @timed
    def touch(self, path: Any, truncate: bool = True, **kwargs: Any) -> Any:
        """A name with a trailing slash becomes a directory."""
        if self._path(path).endswith("/"):
            only_hints(kwargs, "touch of a directory")
            return self.makedirs(path, exist_ok=True)
        if not truncate and self.exists(path):
            raise errors.UnimplementedError("a file's time cannot be set", op="touch", url=self._url_of(path))
        if kwargs:  # They are those of `open`.
            return super().touch(path, **kwargs)
        return self.pipe_file(path, b"")

    @timed
    def pipe(self, path: Any, value: Any = None, **kwargs: Any) -> None:
        if not isinstance(path, dict):
            self.pipe_file(path, value, **kwargs)
        elif path:
            self._pipe_each(path, kwargs)

    def _pipe_each(self, values: dict[Any, Any], arguments: dict[str, Any]) -> None:
        """Small values share a batch, and each other value takes a thread beside it."""
        ops, options = self.core.ops, None if arguments else self._options_for_batch()
        small = {
            name: data for name, data in values.items() if options and can_be_batched(ops, data, options)
        }
        jobs: list[Callable[[], object]] = [
            functools.partial(self.pipe_file, name, data, **arguments)
            for name, data in values.items()
            if name not in small
        ]
        if options and small:
            files = {self._url_of(name): data for name, data in small.items()}
            jobs.insert(0, functools.partial(write_many, ops, files, options))
        parallel_map(self._in_this_transaction(operator.call), jobs, self._width(next(iter(values))))

    async def _pipe_file(self, path: Any, value: Any = None, *args: Any, **kwargs: Any) -> Any:
        """A small value takes no thread."""
        options = None if args or kwargs else self._options_for_batch()
        if options and can_be_batched(self.core.ops, value, options):
            return self._write_result(
                await awaitables.write_small(self.core, self._url_of(path), value, options)
            )
        return await super()._pipe_file(path, value, *args, **kwargs)

    def _options_for_batch(self) -> WriteOptions | None:
        """None if each write has to go through `pipe_file`."""
        if self._intrans or type(self).pipe_file is not ModularFileSystem.pipe_file:
            return None
        return self._write_options("overwrite", {})

    @timed
    def sign(self, path: Any, expiration: int = 100, **kwargs: Any) -> str:
        method = kwargs.pop("method", "GET")
        only_hints(kwargs, "sign")
        return self.core.sign_url(self._url_of(path), expires=expiration, method=method)

    # Directories

    def makedirs(self, path: Any, exist_ok: bool = False) -> None:
        """As with gcsfs, a directory that exists in an object store is no error. No bucket is created."""
        implicit = self.core.plugin.implicit_directories
        if _tensorboard_uses_fsspec() and not self.storage_options:
            self._serve_tensorboard()
        if not (implicit and isinstance(path, Parent)):
            self.core.makedirs(self._url_of(path), exist_ok=exist_ok or implicit)

    mkdirs = makedirs

    def _serve_tensorboard(self) -> None:
        """Switch TensorBoard to our files.

        Through fsspec it would reopen its log for every record, and wait for each to be durable.
        """
        from filesystems.tensorboard import _serve

        _serve(name for name in self.protocol if registry.get(name) is type(self))

    @timed
    def mkdir(self, path: Any, create_parents: bool = True, **kwargs: Any) -> None:
        """pathlib's `mode` is accepted, and a new directory gets the usual permissions."""
        only_hints(given(kwargs, {"exist_ok", "mode"}), "mkdir")
        if kwargs.get("exist_ok") and self.isdir(path):
            return
        if create_parents or self.core.plugin.implicit_directories:
            self.makedirs(path)
        else:
            self.core.mkdir(self._url_of(path))

    def rmdir(self, path: Any) -> None:
        self.core.rmdir(self._url_of(path))


def _tensorboard_uses_fsspec() -> bool:
    """Whether TensorBoard is loaded without TensorFlow.

    It then calls `makedirs` just before it opens a log.
    """
    proxy = getattr(sys.modules.get("tensorboard.compat"), "tf", None)
    # Asking the proxy for an attribute would make it load TensorFlow.
    return proxy is not None and vars(proxy).get("__version__") == "stub"


_made: dict[str, type[ModularFileSystem]] = {}


def class_for(scheme: str) -> type[ModularFileSystem]:
    """The class that serves `modfs+<scheme>`, for a plugin that has none of its own."""
    if scheme not in _made:
        attributes = {"scheme": scheme, "protocol": (f"modfs+{scheme}",), "__module__": __name__}
        _made.setdefault(scheme, type(f"ModularFileSystem[{scheme}]", (ModularFileSystem,), attributes))
    return _made[scheme]


def _restore(
    kind: type[ModularFileSystem] | str, args: tuple[Any, ...], options: dict[str, Any], core: FileSystem
) -> ModularFileSystem:
    """The sender's `configure` settings come along, and must not leak into the receiver's shared instance."""
    cls = class_for(kind) if isinstance(kind, str) else kind
    filesystem = cls(*args, **options)
    if filesystem.core.__getstate__() != core.__getstate__():
        filesystem = cls(*args, **options, skip_instance_cache=True)
        filesystem.core = core
    return filesystem
