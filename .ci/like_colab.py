"""Act as Colab, in an environment that has its packages: like_colab.py [SOURCE].

With a source, run the notebooks' install cell on it. Then require that Colab's versions are all
still there, and that the priors work.
"""

import importlib.metadata
import json
import sys
from pathlib import Path
from types import ModuleType

from IPython.core.interactiveshell import InteractiveShell

COLAB = Path(__file__).parents[1] / "colab"


def run_install_cell(source: str) -> None:
    cells = json.loads((COLAB / "quick_start.ipynb").read_text("utf-8"))["cells"]
    code = next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    sys.modules["google.colab"] = ModuleType("google.colab")
    code = code.replace('SOURCE = ""', f"SOURCE = {source!r}")
    InteractiveShell.instance().run_cell(code).raise_error()  # the cell uses %pip
    del sys.modules["google.colab"]  # or JAX would import parts that only the real one has


def replaced() -> list[str]:
    lines = (COLAB / "constraints.txt").read_text("utf-8").splitlines()
    pins = [line.split("==") for line in lines if line and not line.startswith("#")]
    return [
        f"{name} is {found}, not {version}"
        for name, version in pins
        if (found := importlib.metadata.version(name)) != version
    ]


def use_a_prior() -> None:
    """In this process, as the notebook's next cell would: with no restart."""
    import jax

    import jlpae

    prior, key = jlpae.RealNVPPrior(2), jax.random.key(0)
    model = jlpae.AutoEncoder(jlpae.MLP((4,), 4), jlpae.MLP((4,), 3), prior)
    jax.eval_shape(model.init, key, key[None], jax.numpy.ones((1, 3)))
    print(f"Colab's versions are in place, on {jlpae.describe_devices()}.")


if __name__ == "__main__":
    if sources := sys.argv[1:]:
        run_install_cell(*sources)
    if changes := replaced():
        sys.exit(f"Colab's packages were replaced: {'; '.join(changes)}.")
    use_a_prior()
