"""The `jaxml` command. Each subcommand imports the library only when it runs."""

import signal
import sys
from collections.abc import Sequence

import click

from jaxml import __version__
from jaxml.cli.continuum import continuum
from jaxml.cli.fetch import fetch
from jaxml.cli.smooth import smooth


@click.group(
    commands=[smooth, continuum, fetch], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="jaxml")
def command() -> None:
    """Smooth spectra, and predict quasar continua."""


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status. Any complaint is one line."""
    try:
        return command.main(arguments, "jaxml", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except click.Abort:
        message, status = "interrupted", 130
    except (ValueError, OSError, MemoryError) as error:
        message, status = str(error) or "out of memory", 1
    click.echo(f"jaxml: {' '.join(message.split())}", err=True)
    return status


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are cleaned up
    sys.exit(run())
