"""Install the Lambda runtime's Python from conda-forge into the folder given."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix: str) -> None:
    records = await solve(["conda-forge"], ["python 3.13.*"], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
    os._exit(0)  # rattler's worker threads can crash the interpreter while it shuts down
