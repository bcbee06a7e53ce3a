"""The commands. What they reach through `_cli` is loaded only when they run."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

import jlpae
from jlpae import _cli
from jlpae._cli import flags
from jlpae._cli.flags import FEATURES, PLOT, SEED, Data, ModelPath, Output, Reading, flag
from jlpae._support.errors import InputError

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
_INPUTS = ("model", "latents", "reference", "calibrate", "labels", "distances", "init")
_OUTPUTS = {"embedding": "map", "plot": "picture", "report": "report"}
_CALIBRATE = "Pass --calibrate with ordinary rows that are new to it, or fit with --holdout."


class _InSections(typer.core.TyperCommand):
    """Typer has sections only in its rich help, which is slow to load and hard to search."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *flags.SECTIONS)}
        for parameter in self.get_params(ctx):
            usual = f"{parameter.param_type_name.title()}s"
            title = getattr(parameter, "rich_help_panel", None) or usual
            sections[title].append(parameter.get_help_record(ctx))
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])


def command(writes: str | None) -> Callable[[Callable[..., Any]], Any]:
    """Add a command whose --output is of this kind. A NamedTuple stands for its fields' flags."""
    return functools.partial(_add, kinds={"output": writes, **_OUTPUTS})


def _add(function: Callable[..., Any], kinds: dict[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    groups = {n: p.annotation for n, p in parameters.items() if hasattr(p.annotation, "_fields")}

    @functools.wraps(function)
    def run(**given: Any) -> Any:
        outputs = [(given[name], kind) for name, kind in kinds.items() if given.get(name)]
        inputs = [*given.get("data", ()), *filter(None, map(given.get, _INPUTS))]
        _cli.outputs.check_outputs(outputs, inputs)
        gathered = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        return function(**given, **gathered)

    spread = [p for name, p in parameters.items() if name not in groups]
    spread += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]
    spread = [p.replace(kind=p.KEYWORD_ONLY) for p in spread]
    run.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in spread}
    return app.command(cls=_InSections)(run)


@app.callback(invoke_without_command=True)
def root(
    version: bool = flag("Show the version and exit.", None, "--version"),
    traceback: bool = flag("Show where an error arose.", None, "--traceback"),
) -> None:
    """Maps of data that keep its local distances.

    Try: jlpae fit digits -o digits.jlpae --plot digits.png
    """
    if version:
        print(f"jlpae {jlpae.__version__}")
        raise typer.Exit


@command(writes="model")
def fit(
    data: Data, paths: flags.Outputs, method: flags.Method, given: flags.Given, reading: Reading
) -> int:
    """Fit a model to DATA, and say how good its map is."""
    return _cli.fitting.fit(data, reading, method, given, paths)


@command(writes="map")
def transform(
    model: ModelPath,
    data: Data,
    output: Output,
    reading: Reading,
    plot: Path | None = PLOT,
    reference: str | None = flag("Transfer this data's --label to the rows.", "DATA"),
    trajectories: bool = flag("In the picture, join each file's rows.", None, "--trajectories"),
    adapt: bool = flag("First learn the correction of DATA's new batches.", None, "--adapt"),
) -> None:
    """Place rows on a model's map."""
    if trajectories and (reference or not plot):
        raise InputError("--trajectories needs --plot, and does not go with --reference.")
    fitted = _cli.inputs.load(model, needed_for="--adapt" if adapt else None)
    if reference:  # whose flags --label and --labels are
        known = fitted.read([reference], reading._replace(batch=None))
        if not known.label:
            raise InputError(f"Name the column of {reference} that holds the labels, with --label.")
        reading = reading._replace(label=None, labels=None)
    table = fitted.adapt(data, reading) if adapt else fitted.read(data, reading)
    if reference:
        _cli.outputs.write_transfer(fitted, known, table, output, plot)
    else:
        _cli.outputs.write_map(fitted, table, output, plot, joined=trajectories)


@command(writes="data")
def decode(model: ModelPath, latents: flags.Latents, output: Output, reading: Reading) -> None:
    """Turn points of the map back into rows of data."""
    fitted = _cli.inputs.load(model)
    n = fitted.estimator.n_components
    table = _cli.inputs.read_map(latents, reading, n)
    if f"z{n + 1}" in table.carried and not reading.columns:
        raise InputError(f"{latents} has a column z{n + 1}, but the map has {n} dimensions.")
    rows = fitted.estimator.inverse_transform(table.values)
    _cli.outputs.write_rows(output, fitted, rows, table.carried)


