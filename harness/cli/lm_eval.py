"""steerboard lm-eval."""

import sys

import typer

SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


def lm_eval(context: typer.Context) -> None:
    """Run lm-eval, with Steerboard's methods and tasks added."""
    from harness.interop.lm_eval.tasks import task_folder  # isort: skip (it explains a missing extra)
    from lm_eval._cli import HarnessCLI
    from lm_eval.utils import setup_logging

    setup_logging()
    command = HarnessCLI()
    sys.argv = ["lm-eval", *context.args]  # the only place that it reads them from
    arguments = command.parse_args()
    arguments.include_path = [task_folder(), *filter(None, [getattr(arguments, "include_path", None)])]
    command.execute(arguments)
