"""Run experiments, and print their tables.

Each finished trial is kept in NAME.json in the output folder and is not run again, so an
interrupted run resumes. Pass --fresh to measure everything anew. `accelerator` always does, and
fails if the device does.
"""

import argparse
import importlib
import tempfile
from pathlib import Path

from experiments import pages, records

_FAMILIES = {
    "cknn": "roll mocap coil20 cifar10 sne graphs",
    "autoencoder": "peers forces spaces likelihoods ablation parameters rolls cifar novelty "
    "speed scale",
    "lllvm": "roll choice_of_k learning calibration usps stations speed",
}
NAMES = [f"{family}.{name}" for family, names in _FAMILIES.items() for name in names.split()]


def main(arguments: list[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    failures = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.output or (Path(scratch) if options.size == "QUICK" else records.FOLDER)
        for name in options.names:
            experiment = importlib.import_module(f"experiments.{name}")
            # Most experiments are not shortened, so their usual size is the full one.
            size = options.size if hasattr(experiment, options.size) else "TRIALS"
            path = records.path_of(name, folder, "" if size == "TRIALS" else f"_{size.lower()}")
            trials = [] if options.stored else getattr(experiment, size)
            if options.only:
                trials = [t for t in trials if set(options.only) & set(map(str, t.values()))]
                if not trials:
                    raise SystemExit(f"No trial of {name} has a setting in {options.only}.")
            if name == "accelerator":
                failures += experiment.check(trials, path)
            else:
                records.measure(experiment.trial, trials, path, fresh=options.fresh)
            results = records.as_frame(path)
            if results.empty:
                raise SystemExit(f"{path} holds no results.")
            print(f"{experiment.__doc__}\n\n{pages.markdown(experiment.table(results))}\n")
            if options.figures:
                pages.draw(name, experiment, results, options.figures)
            if options.manual:
                pages.update_manual(name, experiment, results)
    if failures:
        raise SystemExit("\n".join(["These checks failed:", *failures]))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*NAMES, "accelerator"])
    sizes = parser.add_mutually_exclusive_group()
    for size, purpose in [
        ("QUICK", "a small run, to check the code"),
        ("FULL", "the paper's whole protocol, for an accelerator"),
    ]:
        sizes.add_argument(
            f"--{size.lower()}", dest="size", action="store_const", const=size, help=purpose
        )
    sizes.add_argument("--manual", action="store_true", help="rewrite tables and figures in docs/")
    parser.set_defaults(size="TRIALS")
    parser.add_argument(
        "--only", nargs="+", metavar="VALUE", help="run the trials with such a setting: AE-CkNN"
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--fresh", action="store_true", help="ignore stored results")
    which.add_argument("--stored", action="store_true", help="measure nothing")
    parser.add_argument("--output", type=Path, help="default: experiments/results")
    parser.add_argument("--figures", type=Path, help="a folder to draw the figures into")
    return parser


if __name__ == "__main__":
    main()