@command(writes="data")
def sample(
    model: ModelPath,
    output: Output,
    n: int = flag("How many rows.", "N", "-n", default=..., min=1),
    seed: int | None = SEED,
) -> None:
    """Draw new rows from a generative model."""
    fitted = _cli.inputs.load(model)
    _cli.outputs.write_rows(output, fitted, fitted.estimator.sample(n, random_state=seed or 0))


@command(writes="data")
def interpolate(
    model: ModelPath,
    data: Data,
    output: Output,
    reading: Reading,
    start: str = flag("A row's number from 1, or COLUMN=VALUE[,...].", "ROW", default=...),
    end: str = flag("The row to arrive at.", "ROW", default=...),
    n: int = flag("How many rows, with both ends.", "N", "-n", default=16, min=2),
    straight: bool = flag("Cross the map in a straight line.", None, "--straight"),
    cross_gaps: bool | None = flag("Cross gaps in the map.  [default: with a warning]"),
    plot: Path | None = PLOT,
) -> None:
    """Decode a path between two rows that stays near DATA."""
    from jlpae._geometry.edges import NoPathError

    fitted = _cli.inputs.load(model, needed_for="interpolate")
    table = fitted.read(data, reading)
    z = fitted.estimator.transform(table.X)
    ends = [_cli.inputs.find_row(table, spec, z) for spec in (start, end)]
    how = {"n_points": n, "straight": bool(straight), "cross_gaps": cross_gaps}
    try:
        rows, latents, path = fitted.estimator.interpolate(table.X, *ends, **how)
    except NoPathError:
        raise NoPathError(*(f"row {s}" if s.isdecimal() else s for s in (start, end))) from None
    if not straight:
        _cli.say(f"The path runs through {len(path):,} rows.")
    _cli.outputs.write_rows(output, fitted, rows, latents)
    if plot:
        _cli.outputs.write_picture(plot, jlpae.plot.path(z, latents, fitted.labels(table)))


@command(writes="scores")
def score(
    model: ModelPath,
    data: Data,
    output: Output,
    reading: Reading,
    false_alarm_rate: float = flag(
        "The share of ordinary rows to flag.", "SHARE", default=0.05, min=0.001, max=0.5
    ),
    calibrate: str | None = flag("Ordinary rows, not trained on, that set the threshold.", "DATA"),
    alert_above: float | None = flag(
        "Exit with status 1 if more are flagged.", "SHARE", min=0, max=1
    ),
) -> None:
    """Score how typical each row is, and flag the novel ones."""
    fitted = _cli.inputs.load(model)
    cut = fitted.threshold(false_alarm_rate, calibrate, reading)
    if cut is None and alert_above is not None:
        raise InputError(f"The model has no threshold for --alert-above. {_CALIBRATE}")
    table = fitted.read(data, reading)
    _cli.outputs.write_scores(output, scores := fitted.estimator.score_samples(table.X), cut, table)
    if cut is None:
        _cli.say(f"warning: The model has no threshold, so no row is flagged. {_CALIBRATE}")
        return
    novel = scores < cut
    _cli.say(f"Flagged {novel.sum():,} rows ({novel.mean():.1%}) for a score under {cut:.6g}.")
    if alert_above is not None and novel.mean() > alert_above:
        _cli.say(f"alert: More than {alert_above:.1%} of the rows are novel.")
        raise typer.Exit(1)


@command(writes=None)
def evaluate(
    model: ModelPath,
    data: Data,
    reading: Reading,
    json: bool = flag("Print one JSON object.", None, "--json"),
) -> None:
    """Measure how well a model's map keeps DATA, and name the top features of each --label."""
    fitted, by_class = _cli.inputs.load(model), bool(reading.label or reading.labels)
    _cli.outputs.evaluate(fitted, fitted.read(data, reading), as_json=json, by_class=by_class)


@command(writes="report")
def report(
    model: ModelPath, data: Data, output: Output, reading: Reading, features: bool = FEATURES
) -> None:
    """Write one HTML file in which to explore the map, and to see its quality."""
    fitted = _cli.inputs.load(model)
    _cli.outputs.report(output, fitted, fitted.read(data, reading), data, bool(features))


@command(writes="export")
def export(model: ModelPath, output: Output) -> None:
    """Export the encoder to NAME.onnx or NAME.jax, and the decoder to NAME.decoder.*"""
    from jlpae._export import decoder_path

    _cli.outputs.check_outputs([(decoder_path(output), "export")], [model])
    fitted = _cli.inputs.load(model, needed_for="export")
    for written, error in fitted.estimator.export(output).items():
        _cli.outputs.wrote(written, "export", f"It matches the model to a relative {error:.0e}.")
    if steps := _cli.inputs.cytometry_steps(fitted.record.compensate, fitted.record.arcsinh):
        _cli.say(f"warning: The export leaves out {steps}. Its rows must have had that.")
