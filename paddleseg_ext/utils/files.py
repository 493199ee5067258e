"""Reading users' text files, and writing files atomically."""

import errno
import itertools
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from paddleseg_ext.utils.errors import UserError

PARTIAL_SUFFIX = ".partial"
_RETRY_DELAYS = (0.05, 0.2, 0.5, 1, 2, 4) if os.name == "nt" else ()
_FSYNC_THREAD_COUNT = 32  # A file system commits concurrent fsync calls in one write.
_SYSTEM_DIRECTORIES = ("__MACOSX", "lost+found", "System Volume Information", "$RECYCLE.BIN")
_MAX_YAML_DEPTH = 64
_MAX_YAML_ALIAS_SIZE = 100_000  # Nodes and scalar characters that aliases may add to a document.


class _YamlLoader(yaml.SafeLoader):
    """Runs no code, reads ``5e-4`` as a number as YAML 1.2 does, and validates a document before constructing it."""

    def construct_document(self, node: yaml.Node) -> Any:
        # A document without aliases has at most two nodes or scalar characters for each character of its text.
        _validate_yaml_nodes(node, max_size=2 * self.index + _MAX_YAML_ALIAS_SIZE)
        return super().construct_document(node)


def _validate_yaml_nodes(root: yaml.Node, max_size: int) -> None:
    """Traverse ``root`` with its aliases expanded, as every consumer of the document does.

    Raises:
        yaml.MarkedYAMLError: On a cycle, a key with two values, nesting beyond ``_MAX_YAML_DEPTH``, or more than
            ``max_size`` nodes and scalar characters.
    """
    size = 0
    stack: list[tuple[yaml.Node, tuple[yaml.Node, ...]]] = [(root, ())]
    while stack:
        node, ancestors = stack.pop()
        if node in ancestors:
            raise _make_yaml_error("an anchor contains an alias of itself. Remove the alias", node)
        if len(ancestors) > _MAX_YAML_DEPTH:
            raise _make_yaml_error(f"values are nested more than {_MAX_YAML_DEPTH} levels deep. Flatten them", node)
        children = []
        if isinstance(node, yaml.ScalarNode):
            size += len(node.value)
        elif isinstance(node, yaml.MappingNode):
            _check_unique_keys(node)
            children = list(itertools.chain.from_iterable(node.value))
        else:
            children = node.value
        size += len(children)
        if size > max_size:
            raise _make_yaml_error(
                f"aliases expand it to more than {max_size:,} values and characters. Use fewer nested anchors", node
            )
        path = (*ancestors, node)
        stack.extend((child, path) for child in children)


def _check_unique_keys(mapping: yaml.MappingNode) -> None:
    """Reject a repeated key, unless it repeats its value too, as in some of PaddleSeg's configs."""
    first_values: dict[str, yaml.Node] = {}
    for key, value in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            first_value = first_values.setdefault(key.value, value)
            if first_value is not value and _get_source_text(first_value) != _get_source_text(value):
                raise _make_yaml_error(f"'{key.value}' stands twice, with different values", key)


def _get_source_text(node: yaml.Node) -> str:
    return (node.start_mark.buffer or "")[node.start_mark.pointer : node.end_mark.pointer].rstrip("\0 \r\n")


