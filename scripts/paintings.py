"""Downloads the paintings for `make figures` from Wikimedia Commons, unless they exist."""

import argparse
import http.client
import string
import sys
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import quote

from quantize import __version__
from quantize.core.atomic import write_atomically
from quantize.core.errors import describe_error

COMMONS_URL = "https://commons.wikimedia.org/wiki/Special:FilePath/"
PURPOSE = "three public-domain images for its example figures"
REFUSAL_STATUSES = {401, 403, 429}
COMMONS_TITLES = {
    "mona_lisa.jpg": "Mona_Lisa,_by_Leonardo_da_Vinci,_from_C2RMF_retouched.jpg",
    "grande_jatte.jpg": "A_Sunday_on_La_Grande_Jatte,_Georges_Seurat,_1884.jpg",
    "ngc4414.jpg": "NGC_4414_(NASA-med).jpg",
}


def download_paintings(directory, base_url=COMMONS_URL, offline=False, contact=""):
    """Download the missing images into `directory`. Exit with instructions if any remain missing.

    With `offline`, for a directory that the user supplied, nothing is downloaded. `contact` is
    the email address or URL that Wikimedia's policy requires in the User-Agent.
    """
    instructions, is_refused = [], False
    for name, title in COMMONS_TITLES.items():
        url = f"{base_url}{quote(title)}?width=1280"  # Commons serves only standard widths
        instruction = f"  save {url}\n    as {directory / name}"
        if (directory / name).exists():
            continue
        if offline:
            instructions.append(instruction)
            continue
        try:
            directory.mkdir(parents=True, exist_ok=True)
            write_atomically(directory / name, [_download_jpeg(url, contact)])
        except (OSError, ValueError, http.client.HTTPException) as error:
            instructions.append(f"{instruction} ({describe_error(error)})")
            if isinstance(error, urllib.error.HTTPError):
                is_refused |= error.code in REFUSAL_STATUSES
                error.close()
    if instructions:
        header = "Some figures need images that are missing. With a browser,"
        lines = [header, *instructions, "or use make figures PAINTINGS=DIRECTORY."]
        if is_refused:
            lines.append(_describe_refusal(contact))
        sys.exit("\n".join(lines))


def _describe_refusal(contact):
    policy = "Wikimedia refused the download. Its policy requires a contact in the User-Agent"
    if contact:
        return f"{policy}; check that CONTACT={contact} is your email address or URL, or try later."
    return f"{policy}: run make figures CONTACT=you@example.org, with your email address or URL."


def _download_jpeg(url, contact):
    # A header holds one line of ASCII.
    comment = "; ".join(filter(None, [quote(contact, string.punctuation + " "), PURPOSE]))
    user_agent = f"kmeans-quantize/{__version__} ({comment})"
    request = urllib.request.Request(url, headers={"User-Agent": user_agent})
    with urllib.request.urlopen(request, timeout=30) as response:
        data = response.read()
    if not data.startswith(b"\xff\xd8"):
        raise ValueError("the response is not a JPEG")
    return data


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--base-url", default=COMMONS_URL)
    parser.add_argument("--offline", action="store_true")
    parser.add_argument("--contact", default="")
    download_paintings(**vars(parser.parse_args()))
