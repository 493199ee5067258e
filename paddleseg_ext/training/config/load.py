"""Finding and reading configs in PaddleSeg's format, without running anything that they name."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddleseg_ext.utils.errors import UserError, suggest_name
from paddleseg_ext.utils.files import parse_yaml, read_yaml

Config = dict[str, Any]

_REQUIRED_BLOCKS = ("train_dataset", "val_dataset", "model", "loss", "optimizer", "lr_scheduler")
_REQUIRED_KEYS = ("batch_size", "iters", *_REQUIRED_BLOCKS)
_OPTIONAL_KEYS = (
    "test_config",
    "to_static_training",
    "export",
    "epochs",
    "crop_size",
    "use_ema",
    "sample",
    "second_sensor",
    "scale_mode",
    "input_size",
    "scale_factor",
    "tile_size",
    "fit_to_data",
    "max_minutes",
)


@dataclass(frozen=True)
class UserKeys:
    """The dotted config keys that the user set, which no automatic step may change.

    Attributes:
        options: Those of ``opts`` and of other arguments.
        files: Those of config files other than the shipped ones.
    """

    options: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()

    def __contains__(self, key: str) -> bool:
        return key in self.options or key in self.files

    def has_option(self, *names: str) -> bool:
        """Return whether an option sets a key of one of ``names``, in any block."""
        return any(key.rpartition(".")[2] in names for key in self.options)

    @property
    def has_crop_size(self) -> bool:
        return "crop_size" in self or "train_dataset.transforms" in self or self.has_option("crop_size")


def list_shipped_configs() -> dict[str, Path]:
    """Return each shipped config by name, which is its path under ``configs/`` without the suffix."""
    root = _get_shipped_root()
    paths = (path for path in sorted(root.rglob("*.yml")) if path.parent.name != "_base_")
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str | Path) -> Path:
    """Return the file for a path, or for a shipped config's name with or without ``configs/`` and ``.yml``."""
    if Path(name).is_file():
        return Path(name)
    shipped = list_shipped_configs()
    short_name = Path(name).as_posix().removeprefix("configs/").removesuffix(".yml")
    if short_name not in shipped:
        raise UserError(
            f"The config {name} is neither a file nor a shipped config. {suggest_name(short_name, shipped)}"
        )
    return shipped[short_name]


def load_config(name: str | Path) -> Config:
    """Read a config with its ``_base_`` files merged in. A base may be a shipped config's name."""
    return _load_with_bases(find_config(name), (), set())


def list_user_file_keys(name: str | Path) -> frozenset[str]:
    """Return the dotted keys that the config and its bases set, without those of shipped files."""
    keys: set[str] = set()
    _load_with_bases(find_config(name), (), keys)
    return frozenset(keys)


def merge_configs(base: Any, changes: Any) -> Any:
    """Apply ``changes`` to ``base`` as PaddleSeg does: key by key, unless a block says ``_inherited_: false``."""
    if not isinstance(changes, dict):
        return changes
    merged = dict(base) if isinstance(base, dict) and changes.get("_inherited_", True) else {}
    return merged | {
        key: merge_configs(merged.get(key), value) for key, value in changes.items() if key != "_inherited_"
    }


def omit_keys(config: Config, *keys: str) -> Config:
    """Return a deep copy of ``config`` without the top-level ``keys``."""
    return copy.deepcopy({key: value for key, value in config.items() if key not in keys})


def apply_opts(config: Config, opts: Sequence[str]) -> Config:
    """Return a config with each ``key.subkey=value`` of ``opts`` applied. A number in a key indexes a list."""
    config = copy.deepcopy(config)
    for option in opts:
        dotted_key, separator, text = option.partition("=")
        if not separator:
            raise UserError(f"`opts` takes key=value, such as optimizer.weight_decay=5e-4, got {option}.")
        *parent_keys, last_key = dotted_key.split(".")
        block: Any = config
        for key in parent_keys:
            block = block.setdefault(key, {}) if key == "test_config" else block[_resolve_index(block, key, option)]
        index = last_key if isinstance(block, dict) else _resolve_index(block, last_key, option)
        block[index] = _parse_value(text, option)
    return config


