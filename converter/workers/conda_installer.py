"""Installs the conda-forge packages of a lock file, and prints a line for each.

Usage: conda_installer.py LOCK PREFIX FINAL_PREFIX

The paths inside the installed files are those of FINAL_PREFIX, to which the caller moves PREFIX. The script
needs only py-rattler and ruamel.yaml, so that `make` can run it before the project's own Python exists.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from rattler import BuildString, Channel, Client, Config, PackageRecord, RepoDataRecord, install
from rattler.install import InstallerReporter
from ruamel.yaml import YAML

CHANNEL = "conda-forge"
_CONDARC_FILES = ("/etc/conda/.condarc", "~/.config/conda/.condarc", "~/.condarc", "~/.mambarc")
_TIMEOUT_SECONDS = 900


class _LineReporter(InstallerReporter):
    def on_populate_cache_complete(self, cache_entry: int) -> None:
        print("Collecting a conda-forge package", flush=True)


def load_conda_settings() -> dict[str, Any]:
    """Merge the user's condarc files. Later files take precedence."""
    settings: dict[str, Any] = {}
    for name in (*_CONDARC_FILES, os.environ.get("CONDARC")):
        if name and (path := Path(name).expanduser()).is_file():
            settings |= YAML(typ="safe").load(path) or {}
    return settings


def resolve_channel_url(settings: dict[str, Any]) -> str:
    """Return the base URL of conda-forge, or of the mirror that the user has configured for conda."""
    if mirrors := (settings.get("mirrored_channels") or {}).get(CHANNEL):
        return os.path.expandvars(mirrors[0]).rstrip("/")
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    if base := (settings.get("custom_channels") or {}).get(CHANNEL) or alias:
        return f"{os.path.expandvars(base).rstrip('/')}/{CHANNEL}"
    listed = (str(channel).rstrip("/") for channel in settings.get("channels") or ())
    mirror = next((url for url in listed if url.endswith(f"/{CHANNEL}")), None)
    return os.path.expandvars(mirror or Channel(CHANNEL).base_url.rstrip("/"))


def apply_network_settings(settings: dict[str, Any]) -> None:
    """Export conda's proxies and CA bundle as the variables that rattler reads, unless those are set."""
    for scheme, proxy in (settings.get("proxy_servers") or {}).items():
        if scheme in ("http", "https") and proxy and f"{scheme.upper()}_PROXY" not in os.environ:
            os.environ.setdefault(f"{scheme}_proxy", proxy)
    for bundle in (settings.get("ssl_verify"), os.environ.get("REQUESTS_CA_BUNDLE")):
        if isinstance(bundle, str) and Path(bundle).expanduser().is_file():
            os.environ.setdefault("SSL_CERT_FILE", str(Path(bundle).expanduser()))


def read_lock(lock: Path, channel_url: str) -> list[RepoDataRecord]:
    """Parse lines of the form `SUBDIR/NAME-VERSION-BUILD.conda SHA256`."""
    records = []
    for location, sha256 in map(str.split, lock.read_text(encoding="utf-8").splitlines()):
        subdir, file_name = location.split("/")
        name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
        package = PackageRecord(name, version, BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
        records.append(RepoDataRecord(package, file_name, f"{channel_url}/{location}", channel_url))
    return records


async def install_packages(lock: Path, prefix: Path, final_prefix: Path) -> None:
    settings = load_conda_settings()
    apply_network_settings(settings)
    config = Config.load_from_default_locations("pixi")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent, ignore_cleanup_errors=True) as package_cache:
        await install(
            read_lock(lock, resolve_channel_url(settings)),
            prefix,
            cache_dir=Path(package_cache),
            client=Client.from_config(config, timeout=_TIMEOUT_SECONDS),
            reporter=_LineReporter(),  # type: ignore[abstract]  # Its other callbacks do nothing.
            alternative_target_prefix=final_prefix,
        )


if __name__ == "__main__":
    try:
        asyncio.run(install_packages(*(Path(argument).absolute() for argument in sys.argv[1:])))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # Rattler's threads may still call into the interpreter while it finalizes.
