"""Installs packages from conda-forge into a folder, with no root and no conda."""

import asyncio
import os

import click
import rattler


async def install(prefix, specs, platform):
    # Another platform's packages run here under qemu-user, on this kernel.
    host = [each.into_generic() for each in rattler.VirtualPackage.detect()]
    virtual = [each for each in host if platform is None or "archspec" not in str(each)]
    platform = rattler.Platform(platform) if platform else rattler.Platform.current()
    records = await rattler.solve(["conda-forge"], specs, platforms=[platform, "noarch"], virtual_packages=virtual)
    await rattler.install(records, prefix, platform=platform, show_progress=False)


@click.command()
@click.argument("prefix", type=click.Path(resolve_path=True))
@click.argument("specs", nargs=-1, required=True)
@click.option("--platform", help="Such as linux-aarch64. By default, this one.")
def main(prefix, specs, platform):
    asyncio.run(install(prefix, specs, platform))
    os._exit(0)  # rattler's threads sometimes crash Python while it shuts down


if __name__ == "__main__":
    main()
