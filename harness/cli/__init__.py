"""The `steerboard` command."""

import atexit
import gc
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from harness.cli import audit, chat, export, features, judge, lm_eval, project, report, run
from harness.errors import SteerboardError


def _spare_the_collector() -> None:
    """Each full collection walks all of torch and transformers, several times as they load and at exit."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 200)
    atexit.register(gc.freeze)


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        from harness.progress import with_stand_ins

        _spare_the_collector()
        with with_stand_ins(sys.stdout, sys.stderr):
            return super().main(*arguments, **options)

    def invoke(self, context: Any) -> Any:
        from harness.progress import say

        try:
            return super().invoke(context)
        except SteerboardError as error:
            say(f"Error: {error}")
            sys.exit(1)
        except KeyboardInterrupt:
            say("Stopped. Finished work is stored: run the same command again to resume.")
            sys.exit(130)


app = typer.Typer(
    cls=_Commands,
    help="Which way of steering a language model works best, and how sure can we be?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they can print local variables, and with them a key
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"steerboard {version('steerboard')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command()(run.run)
app.command()(run.score)
app.command()(report.report)
app.command()(report.plan)
app.command()(audit.sheet)
app.command()(audit.audit)
app.command()(chat.chat)
app.command()(features.features)
app.command()(export.export)
app.command(context_settings=lm_eval.SETTINGS)(lm_eval.lm_eval)
app.command()(project.init)
app.command("list")(project.list_)
app.command()(project.schema)
app.command()(project.check)
app.add_typer(judge.app, name="judge")
