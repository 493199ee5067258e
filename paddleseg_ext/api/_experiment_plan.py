"""The configs of each paper's experiment, and the checks that precede its first run."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from paddleseg_ext.runs.run_directory import RunDirectory
from paddleseg_ext.runs.schema import Recipe
from paddleseg_ext.training.config.accessors import has_dataset
from paddleseg_ext.training.config.dataset_blocks import open_config_dataset, replace_dataset_root
from paddleseg_ext.training.config.load import find_config, load_config
from paddleseg_ext.training.config.recipe import apply_recipe
from paddleseg_ext.utils.errors import UserError, suggest_name
from paddleseg_ext.utils.files import read_yaml, write_yaml

# In the order of the papers' tables. The first config is the baseline.
EXPERIMENTS = {
    "rural": (
        "ablations/rural_plain",
        "ablations/rural_sp",
        "ablations/rural_ca",
        "rural_ppliteseg_sp_ca",
        "baselines/rural_unet",
        "baselines/rural_enet",
        "baselines/rural_bisenetv1",
        "baselines/rural_bisenetv2",
    ),
    "rural_r18": ("ablations/rural_r18_plain", "ablations/rural_r18_sp_ca"),
    "emffnet": ("ablations/emffnet_add", "ablations/emffnet_mafm", "ablations/emffnet_cfwf", "mfnet_emffnet"),
    "emffnet_r18": ("ablations/emffnet_r18_add", "mfnet_emffnet_r18"),
    "dafnet": (
        "ablations/dafnet_plain",
        "ablations/dafnet_bafm",
        "ablations/dafnet_sdem",
        "ablations/dafnet_kiem",
        "rail_dafnet",
        "ablations/dafnet_corruptions",
        "ablations/dafnet_plain_corruptions",
    ),
    "duoliteseg": ("quick/rgb_thermal", "ablations/duoliteseg_add", "quick/rural"),
}


@dataclass(frozen=True)
class Trial:
    """One config with one seed."""

    run: RunDirectory
    recipe: Recipe


def plan_trials(
    paper: str,
    recipe: Recipe,
    root: Path,
    *,
    only: Sequence[str],
    added: Sequence[str],
    seeds: Sequence[int],
    split: str,
) -> list[Trial]:
    """List the trials, and raise now any error that would stop a later one.

    Args:
        paper: A key of ``EXPERIMENTS``.
        recipe: The training arguments that all trials share, without a config or a seed.
        root: The experiment's directory.
        only: The names of the paper's configs to train. If empty, all of them.
        added: The user's own configs. A resolved copy of each is stored in ``root``.
        seeds: The random seeds.
        split: The split on which the runs will be compared.

    Returns:
        Every config with the first seed, then every config with the next seed, and so on.
    """
    configs = {Path(config).stem: config for config in EXPERIMENTS[paper]}
    added_configs = {}
    for source in added:
        name = find_config(source).stem
        if name in configs:
            raise UserError(f'`add="{source}"`: the experiment already has a config named {name}. Rename the file.')
        configs[name] = source
        added_configs[name] = source
    for name in only:
        if name not in configs:
            raise UserError(f'`only="{name}"` is not part of the {paper} experiment. {suggest_name(name, configs)}')
    trials = [
        Trial(RunDirectory(root / f"{name}-seed{seed}"), replace(recipe, config=config, seed=seed))
        for seed in dict.fromkeys(seeds)
        for name, config in configs.items()
        if name in only or name in added_configs or not only
    ]
    for trial in trials:
        if apply_recipe(trial.recipe).get("max_minutes"):
            raise UserError(f"{trial.recipe.config} has max_minutes, so its runs could differ in length. Give `iters`.")
        if not trial.run.exists:
            trial.run.check_available()
    _check_split(trials[0].recipe, split)
    started_runs = _find_started_runs(root)
    for name in configs:
        for run in started_runs.get(name, ()):
            _check_same_recipe(run, recipe)
    for name, source in added_configs.items():
        _store_added_config(root, name, source, started_runs)
    return trials


def has_checkpoint(run: RunDirectory) -> bool:
    """Return whether ``run`` has saved a checkpoint to resume from."""
    return run.exists and bool(run.list_checkpoints())


def _check_split(recipe: Recipe, split: str) -> None:
    """Refuse a ``split`` that the recipe's dataset lacks."""
    if recipe.sample:
        if split != "val":
            raise UserError(f"The generated scenes have no split '{split}'. Omit `split`.")
        return
    config = apply_recipe(recipe)
    if recipe.data:
        config = replace_dataset_root(config, Path(recipe.data))
    if recipe.data or has_dataset(config):
        open_config_dataset(config, recipe.config).get_split(split)


def _find_started_runs(root: Path) -> dict[str, list[RunDirectory]]:
    """Return the runs in ``root`` that have a checkpoint, by config name."""
    runs: dict[str, list[RunDirectory]] = {}
    for path in sorted(root.glob("*-seed*")):
        if has_checkpoint(RunDirectory(path)):
            config_name = path.name.rpartition("-seed")[0]
            runs.setdefault(config_name, []).append(RunDirectory(path))
    return runs


def _store_added_config(root: Path, name: str, source: str, started_runs: Mapping[str, list[RunDirectory]]) -> None:
    """Store the resolved config, and refuse one that was edited after a run of it started."""
    config = load_config(source)
    stored_path = root / "added" / f"{name}.yml"
    if name in started_runs and stored_path.is_file() and read_yaml(stored_path) != config:
        raise UserError(
            f"{source} has changed since {root} trained it, as {stored_path}. Give the new version another name."
        )
    write_yaml(stored_path, config)


def _check_same_recipe(run: RunDirectory, recipe: Recipe) -> None:
    """Refuse arguments that differ from a started run's.

    ``train`` lets a resumed run omit its arguments. Here the remaining runs would then follow another recipe.
    """
    stored = asdict(run.read_metadata().recipe)
    for name, value in asdict(recipe).items():
        if name not in ("config", "seed", "data") and value != stored[name]:
            previous = f"without `{name}`" if stored[name] is None else f"with `{name}={stored[name]}`"
            raise UserError(
                f"{run.root} was trained {previous}. Repeat the experiment's arguments, or choose another `save_dir`."
            )
