"""A model given by https URL: downloaded once, and checked against its digest on every use."""

import hashlib
import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError, ToolError
from converter.environments.environment import CACHE_VARIABLE, get_cache_directory

TIMEOUT_SECONDS = 60
_COMPANIONS = {".cfg": ".weights", ".xml": ".bin", ".bin": ".xml", ".index": ".data"}

log = logging.getLogger(__name__)


def fetch_model(url: str, sha256: str, architecture: Path | str | None = None) -> Path:
    """Return the cached file for `url`, under its own name. A cache hit needs no network.

    `architecture` is the config's: for Darknet weights it must name a local cfg.
    """
    host, name = _get_host(url), _get_file_name(url)
    public_url = f"https://{host}/.../{name}"  # Any other part may hold a password or token.
    suffix = PurePosixPath(name).suffix.lower()
    if suffix == ".weights" and not isinstance(architecture, Path):
        raise InputError(
            t"model: {public_url} needs its .cfg file, which one digest does not cover.",
            "Store the cfg beside the config, and name it there: architecture: FILE.cfg",
            ErrorCode.MODEL_FORMAT,
        )
    if companion := _COMPANIONS.get(suffix):
        raise InputError(
            t"model: {public_url} needs its {companion} file, which one digest does not cover.",
            "Download both files beforehand and name the local one in model, "
            "or publish the model.onnx that `convert` writes.",
            ErrorCode.MODEL_FORMAT,
        )
    cache_directory = get_cache_directory()
    path = cache_directory.absolute() / "models" / sha256.lower() / name
    try:
        if path.is_file() and _hash_file(path) == sha256.lower():
            return path
        log.info("Downloading %s", public_url)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch, _suppress_url_logs():
            _download_file(url, public_url, partial_path := Path(scratch, name))
            if (actual_sha256 := _hash_file(partial_path)) != sha256.lower():
                raise InputError(
                    t"The file at {public_url} has the SHA-256 {actual_sha256}, but the config's sha256 is "
                    t"{sha256}.",
                    "Check that the URL gives the model itself and not a web page. "
                    "Change sha256 only if you know that the model was replaced.",
                    ErrorCode.DIGEST_MISMATCH,
                )
            return partial_path.replace(path)
    except OSError as error:
        raise ToolError(
            t"Cannot use the model cache {cache_directory}: {error.strerror}.",
            f"Set {CACHE_VARIABLE} to a writable directory with enough free space for the model.",
            ErrorCode.SYSTEM_ERROR,
        ) from None


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _get_host(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme == "https" and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    raise InputError(
        "model is not a valid https URL.",
        "Check it, and percent-encode any password that it holds.",
        ErrorCode.CONFIG_INVALID,
    )


def _get_file_name(url: str) -> str:
    name = PurePosixPath(unquote(urlsplit(url).path.partition(";")[0])).name
    return re.sub(r"[^\w.+-]", "_", name)[-60:].lstrip(".") or "model"


def _download_file(url: str, public_url: str, destination: Path) -> None:
    """The errors of requests quote the whole URL, so none of their text is passed on."""
    import requests

    error_type: type[InputError | ToolError] = ToolError
    try:
        with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
            if response.ok:
                with destination.open("wb") as file:
                    file.writelines(response.iter_content(1 << 20))
                return
        reason, remedy = f"the server answered with status {response.status_code}", "Try again later."
        if response.status_code < 500 and response.status_code not in (408, 429):
            error_type, remedy = InputError, "Check the URL, and that any token in it is still valid."
    except requests.exceptions.SSLError:
        reason = "the TLS connection failed, or the server's certificate is not trusted"
        remedy = "For a private certificate authority, set REQUESTS_CA_BUNDLE to its certificate file."
    except requests.exceptions.ChunkedEncodingError:
        reason, remedy = "the connection closed before the end of the file", "Try again."
    except (requests.RequestException, ValueError) as error:
        reason = f"the server cannot be reached ({type(error).__name__})"
        remedy = "Check the URL, the network and any proxy, then try again."
    raise error_type(t"Cannot download {public_url}: {reason}.", remedy, ErrorCode.DOWNLOAD_FAILED)


@contextmanager
def _suppress_url_logs() -> Iterator[None]:
    """urllib3 logs URLs with their queries."""

    def reject_record(_: logging.LogRecord) -> bool:
        return False

    loggers = list(map(logging.getLogger, ("urllib3.connection", "urllib3.connectionpool")))
    for logger in loggers:
        logger.addFilter(reject_record)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(reject_record)
