"""tests/install.py PACKAGE FOLDER installs a program from conda-forge, on a machine that need not have conda."""

import asyncio
import sys

import rattler


async def install(package: str, folder: str) -> None:
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
