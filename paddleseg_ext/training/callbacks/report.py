"""The report on a finished run's best model."""

import logging
from dataclasses import asdict, replace

from paddleseg_ext.evaluation.evaluate import describe_model
from paddleseg_ext.evaluation.report.page import REPORT_FILE
from paddleseg_ext.evaluation.results_directory import write_evaluation
from paddleseg_ext.evaluation.teacher import TeacherSection
from paddleseg_ext.training.callbacks.checkpoint import TrainingState
from paddleseg_ext.training.callbacks.validation import ValidationResult, Validator
from paddleseg_ext.training.plan import Plan
from paddleseg_ext.training.trained_model import TrainedModel, load_trained

logger = logging.getLogger(__name__)


def write_run_report(plan: Plan, state: TrainingState, best_result: ValidationResult | None = None) -> None:
    """Write the report of a finished run that has none. The run is already saved, so a failure is only logged.

    Args:
        plan: The run's plan.
        state: Its final state.
        best_result: The best model's evaluation. With None, as after resuming, the evaluation is repeated.
    """
    history = state.history
    if not history.finished or history.best is None:
        return
    if (plan.run.root / REPORT_FILE).is_file() and "model" in history.best:
        return
    try:
        _write_files(plan, state, best_result or _evaluate_best_model(plan), history.best["iter"])
    except Exception as error:
        logger.warning(
            "The run is saved, but its report failed (%s: %s). Resuming the run tries again.",
            type(error).__name__,
            error,
        )


def _evaluate_best_model(plan: Plan) -> ValidationResult:
    trained = load_trained(plan.run.root)
    return Validator(trained.create_segmenter(), plan.dataset, trained.specification).run_evaluation()


def _write_files(plan: Plan, state: TrainingState, best_result: ValidationResult, best_step: int) -> None:
    run = plan.run
    segmenter = TrainedModel(state.evaluation_model, plan.config).create_segmenter()
    metrics = {"model": describe_model(segmenter, [run.get_weights_path()])} | best_result.get_metrics(best_step)
    sections = list(best_result.evaluation.sections)
    if plan.teacher_metrics is not None:
        section = TeacherSection(plan.teacher_metrics, len(plan.train_samples), len(plan.model_labelled_samples))
        metrics[section.key] = section.result(best_result.evaluation.scores)
        sections.insert(0, section)
    state.history.best = metrics
    state.save_history(run)  # Resuming restores metrics.json from state.json.
    warnings = [f"The best model, of iter {best_step}, was chosen on these frames. A test split gives a fairer score."]
    if plan.recipe.sample:
        warnings.append("The scenes are generated: their scores say nothing about real roads.")
    write_evaluation(
        run.root,
        replace(best_result.evaluation, metrics=metrics, sections=sections),
        best_result.examples,
        title=run.root.resolve().name,
        history=asdict(state.history),
        warnings=[*warnings, *run.read_metadata().data_notes],
    )