def check_config_structure(config: Config, source: object) -> None:
    """Raise a ``UserError`` for a missing or unknown top-level key. ``Builder`` checks the components."""
    for key in config:
        if key == "learning_rate" and has_legacy_schedule(config):
            continue
        if key not in ("distill_loss", *_REQUIRED_KEYS, *_OPTIONAL_KEYS):
            raise UserError(f"{source}: unknown key '{key}'. {suggest_name(key, (*_REQUIRED_KEYS, *_OPTIONAL_KEYS))}")
    for key in _REQUIRED_KEYS:
        if key not in config:
            raise UserError(f"{source} has no '{key}'. Add it, or inherit it with '_base_: rural_ppliteseg_sp_ca'.")
    for key in ("batch_size", "iters"):
        if type(config[key]) is not int or config[key] < 1:
            raise UserError(f"{source}: {key} must be a whole number above 0, got {config[key]!r}.")
    for key in (*_REQUIRED_BLOCKS, "test_config", "sample", "second_sensor"):
        if not isinstance(config.get(key, {}), dict):
            raise UserError(f"{source}: {key} must be a block of indented 'key: value' lines, got {config[key]!r}.")
    for key in config["loss"]:
        if key not in ("types", "coef"):
            raise UserError(f"{source}: loss has no key '{key}'. {suggest_name(key, ('types', 'coef'))}")
    for key in ("train_dataset", "val_dataset"):
        transforms = config[key].get("transforms")
        if not isinstance(transforms, list) or not all(isinstance(transform, dict) for transform in transforms):
            raise UserError(f"{source}: {key}.transforms must be a list of '- type: NAME' entries.")


def has_legacy_schedule(config: Config) -> bool:
    """Return whether the config has PaddleSeg 2.0's ``learning_rate`` block, which PaddleSeg 2.8 ignores."""
    return isinstance(config.get("learning_rate"), dict)


def iterate_components(block: Any, path: str = "") -> Iterator[tuple[str, Config]]:
    """Yield each block with a ``type`` in ``block``, itself included, with its dotted path."""
    if isinstance(block, dict) and "type" in block:
        yield path, block
    for key, child in _list_children(block):
        yield from iterate_components(child, f"{path}.{key}" if path else str(key))


def check_opts_hold(config: Config, opts: Sequence[str]) -> None:
    """Raise a ``UserError`` if a later step replaced a number of ``opts``, such as ``model.num_classes``."""
    for dotted_key, text in dict(option.split("=", 1) for option in opts).items():
        requested = _parse_value(text, dotted_key)
        actual: Any = config
        try:
            for key in dotted_key.split("."):
                actual = actual[_resolve_index(actual, key, dotted_key)]
        except UserError:  # The key was consumed, as `epochs` is.
            continue
        if isinstance(requested, int | float) and actual != requested:
            raise UserError(
                f"`opts` {dotted_key}={text} conflicts with the dataset or an argument, which gives {actual}."
            )


def _get_shipped_root() -> Path:
    package = Path(__file__).parents[2]  # The wheel has them inside the package, and a checkout beside it.
    return package / "configs" if (package / "configs").is_dir() else package.with_name("configs")


def _list_children(block: Any) -> list[tuple[Any, Any]]:
    """Return the items of a dict or the indexed elements of a list. A scalar has none."""
    if isinstance(block, dict):
        return list(block.items())
    if isinstance(block, list):
        return list(enumerate(block))
    return []


def _list_keys(block: Config, prefix: str = "") -> Iterator[str]:
    for key, value in block.items():
        if isinstance(value, dict):
            yield from _list_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}"


def _load_with_bases(path: Path, children: tuple[Path, ...], user_keys: set[str]) -> Config:
    if path.resolve() in children:
        raise UserError(f"{path} inherits from itself through _base_. Remove the loop.")
    config = read_yaml(path)
    bases = config.pop("_base_", [])
    if not path.resolve().is_relative_to(_get_shipped_root().resolve()):
        user_keys.update(_list_keys(config))
    for name in bases if isinstance(bases, list) else [bases]:
        name = str(name).replace("\\", "/")
        try:
            base = path.parent / name if (path.parent / name).is_file() else find_config(name)
        except UserError as error:
            raise UserError(f"{path}, _base_: {error}") from None
        config = merge_configs(_load_with_bases(base, (*children, path.resolve()), user_keys), config)
    return merge_configs({}, config)


def _resolve_index(block: Any, key: str, option: str) -> str | int:
    if isinstance(block, dict) and key in block:
        return key
    if isinstance(block, list) and key.isdecimal() and int(key) < len(block):
        return int(key)
    known_keys = [str(child_key) for child_key, _ in _list_children(block)]
    raise UserError(f"`opts` {option}: the config has no '{key}' there. {suggest_name(key, known_keys)}")


def _parse_value(text: str, option: str) -> Any:
    """Parse YAML, or the forms ``None``, ``1,2`` and ``(1,2)`` that PaddleSeg's ``--opts`` takes."""
    if text == "None":
        return None
    if "," in text and not text.startswith(("[", "{")):
        items = parse_yaml(f"[{text.strip('()')}]", f"`opts` {option}")
        if all(isinstance(item, int | float) for item in items):
            return items
    return parse_yaml(text, f"`opts` {option}")
