"""Building a config's components with PaddleSeg's builder, with checked keys and weights."""

import copy
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import paddle
from paddleseg import cvlibs

from paddleseg_ext.models.partial_weights import load_partial_weights
from paddleseg_ext.training.config.load import Config, iterate_components, list_shipped_configs
from paddleseg_ext.upstream.log import suppress_paddleseg_log
from paddleseg_ext.utils.errors import UserError, suggest_name

_OPTIMIZER_ALIASES = {"sgd": "SGD", "adam": "Adam"}
# Some of PaddleSeg's components pass string arguments to eval(), so those may contain names but no calls.
_SAFE_STRING = re.compile(r"[\w.\- ]*")


class Builder(cvlibs.SegBuilder):
    """``SegBuilder`` over a config in memory. An invalid config raises a ``UserError`` that names ``source``."""

    def __init__(self, config: Config, source: object) -> None:
        self.source = source
        config_copy = copy.deepcopy(config)

        class InMemoryConfig(cvlibs.Config):
            @classmethod
            def _parse_from_yaml(cls, path: str) -> Config:
                return config_copy

        super().__init__(None)
        self._check_components(config)
        with self._convert_errors():
            # PaddleSeg's Config requires the path of a YAML file, even one that it does not read.
            self.config = InMemoryConfig(str(next(iter(list_shipped_configs().values()))))

    @property
    def train_transforms(self) -> list[Any]:
        return [self.build_component(block) for block in self.config.train_dataset_cfg["transforms"]]

    def build(self, part: str) -> Any:
        """Return ``model``, ``loss``, ``optimizer``, ``train_dataset`` or ``train_transforms``."""
        with self._convert_errors():
            return getattr(self, part)

    def build_component_impl(self, component: Callable[..., Any], **arguments: Any) -> Any:
        if not component.__module__.startswith("paddleseg.") or arguments.get("pretrained") is None:
            return component(**arguments)
        # PaddleSeg's components unpickle their weights without restrictions, and only warn of a mismatch.
        layer = component(**arguments | {"pretrained": None})
        load_partial_weights(layer, arguments["pretrained"], arguments.get("num_classes"))
        return layer

    def _check_components(self, config: Config) -> None:
        registry = {}
        for manager in reversed(self.comp_list):
            registry.update(manager.components_dict)
        for part in ("model", "loss", "train_dataset", "val_dataset", "optimizer"):
            for path, block in iterate_components(config[part], part):
                name = _OPTIMIZER_ALIASES.get(str(block["type"]), str(block["type"]))
                if name not in registry:
                    raise UserError(
                        f"{self.source}: {path}.type is '{name}', which is not registered. "
                        f"{suggest_name(name, registry)} Load your own components with `imports`."
                    )
                component = registry["Momentum" if name == "SGD" and "momentum" in block else name]
                self._check_keys(block, path, component)
                if component.__module__.startswith("paddleseg."):
                    self._check_strings(block, path)
        schedulers = {name: value for name, value in vars(paddle.optimizer.lr).items() if inspect.isclass(value)}
        name = str(config["lr_scheduler"].get("type"))
        if name not in schedulers:
            raise UserError(f"{self.source}: lr_scheduler.type is '{name}'. {suggest_name(name, schedulers)}")
        self._check_keys(config["lr_scheduler"], "lr_scheduler", schedulers[name], "warmup_iters", "warmup_start_lr")

    def _check_keys(self, block: Config, path: str, component: Callable[..., Any], *extra_keys: str) -> None:
        parameters = inspect.signature(component).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return
        for key in block:
            if key not in (*parameters, "type", *extra_keys):
                raise UserError(
                    f"{self.source}: {path} has no key '{key}'. {suggest_name(key, (*parameters, *extra_keys))}"
                )

    def _check_strings(self, value: Any, path: str) -> None:
        if isinstance(value, dict):
            for key, child in value.items():
                if key != "pretrained" and not (isinstance(child, dict) and "type" in child):
                    self._check_strings(child, f"{path}.{key}")
        elif isinstance(value, list):
            for child in value:
                self._check_strings(child, path)
        elif isinstance(value, str) and ("pretrain" in path.rpartition(".")[2] or not _SAFE_STRING.fullmatch(value)):
            raise UserError(
                f"{self.source}: {path} is {value!r}, which PaddleSeg could run as code. Give a plain name, or run a "
                "config that you trust with `paddleseg-ext run`."
            )

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            with suppress_paddleseg_log():
                yield
        except (RuntimeError, AssertionError, KeyError, TypeError) as error:
            # PaddleSeg wraps whatever a component raises.
            cause = error.__context__ if isinstance(error, RuntimeError) and error.__context__ else error
            if isinstance(cause, UserError | ImportError):
                raise cause from None
            match = re.match(r"Tried to create a (\w+)", str(error))
            location = f"{self.source}: {match[1]}" if match else self.source
            raise UserError(f"{location}: {cause}") from error
