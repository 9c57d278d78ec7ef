"""`jaxml fetch`."""

from pathlib import Path

import click

from jaxml.cli.common import PATH


@click.command()
@click.argument("folder", metavar="[DIR]", type=PATH, default="data")
@click.option("--url", "urls", multiple=True, help="Download from this web folder instead.")
def fetch(folder: Path, urls: tuple[str, ...]) -> None:
    """Download the four CS229 course files into DIR (data), and verify their checksums."""
    from jaxml.io import download

    for name in download.CHECKSUMS:
        click.echo(f"verified {download.fetch(name, folder, urls)}")
