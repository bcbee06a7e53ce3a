"""The commands and their flags. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from jlpae import __version__
from jlpae._cli.flags import (
    Data,
    Given,
    Method,
    ModelPath,
    Output,
    Plot,
    Reading,
    Seed,
    flag,
    with_groups,
)

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jlpae {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, flag("Show the version and exit.", "--version", callback=_show_version, is_eager=True)
    ] = False,
    traceback: Annotated[bool, flag("Show where an error arose.", "--traceback")] = False,
) -> None:
    """Maps of data that keep its local distances.

    Try: jlpae fit digits -o digits.jlpae --plot digits.png
    """


@app.command()
@with_groups
def fit(
    data: Data,
    output: Annotated[Path, flag("The model file to write.", "--output", "-o", metavar="MODEL")],
    method: Method,
    given: Given,
    reading: Reading,
    embedding: Annotated[Path | None, flag("Write the rows' coordinates.", metavar="FILE")] = None,
    plot: Plot = None,
    report: Annotated[Path | None, flag("Write an HTML report.", metavar="FILE")] = None,
    holdout: Annotated[
        float | None,
        flag(
            "Keep this share of the rows out of the fit, to judge the map on them.  "
            "[default: 0; a tenth with --report]",
            metavar="SHARE",
            min=0,
            max=0.5,
        ),
    ] = None,
    checkpoint_dir: Annotated[
        Path | None, flag("Save progress here, and resume from it.", metavar="FOLDER")
    ] = None,
) -> int:
    """Fit a model to DATA, and say how good its map is."""
    from jlpae._cli import fitting

    outputs = fitting.Outputs(output, embedding, plot, report)
    return fitting.fit(data, reading, method, given, outputs, holdout, checkpoint_dir)


@app.command()
@with_groups
def transform(
    model: ModelPath,
    data: Data,
    output: Output,
    reading: Reading,
    plot: Plot = None,
    reference: Annotated[
        str | None,
        flag("Transfer this data's --label to the rows, and draw them over it.", metavar="DATA"),
    ] = None,
    trajectories: Annotated[
        bool, flag("In the picture, join each file's rows in order.", "--trajectories")
    ] = False,
) -> None:
    """Place rows on a model's map."""
    from jlpae._cli import applying

    applying.transform(model, data, reading, output, plot, reference, joined=trajectories)


@app.command()
@with_groups
def decode(
    model: ModelPath,
    latents: Annotated[
        str,
        typer.Argument(metavar="LATENTS", help="Points of the map, as `transform` writes them."),
    ],
    output: Output,
    reading: Reading,
) -> None:
    """Turn points of the map back into rows of data."""
    from jlpae._cli import applying

    applying.decode(model, latents, reading, output)


@app.command()
def sample(
    model: ModelPath,
    output: Output,
    n: Annotated[int, flag("How many rows.", "-n", metavar="N", min=1)],
    seed: Seed = 0,
) -> None:
    """Draw new rows from a generative model."""
    from jlpae._cli import applying

    applying.sample(model, n, seed, output)


@app.command()
@with_groups
def interpolate(
    model: ModelPath,
    data: Data,
    output: Output,
    start: Annotated[
        str, flag("A row's number from 1, or COLUMN=VALUE[,...]: a row, or a class.", metavar="ROW")
    ],
    end: Annotated[str, flag("The row to arrive at.", metavar="ROW")],
    reading: Reading,
    n: Annotated[int, flag("How many rows, with both ends.", "-n", metavar="N", min=2)] = 16,
    straight: Annotated[bool, flag("Cross the map in a straight line.", "--straight")] = False,
    cross_gaps: Annotated[
        bool, flag("Cross the shortest gaps between parts of the map.", "--cross-gaps")
    ] = False,
    plot: Plot = None,
) -> None:
    """Decode a path between two rows that stays near DATA."""
    from jlpae._cli import applying

    options = {"n_points": n, "straight": straight, "cross_gaps": cross_gaps}
    applying.interpolate(model, data, reading, output, plot, (start, end), options)


@app.command()
@with_groups
def score(
    model: ModelPath,
    data: Data,
    output: Output,
    reading: Reading,
    false_alarm_rate: Annotated[
        float, flag("The share of ordinary rows to flag.", metavar="SHARE", min=0.001, max=0.5)
    ] = 0.05,
    calibrate: Annotated[
        str | None,
        flag("Ordinary rows, not trained on, that set the threshold.", metavar="DATA"),
    ] = None,
    alert_above: Annotated[
        float | None,
        flag("Exit with status 1 if a larger share is flagged.", metavar="SHARE", min=0, max=1),
    ] = None,
) -> int:
    """Score how typical each row is, and flag the novel ones."""
    from jlpae._cli import scoring

    return scoring.score(model, data, reading, output, false_alarm_rate, calibrate, alert_above)


@app.command()
@with_groups
def evaluate(
    model: ModelPath,
    data: Data,
    reading: Reading,
    json: Annotated[bool, flag("Print one JSON object.", "--json")] = False,
) -> None:
    """Measure how well a model's map keeps DATA."""
    from jlpae._cli import judging

    judging.evaluate(model, data, reading, as_json=json)


@app.command()
@with_groups
def report(
    model: ModelPath,
    data: Data,
    output: Annotated[Path, flag("The HTML file to write.", "--output", "-o", metavar="FILE")],
    reading: Reading,
) -> None:
    """Write one HTML file with a zoomable map and its quality."""
    from jlpae._cli import reporting

    reporting.report(model, data, reading, output)


@app.command()
def export(
    model: ModelPath,
    output: Annotated[
        Path,
        flag(
            "NAME.onnx or NAME.jax, for the encoder. The decoder goes to NAME.decoder.*",
            "--output",
            "-o",
            metavar="FILE",
        ),
    ],
) -> None:
    """Export the encoder and the decoder to ONNX or jax.export."""
    from jlpae._cli import applying

    applying.export(model, output)
