"""What all commands share: groups of flags, sections of help, and a check of their outputs."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import typer

from jlpae._cli.flags import SECTIONS

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
_INPUTS = ("model", "latents", "reference", "calibrate", "labels", "distances", "init")
_OUTPUTS = {"embedding": "map", "plot": "picture", "report": "report"}


class _InSections(typer.core.TyperCommand):
    """Typer has sections only in its rich help, which is slow to load and hard to search."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *SECTIONS)}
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
    def run(**flags: Any) -> Any:
        from jlpae._cli.outputs import check_outputs

        outputs = [(flags[name], kind) for name, kind in kinds.items() if flags.get(name)]
        check_outputs(outputs, [*flags.get("data", ()), *filter(None, map(flags.get, _INPUTS))])
        gathered = {name: group(*map(flags.pop, group._fields)) for name, group in groups.items()}
        return function(**flags, **gathered)

    spread = [p for name, p in parameters.items() if name not in groups]
    spread += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]
    spread = [p.replace(kind=p.KEYWORD_ONLY) for p in spread]
    run.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in spread}
    return app.command(cls=_InSections)(run)
