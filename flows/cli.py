"""The `mansu` command."""

import argparse
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mansu.api import revoke, unlearn
from mansu.loading import parse_assignment
from mansu.summary import print_revoke_summary, print_step, print_summary
from mansu_core.errors import InputError, MansuError

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXIT_CODES = "exit codes: 0 every property passes, 3 one fails, 4 inconclusive, 2 bad input, 1 a step failed"


def demo_settings() -> dict[str, str]:
    rows = Path(__file__).parent / "demo_rows"
    return {"model": DEMO_MODEL, **{name: str(rows / f"{name}.jsonl") for name in ("forget", "retain", "related")}}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mansu", description="Make a language model forget, and check that it holds in 4 bits.", epilog=EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"mansu {version('mansu')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        # Without abbreviations, so that a later flag cannot break a script that shortened an earlier one.
        return commands.add_parser(name, help=purpose, description=purpose, epilog=EXIT_CODES, allow_abbrev=False)

    job = command("unlearn", "Forget your rows, export the model and report on it.")
    job.add_argument("--model", metavar="ID_OR_FOLDER", help="a Hugging Face model")
    job.add_argument("--forget", metavar="FILE", help="JSON Lines rows to forget")
    job.add_argument("--retain", metavar="FILE", help="rows to keep, best of the same kind")
    job.add_argument("--related", metavar="FILE", help="optional rows that are only tested, to measure side effects")
    job.add_argument("--utility", metavar="FILE", help="optional general rows, in place of the built-in ones")
    job.set_defaults(call=unlearn, show=print_summary)
    revocation = command("revoke", "Remove fine-tuned secrets, and keep the refusals that were trained afterwards.")
    revocation.add_argument("--model", metavar="ID_OR_FOLDER", help="the base model")
    revocation.set_defaults(call=revoke, show=print_revoke_summary)
    for each in (job, revocation):
        each.add_argument("--out", metavar="DIR", help="a new or empty folder, or an earlier run's")
        each.add_argument("--config", metavar="FILE", help="YAML settings; flags and --set override it")
    demo = command("demo", "Make a small chat model forget 32 capital cities.")
    demo.add_argument("--out", metavar="DIR", help="default: %(default)s")
    demo.set_defaults(**demo_settings(), out="out/demo", config=None, call=unlearn, show=print_summary)
    for each in (job, revocation, demo):
        each.add_argument("--store", metavar="URL", help="a folder or s3:// URL (default: ~/.mansu/store)")
        each.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="such as seed=1")
    return parser


def silence_libraries() -> None:
    """The process is ours here, unlike in a Python call. Users' own values of these variables stand."""
    warnings.simplefilter("ignore")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    for name in ("huggingface_hub", "bitsandbytes", "torch"):
        logging.getLogger(name).setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


def main(argv: Sequence[str] | None = None) -> int:
    flags: dict[str, Any] = vars(make_parser().parse_args(argv))
    silence_libraries()
    # As for Ctrl-C, so that a scheduler's SIGTERM also stops the temporary server and clears partial output.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    call, show, config, assignments = map(flags.pop, ("call", "show", "config", "set"))
    try:
        settings = {name: value for name, value in flags.items() if value is not None}
        settings |= dict(map(parse_assignment, assignments))
        result = call(config, on_step=print_step, **settings)
    except (MansuError, OSError) as error:
        print(f"mansu: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("mansu: interrupted. Finished steps are kept: run the same command to go on.", file=sys.stderr)
        return 130
    show(result)
    return int(result.exit_code)
