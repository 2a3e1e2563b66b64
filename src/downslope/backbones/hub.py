"""The published backbones, and their weights from the Hugging Face Hub."""

import hashlib
import sys
from pathlib import Path
from typing import NamedTuple

from downslope.backbones.backbone import WEIGHTS_FILE, Backbone

ACCURATE = "facebook/dinov2-small"
QUICK = "timm/mobilenetv4_conv_small.e2400_r224_in1k"

_PATIENCE = 4  # seconds, for the Hub's first answer


class Release(NamedTuple):
    commit: str
    sha256: str
    megabytes: int
    licence: str


PUBLISHED = {
    ACCURATE: Release(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        88,
        "Apache 2.0",
    ),
    QUICK: Release(
        "331fb803779522b685cf942e15f914fb6741c1eb",
        "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
        15,
        "Apache 2.0",
    ),
}


class UnavailableError(Exception):
    """Weights cannot be had. The message says why."""


def fetched(name: str) -> Backbone:
    """From the client's cache if it is there, in which case the network is not touched."""
    from huggingface_hub import try_to_load_from_cache

    release = PUBLISHED[name]
    cached = try_to_load_from_cache(name, WEIGHTS_FILE, revision=release.commit)
    file = Path(cached if isinstance(cached, str) else _downloaded(name, release))
    with file.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != release.sha256:
            raise UnavailableError(f"{file.resolve()} does not match its checksum; delete it")
    return Backbone.read(name, file)


def _downloaded(name: str, release: Release) -> str:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        # A download alone would go on trying for minutes.
        url = hf_hub_url(name, WEIGHTS_FILE, revision=release.commit)
        get_hf_file_metadata(url, timeout=_PATIENCE)
        about = f"{release.megabytes} MB, {release.licence}"
        print(f"Fetching {name} ({about}) from the Hugging Face Hub, once", file=sys.stderr)
        return str(hf_hub_download(name, WEIGHTS_FILE, revision=release.commit))
    except Exception as error:  # The client, its HTTP library and the disk raise many kinds.
        raise UnavailableError(str(error).partition("\n")[0] or type(error).__name__) from error