def _make_yaml_error(problem: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


class _YamlDumper(yaml.SafeDumper):
    """Writes no anchors, and quotes text that ``_YamlLoader`` would take for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _yaml_class in (_YamlLoader, _YamlDumper):
    _yaml_class.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte-order mark.

    Raises:
        UserError: If the file is unreadable or in another encoding.
    """
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Read a UTF-8 file, and return the number, from 1, and the stripped text of each line that is not blank."""
    text = read_text(path)
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text: it holds zero bytes. Save it as UTF-8.")
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def parse_yaml(text: str, source: object) -> Any:
    """Parse YAML without running code. Invalid ``text`` raises a ``UserError`` that names ``source``."""
    try:
        return yaml.load(text, Loader=_YamlLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{source} is not valid YAML: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file that holds a mapping. Any other content raises a ``UserError``."""
    content = parse_yaml(read_text(path), path)
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold YAML lines of the form 'key: value'.")
    return content


def read_json(path: Path) -> Any:
    """Read a JSON file. Invalid content raises a ``UserError``."""
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None


def list_files(root: Path, skip: Collection[str] = ()) -> list[Path]:
    """List the files under ``root`` recursively, following symbolic links.

    Hidden entries, system directories and directories whose name is in ``skip`` are excluded.
    """

    def raise_user_error(error: OSError) -> None:
        raise UserError(f"Cannot read the directory {error.filename}: {error.strerror}.")

    files: list[Path] = []
    seen = set()
    excluded_names = {*skip, *_SYSTEM_DIRECTORIES}
    for directory, subdirectories, names in os.walk(root, onerror=raise_user_error, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in seen:
            subdirectories.clear()
            continue
        seen.add(real_path)
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name not in excluded_names
        )
        parent = Path(directory)
        files += [parent / name for name in sorted(names) if not name.startswith(".")]
    return files


@contextmanager
def atomic_write(target: Path, *, flush: bool = True) -> Iterator[Path]:
    """Yield a temporary path at which to create a file or a directory, and rename it to ``target`` on success.

    Args:
        target: An existing file is replaced. A directory must not exist. After an exception it is unchanged.
        flush: Whether to fsync before renaming. Without it the result survives a killed process, but not a power loss.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        if flush and temporary_path.is_dir():
            files = [file for file in temporary_path.rglob("*") if file.is_file()]
            batches = [files[start::_FSYNC_THREAD_COUNT] for start in range(min(len(files), _FSYNC_THREAD_COUNT))]
            with ThreadPoolExecutor(_FSYNC_THREAD_COUNT) as executor:
                list(executor.map(_sync_files, batches))
        elif flush:
            _sync_files([temporary_path])
        move_path(temporary_path, target)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise OSError(error.errno, f"No space left for {target}. Free some, then resume or run again.") from None
        raise
    finally:
        remove_path(temporary_path)


def _sync_files(files: Iterable[Path]) -> None:
    for file in files:
        with file.open("r+b") as stream:
            os.fsync(stream.fileno())


def move_path(source: Path, target: Path) -> None:
    """Call ``Path.replace``, with retries on Windows, where it fails while another process has the file open."""
    for delay in _RETRY_DELAYS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(delay)
    source.replace(target)


def remove_path(path: Path) -> None:
    """Delete a file or a directory tree, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def find_next_numbered_path(stem: Path, *, separator: str = "-", bare_first: bool = False) -> Path:
    """Return the first unused path of ``STEM-1``, ``STEM-2``, …. With ``bare_first``, the first is ``STEM``."""
    number = 1
    path = stem if bare_first else Path(f"{stem}{separator}1")
    while os.path.lexists(path):
        number += 1
        path = Path(f"{stem}{separator}{number}")
    return path


def create_numbered_directory(stem: Path, *, bare_first: bool = False) -> Path:
    """Create and return the directory that ``find_next_numbered_path`` names, unique across processes."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    while True:
        directory = find_next_numbered_path(stem, bare_first=bare_first)
        with suppress(FileExistsError):
            directory.mkdir()
            return directory


def write_text(path: Path, text: str) -> None:
    """Write ``text`` atomically as UTF-8."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Write ``content`` atomically as JSON. NaN and infinity raise a ``ValueError``."""
    write_text(path, json.dumps(content, ensure_ascii=False, indent=1, allow_nan=False) + "\n")


def write_yaml(path: Path, content: dict[str, Any]) -> None:
    """Write ``content`` atomically as YAML, preserving the order of its keys."""
    write_text(path, yaml.dump(content, Dumper=_YamlDumper, allow_unicode=True, sort_keys=False))


def check_format_version(version: object, supported_version: int, source: Path) -> None:
    """Raise a ``UserError`` unless ``version`` is an integer up to ``supported_version``."""
    if not isinstance(version, int) or version > supported_version:
        raise UserError(
            f"{source} has format version {version!r}, and this release reads up to {supported_version}. "
            "Upgrade paddleseg_ext."
        )
