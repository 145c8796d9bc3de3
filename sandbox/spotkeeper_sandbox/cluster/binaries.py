"""Kubernetes' own programs, fetched once from conda-forge into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

from spotkeeper.errors import SpotkeeperError

FOLDER_VARIABLE = "SPOTKEEPER_SANDBOX_BINARIES"
VERSION = "1.34"
PACKAGES = ["etcd", f"kubernetes-server {VERSION}.*", f"kubernetes-client {VERSION}.*"]
PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"]


def folder() -> Path:
    """The folder that holds all of PROGRAMS."""
    if named := os.environ.get(FOLDER_VARIABLE):
        if missing := [program for program in PROGRAMS if not shutil.which(program, path=named)]:
            raise SpotkeeperError(f"{FOLDER_VARIABLE} names {named}, which lacks {', '.join(missing)}")
        return Path(named).resolve()
    prefix = user_cache_path("spotkeeper", ensure_exists=True) / f"kubernetes-{VERSION}"
    with (prefix.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not prefix.exists():
            _install(prefix)
    return prefix / "bin"


def _install(prefix: Path) -> None:
    print(f"Fetching Kubernetes {VERSION} from conda-forge into {prefix} (once)", file=sys.stderr)
    partial = prefix.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    child = subprocess.run([sys.executable, "-P", __file__, partial], capture_output=True, text=True)
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2]
        raise SpotkeeperError(
            f"cannot fetch Kubernetes from conda-forge: {cause}\n"
            f"Without a network, set {FOLDER_VARIABLE} to a folder that holds {', '.join(PROGRAMS)}."
        )
    partial.rename(prefix)


async def _fetch(prefix: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], PACKAGES, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_fetch(sys.argv[1]))
    os._exit(0)  # rattler's worker threads can crash the interpreter while it shuts down
