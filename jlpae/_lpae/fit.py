"""A whole fit, as a list of stages."""

from jlpae._data import rows
from jlpae._lpae.calibration import calibrate
from jlpae._lpae.features import choose_features
from jlpae._lpae.inference import FittedAutoEncoder, full_precision
from jlpae._lpae.loop import Run
from jlpae._lpae.parameters import Parameters
from jlpae._lpae.pools import Pools
from jlpae._lpae.recipes import choose_architecture, choose_batch_size, choose_plan
from jlpae._lpae.resuming import open_checkpoints, train_or_resume
from jlpae._lpae.start_layout import choose_layout
from jlpae._lpae.summary import FitSummary, summarise_fit
from jlpae._support.atomic import PathLike
from jlpae._support.signals import sigterm_as_ctrl_c


def fit(
    parameters: Parameters,
    source: rows.Source,
    row_shape: tuple[int, ...],
    run: Run,
    checkpoint_dir: PathLike | None,
) -> tuple[FittedAutoEncoder, FitSummary]:
    with (
        full_precision(),
        sigterm_as_ctrl_c(),
        open_checkpoints(checkpoint_dir, parameters, source, run.seed) as checkpoints,
    ):
        architecture = choose_architecture(parameters, row_shape)
        preprocessing = choose_features(parameters, architecture, source, run.seed)
        pools = Pools(
            source,
            preprocessing,
            feature_shape=architecture.feature_shape,
            own_metric=parameters.own_metric,
            n_neighbors=parameters.n_neighbors + 1,
            min_rows=choose_batch_size(parameters, architecture),
            seed=run.seed,
        )
        layout = choose_layout(pools.first(), architecture, parameters)
        plan = choose_plan(parameters, architecture, layout, pools.size)
        plan, outcome = train_or_resume(parameters, plan, pools, layout, run, checkpoints)
        model = plan.model(parameters)
        trained = FittedAutoEncoder(
            plan.architecture, model, outcome.params, preprocessing, row_shape
        )
        fitted = calibrate(trained, source, pools, parameters.metric)
        return fitted, summarise_fit(plan, outcome, fitted, len(run.devices))
