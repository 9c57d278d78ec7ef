"""The `jaxml` command. Each subcommand imports the library only when it runs."""

import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress

import click

from jaxml import __version__
from jaxml.cli.continuum import continuum
from jaxml.cli.deltas import deltas
from jaxml.cli.fetch import fetch
from jaxml.cli.smooth import smooth
from jaxml.cli.train import train
from jaxml.io import scratch

_STOP_SIGNALS = [
    number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
]


@click.group(
    commands=[smooth, continuum, train, deltas, fetch],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="jaxml")
def command() -> None:
    """Smooth spectra by locally weighted regression, and predict quasar continua."""


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status. Any error is one line."""
    try:
        with warnings.catch_warnings():
            return command.main(arguments, "jaxml", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        return _failed(error.format_message(), error.exit_code)
    except click.Abort:
        return _failed("interrupted", 128 + signal.SIGINT)
    except (ValueError, OSError, MemoryError) as error:
        return _failed(str(error) or "out of memory", 1)


def _failed(message: str, status: int) -> int:
    click.echo(f"jaxml: {' '.join(message.split())}", err=True)
    return status


def _stop(number: int, _: object) -> None:
    """Tidy up and leave at once, since compiled code cannot be interrupted."""
    for other in _STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    scratch.abandon()
    with suppress(OSError):  # the terminal may be gone
        os.write(2, b"jaxml: interrupted\n")
    os._exit(128 + number)


def main() -> None:
    """Run the command in a thread, since only a free main thread can take signals."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(
            stream, io.TextIOWrapper
        ):  # a Windows console may lack τ, λ or an id's letters
            stream.reconfigure(errors="backslashreplace")
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as nohup leaves SIGHUP
            signal.signal(number, _stop)
    status = [1]

    def work() -> None:
        try:
            status[0] = run()
        except SystemExit as leaving:  # click's answer to shell completion, or a closed pipe
            status[0] = int(leaving.code or 0)

    worker = threading.Thread(target=work)
    worker.start()
    while worker.is_alive():
        worker.join(0.1)
    sys.exit(status[0])
