"""Make sure that Rockchip's wheel is at WHEEL and has the published digest. Runs on Python 3.8.

Usage: get_wheel.py WHEEL MD5 ARCHIVE_URL
"""

import hashlib
import shutil
import sys
import tarfile
import urllib.request
from pathlib import Path, PurePosixPath


def download_wheel(wheel: Path, archive_url: str) -> None:
    """Stream the release archive, and take nothing from it but the wheel's bytes."""
    response = urllib.request.urlopen(archive_url, timeout=60)
    with response, tarfile.open(fileobj=response, mode="r|gz") as archive:
        for member in archive:
            if member.isfile() and PurePosixPath(member.name).name == wheel.name:
                with wheel.open("wb") as file:
                    shutil.copyfileobj(archive.extractfile(member), file)
                return
    raise FileNotFoundError("the archive does not hold it")


def main(path: str, md5: str, archive_url: str) -> None:
    wheel = Path(path)
    remedy = f"Get {wheel.name} from Rockchip's rknn-toolkit release and put it in docker/wheels/."
    if not wheel.exists():
        try:
            download_wheel(wheel, archive_url)
        except (OSError, EOFError, tarfile.TarError) as error:
            sys.exit(f"Cannot get the wheel from {archive_url}: {error}.\n{remedy}")
    actual_md5 = hashlib.md5(wheel.read_bytes()).hexdigest()
    if actual_md5 != md5:
        sys.exit(f"{wheel.name} has the MD5 {actual_md5}, but Rockchip publishes {md5}.\n{remedy}")


if __name__ == "__main__":
    main(*sys.argv[1:])
