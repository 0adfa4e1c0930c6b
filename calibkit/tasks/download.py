"""Download a dataset's files once, or take them from a mirror, and check their checksums."""

import hashlib
import logging
import os
from pathlib import Path

import pooch
from urllib3 import Retry

from calibkit.errors import CalibkitError
from calibkit.files import cache_path

HOST = "https://raw.githubusercontent.com"

RETRY = Retry(
    total=5,
    connect=1,  # with no network, waiting does not help
    backoff_factor=2,
    status_forcelist=(403, 429, 500, 502, 503, 504),
    retry_after_max=60,
    raise_on_status=False,
)
"""GitHub limits anonymous requests from one address, which a class soon reaches."""


def fetch(source: str, sha256: str) -> Path:
    """Give the local copy of `source`, which is "owner/repository/commit/path"."""
    base = os.environ.get("CALIBKIT_DATA_MIRROR") or HOST
    if not base.startswith(("http://", "https://")):
        return _from_folder(Path(base, source), sha256)
    url = f"{base.rstrip('/')}/{source}"
    pooch.get_logger().setLevel(logging.WARNING)
    cache = cache_path("data")
    try:
        # pooch moves a download into the cache only after its checksum has matched.
        return Path(pooch.retrieve(url, f"sha256:{sha256}", sha256, cache, downloader=_download))
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        raise CalibkitError(
            f"Could not download {url} ({f'HTTP {status}' if status else type(error).__name__}) "
            f"into {cache}. Finished files are kept, so check your connection or wait a few "
            "minutes, and run again. Or set CALIBKIT_DATA_MIRROR to a copy of the files."
        ) from error
    except ValueError as error:
        raise _wrong_checksum(url) from error


def _download(url: str, target: str, _: object) -> None:
    import requests  # it loads chardet, which the lessons do not otherwise need

    with requests.Session() as session:
        session.mount(url, requests.adapters.HTTPAdapter(max_retries=RETRY))
        reply = session.get(url, timeout=30)
    reply.raise_for_status()
    Path(target).write_bytes(reply.content)


def _from_folder(path: Path, sha256: str) -> Path:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CalibkitError(
            f"Cannot read {path}: {error.strerror}. Add the file to the mirror, or unset "
            "CALIBKIT_DATA_MIRROR to download it."
        ) from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise _wrong_checksum(path)
    return path


def _wrong_checksum(where: object) -> CalibkitError:
    return CalibkitError(
        f"{where} has the wrong checksum, so it is not the file that the task names. "
        "Try again, or point CALIBKIT_DATA_MIRROR at an intact copy."
    )
