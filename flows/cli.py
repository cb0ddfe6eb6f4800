"""The `mansu` command."""

import argparse
import logging
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mansu.jobs import JOBS
from mansu.runtime import command_line, quiet_defaults, typed_in
from mansu_core.errors import BrokenChainError, InputError, MansuError
from mansu_core.lazy import deferred
from mansu_core.progress import set_to

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXIT_CODES = "exit codes: 0 every property passes, 3 one fails, 4 inconclusive, 2 bad input, 1 a step failed"
OUT_HELP = "a new or empty folder, or an earlier run's; or an s3:// URL"
STORE_HELP = "a folder or s3:// URL (default: $MANSU_STORE, else ~/.mansu/store)"
GIVEN = "flags given"
TIDYING_SECONDS = 3.5


class Once(argparse.Action):
    """argparse would keep the last of a repeated flag's values, and drop the others without a word."""

    def __call__(self, parser: argparse.ArgumentParser, flags: Any, value: Any, option: str | None = None) -> None:
        if vars(flags).setdefault(GIVEN, {}).setdefault(self.dest, value) != value:
            parser.error(f"{option} is given twice, and takes one value")
        setattr(flags, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Without abbreviations, so that a later flag cannot break a script that shortened an earlier one.
        super().__init__(**options, allow_abbrev=False)
        self.register("action", None, Once)


def age(text: str) -> timedelta:
    if not (match := re.fullmatch(r"(\d{1,4}(?:\.\d+)?) *(h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"`{text}` is not an age in hours, days or weeks, such as 12h, 30d or 8w")
    return timedelta(hours=float(match[1]) * {"h": 1, "d": 24, "w": 168}[match[2][0]])


def demo_settings() -> dict[str, str]:
    return {
        "model": DEMO_MODEL,
        "subjects": str(Path(__file__).with_name("demo_subjects.txt")),
        "evaluation.replies": "4",
    }


def add_command(group: Any, name: str, run: str, purpose: str, epilog: str | None = None, store: bool = True) -> Any:
    """`run` is the `module:function` in `commands/` that is given the flags."""
    parser = group.add_parser(name, help=purpose, description=purpose, epilog=epilog)
    if store:
        parser.add_argument("--store", metavar="URL", help=STORE_HELP)
    parser.set_defaults(run=deferred(f"mansu.commands.{run}"))
    return parser


def add_jobs(group: Any) -> None:
    parsers = []
    for spec in JOBS.values():
        parsers.append(job := add_command(group, spec.name, "jobs:run_job", spec.purpose, EXIT_CODES))
        job.set_defaults(spec=spec)
        for key, (metavar, purpose) in spec.flags.items():
            options: Any = {"metavar": metavar} if metavar else {"action": "store_true", "default": None}
            if key in spec.repeated:
                options["action"], purpose = "append", f"{purpose}; may be repeated"
            job.add_argument(key if key == spec.argument else f"--{key.replace('_', '-')}", help=purpose, **options)
        job.add_argument("--out", metavar="DIR", help=OUT_HELP)
        job.add_argument("--config", metavar="FILE", help="YAML settings; flags and --set override it")
    purpose = "Make a small chat model forget 24 characters from books."
    demo = add_command(group, "demo", "jobs:run_job", purpose, EXIT_CODES)
    demo.add_argument("--out", metavar="DIR", help="default: %(default)s")
    demo.set_defaults(**demo_settings(), spec=JOBS["unlearn"], out="out/demo", config=None)
    for each in (*parsers, demo):
        each.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="such as seed=1")


def add_redact(group: Any) -> None:
    purpose = "Write a training text without some people, in the format that it came in. It needs no model."
    parser = add_command(group, "redact", "redact:redact", purpose, store=False)
    for key in ("records", "key", "who", "who_file", "fields"):
        metavar, purpose = JOBS["forget"].flags[key]
        options: Any = {"action": "append"} if key == "who" else {}
        parser.add_argument(f"--{key.replace('_', '-')}", metavar=metavar, help=purpose, **options)
    parser.add_argument("--label", metavar="COLUMN", help="a column of ids, by which --who may name people")
    parser.add_argument("--text", metavar="FILE", help="the training text")
    parser.add_argument("--out", metavar="FILE", help="where to write it without them")
    parser.add_argument("--dry-run", action="store_true", help="list each place with its context, and write nothing")
    parser.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="such as columns.text=Body")


def add_estimate(group: Any) -> None:
    purpose = "Estimate the peak memory of a job from a model's config, and say which settings would fit."
    parser = add_command(
        group, "estimate", "estimate:print_estimate", purpose, "exits with 2 if it does not fit", False
    )
    parser.add_argument("--job", choices=("unlearn", "forget"), default="unlearn", help="default: %(default)s")
    parser.add_argument("--model", metavar="ID_OR_FOLDER", help="only its config.json is read")
    parser.add_argument("--config", metavar="FILE", help="the run's YAML settings")
    parser.add_argument("--tokens", type=int, default=24, metavar="N", help="in a row (default: %(default)s)")
    parser.add_argument("--answer-tokens", type=int, default=3, metavar="N", help="of those (default: %(default)s)")
    parser.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="such as device=cuda")


