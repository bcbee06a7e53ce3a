"""The commands. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from jlpae import __version__
from jlpae._cli import flags
from jlpae._cli.commands import app, command
from jlpae._cli.flags import FEATURES, PLOT, SEED, Data, ModelPath, Output, Reading, flag
from jlpae._support.errors import InputError


@app.callback(invoke_without_command=True)
def root(
    version: bool = flag("Show the version and exit.", None, "--version"),
    traceback: bool = flag("Show where an error arose.", None, "--traceback"),
) -> None:
    """Maps of data that keep its local distances.

    Try: jlpae fit digits -o digits.jlpae --plot digits.png
    """
    if version:
        print(f"jlpae {__version__}")
        raise typer.Exit


@command(writes="model")
def fit(
    data: Data, paths: flags.Outputs, method: flags.Method, given: flags.Given, reading: Reading
) -> int:
    """Fit a model to DATA, and say how good its map is."""
    from jlpae._cli import fitting

    return fitting.fit(data, reading, method, given, paths)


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
    from jlpae._cli import applying, models, outputs

    if trajectories and (reference or not plot):
        raise InputError("--trajectories needs --plot, and does not go with --reference.")
    fitted = models.load(model, needed_for="--adapt" if adapt else None)
    if reference:
        applying.transfer(fitted, data, reference, reading, output, plot, adapt)
    else:
        table = applying.read_query(fitted, data, reading, adapt)
        outputs.write_map(fitted, table, output, plot, joined=trajectories)


@command(writes="data")
def decode(
    model: ModelPath,
    latents: Annotated[str, typer.Argument(metavar="LATENTS", help="As `transform` writes them.")],
    output: Output,
    reading: Reading,
) -> None:
    """Turn points of the map back into rows of data."""
    from jlpae._cli import inputs, models, outputs

    fitted = models.load(model)
    n = fitted.estimator.n_components
    table = inputs.read_data([latents], reading, **inputs.expect_map(latents, n))
    if f"z{n + 1}" in table.carried and not reading.columns:
        raise InputError(f"{latents} has a column z{n + 1}, but the map has {n} dimensions.")
    rows = fitted.estimator.inverse_transform(table.values)
    outputs.write_rows(output, fitted, rows, table.carried)


@command(writes="data")
def sample(
    model: ModelPath,
    output: Output,
    n: int = flag("How many rows.", "N", "-n", default=..., min=1),
    seed: int | None = SEED,
) -> None:
    """Draw new rows from a generative model."""
    from jlpae._cli import models, outputs

    fitted = models.load(model)
    if fitted.is_autoencoder and fitted.estimator.prior is None:
        raise InputError(f"{model} has no prior to draw from. Fit it with --prior realnvp.")
    outputs.write_rows(output, fitted, fitted.estimator.sample(n, random_state=seed or 0))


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
    from jlpae._cli import applying, models

    fitted = models.load(model, needed_for="interpolate")
    how = {"n_points": n, "straight": bool(straight), "cross_gaps": cross_gaps}
    applying.interpolate(fitted, fitted.read(data, reading), (start, end), output, plot, **how)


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
) -> int:
    """Score how typical each row is, and flag the novel ones."""
    from jlpae._cli import models, scoring

    fitted = models.load(model)
    threshold = scoring.threshold(fitted, false_alarm_rate, calibrate, reading)
    table = fitted.read(data, reading)
    return scoring.score(fitted, table, output, threshold, false_alarm_rate, alert_above)


@command(writes=None)
def evaluate(
    model: ModelPath,
    data: Data,
    reading: Reading,
    json: bool = flag("Print one JSON object.", None, "--json"),
) -> None:
    """Measure how well a model's map keeps DATA, and name the top features of each --label."""
    from jlpae._cli import judging, models

    fitted = models.load(model)
    judging.evaluate(
        fitted,
        fitted.read(data, reading),
        as_json=json,
        by_class=bool(reading.label or reading.labels),
    )


@command(writes="report")
def report(
    model: ModelPath, data: Data, output: Output, reading: Reading, features: bool = FEATURES
) -> None:
    """Write one HTML file in which to explore the map, and to see its quality."""
    from jlpae._cli import judging, models

    fitted = models.load(model)
    judging.report(output, fitted, fitted.read(data, reading), data, bool(features))


@command(writes="export")
def export(model: ModelPath, output: Output) -> None:
    """Export the encoder to NAME.onnx or NAME.jax, and the decoder to NAME.decoder.*"""
    from jlpae._cli import messages, models, replacing
    from jlpae._export import decoder_path

    replacing.check_replacing([(decoder_path(output), "export")], [model])
    fitted = models.load(model, needed_for="export")
    for written, error in fitted.estimator.export(output).items():
        remark = f"It matches the model to {error:.0e} of the output's size."
        replacing.wrote(written, "export", remark)
    if steps := messages.cytometry_steps(fitted.record.compensate, fitted.record.arcsinh):
        messages.say(f"warning: The export leaves out {steps}. Its rows must have had that.")
