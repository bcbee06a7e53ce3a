"""What a release offered stays. Add new names to the stored list, and never take one out."""

import inspect
import json
from pathlib import Path

import typer

import jlpae
from jlpae._cli.app import app

RELEASED = json.loads((Path(__file__).parent / "stored/public_names.json").read_text())


def arguments(function):
    """Positional ones first; a star parts them from the keywords."""
    given = inspect.signature(function).parameters.values()
    given = [p for p in given if p.name not in ("self", "parent", "name")]
    positional = [p.name for p in given if p.kind == p.POSITIONAL_OR_KEYWORD]
    return [*positional, "*", *(p.name for p in given if p.kind == p.KEYWORD_ONLY)]


def offered(module=jlpae):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from offered(value)
        elif value is jlpae.FitWarning:
            yield path, ["*"]
        else:
            yield path, arguments(value)
        if inspect.isclass(value):
            for method in vars(value):
                function = getattr(value, method, None)
                is_ours = callable(function) and function.__module__.startswith("jlpae")
                if is_ours and not method.startswith("_") and method not in ("setup", "activation"):
                    yield f"{path}.{method}", arguments(function)


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for p in command.params for flag in p.opts + p.secondary_opts]
        yield f"jlpae {name}", sorted(flags, key=lambda flag: flag.startswith("-"))


def test_every_released_call_still_works():
    now = dict(offered()) | dict(commands())
    assert set(now) == set(RELEASED)
    for name, released in RELEASED.items():
        assert set(released) <= set(now[name]), name
        n_positional = released.index("*") if "*" in released else 0
        assert now[name][:n_positional] == released[:n_positional], name