def add_data(group: Any) -> None:
    actions = group.add_parser("data", help="Check a file of rows.").add_subparsers(required=True, metavar="ACTION")
    purpose = "Print how many rows a source has, their kind, and the first as the model would see it."
    check = add_command(actions, "check", "data_check:check_data", purpose, store=False)
    check.add_argument("source", metavar="ROWS", help="a file, a benchmark's name or a Hub data set")
    check.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="such as columns.answer=Reply")


def add_sweeps(group: Any) -> None:
    codes = "exit codes: 0 every cell is done, 3 `require: pass` is not met, 1 a cell did not finish, 2 bad input"
    sweep = add_command(group, "sweep", "sweeps:sweep", "Run a grid of jobs. Run it again to resume it.", codes)
    sweep.add_argument("file", metavar="FILE", help="YAML with a base config, axes and exclusions")
    sweep.add_argument("--pool", metavar="NAME", help="run each cell on this Prefect work pool")
    mode = sweep.add_mutually_exclusive_group()
    mode.add_argument("--dry-run", action="store_true", help="list the cells, and which steps are cached")
    mode.add_argument("--verify", action="store_true", help="read finished cells' steps too, and recompute damage")
    status = add_command(group, "status", "sweeps:status", "Show each cell's state and headline metrics.")
    status.add_argument("name", metavar="SWEEP", nargs="?", help="a sweep's name or file (default: every sweep)")
    status.add_argument(
        "--history", action="store_true", help="its runs and what changed between them; the store's size"
    )
    cancel = add_command(group, "cancel", "cancel:cancel", "Stop a sweep and its cells. Finished steps are kept.")
    cancel.add_argument("name", metavar="SWEEP", help="a sweep's name or file")
    purpose = "Write a cell's or a run's model and reports from the store."
    export = add_command(group, "export", "jobs:export", purpose, EXIT_CODES)
    export.add_argument("id", metavar="ID", help="the start of a cell's id, or of the `run` in a report.json")
    export.add_argument("--best", action="store_true", help="ID is a sweep, and its best passing cell is written")
    export.add_argument("--model", metavar="ID_OR_FOLDER", help="the original model, if it has moved since the run")
    export.add_argument("--out", metavar="DIR", required=True, help=OUT_HELP)
    dashboard = add_command(
        group, "dashboard", "dashboard:dashboard", "Serve a live view of the store's sweeps and runs."
    )
    dashboard.add_argument("--host", default="127.0.0.1", help="default: %(default)s; the page has no login")
    dashboard.add_argument("--port", type=int, default=8501, help="default: %(default)s")
    deploy = add_command(group, "deploy", "deploy:deploy", "Register a work pool and its deployments with Prefect.")
    deploy.add_argument("--pool", metavar="NAME", default="mansu", help="default: %(default)s")
    deploy.add_argument("--type", dest="kind", choices=("process", "docker", "kubernetes"), default="process")
    deploy.add_argument("--template", metavar="FILE", help="the pool's base job template")
    deploy.add_argument("--schedule", metavar="FILE", help="a sweep to run on a schedule")
    deploy.add_argument("--requests", metavar="FILE", help="a config of `forget`, to run as a queue on a schedule")
    deploy.add_argument("--cron", default="0 2 * * *", help="when, in UTC (default: %(default)s)")


def add_store(group: Any) -> None:
    actions = group.add_parser("store", help="Check or clean the store.").add_subparsers(
        required=True, metavar="ACTION"
    )
    add_command(actions, "verify", "store:verify", "Read every result, and list the damaged.", "exits with 3 on damage")
    gc = add_command(actions, "gc", "store:gc", "Clear abandoned attempts. A dry run without --delete.")
    gc.add_argument(
        "--purge", metavar="ID", action="append", default=[], help="also a run, cell or sweep, and what only it used"
    )
    gc.add_argument(
        "--older-than", metavar="AGE", type=age, help="also runs older than this, such as 30d, but a sweep's latest"
    )
    gc.add_argument("--delete", action="store_true")


def add_doctor(group: Any) -> None:
    purpose = "Check this machine's device, memory, store and Prefect, and say how to mend each."
    add_command(group, "doctor", "doctor:doctor", purpose, "exits with 1 if a check fails")


def make_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="mansu", description="Make a language model forget, and check that it holds in 4 bits.")
    parser.add_argument("--version", action="version", version=f"mansu {version('mansu')}")
    group = parser.add_subparsers(required=True, metavar="COMMAND")
    for add in (add_jobs, add_redact, add_estimate, add_data, add_sweeps, add_store, add_doctor):
        add(group)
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


def interrupt(*_: object) -> None:
    """For Ctrl-C and a scheduler's SIGTERM. Tidying up would wait for minutes on a server that is away, and the next
    run does whatever is left of it."""
    os.write(2, b"mansu: interrupted. Finished steps are kept: run the same command to go on.\n")
    timer = threading.Timer(TIDYING_SECONDS, os._exit, [130])
    timer.daemon = True
    timer.start()
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    flags: dict[str, Any] = vars(make_parser().parse_args(argv))
    flags.pop(GIVEN, None)
    quiet_defaults()
    silence_libraries()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    try:
        with set_to(command_line, typed_in(os.getcwd(), sys.argv[1:] if argv is None else argv)):
            return int(flags.pop("run")(**flags))
    except (MansuError, OSError) as error:
        print(f"mansu: {error}", file=sys.stderr)
        return 3 if isinstance(error, BrokenChainError) else 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("mansu: it ran out of memory. Finished steps are kept.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
