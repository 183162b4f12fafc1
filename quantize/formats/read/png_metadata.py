"""Parses PNG's ancillary chunks, and decides which can be copied to a rewritten file."""

import re
import zlib
from contextlib import suppress

from quantize.core.errors import QuantizeError
from quantize.core.model import MetadataBlock, MetadataRole
lazy from quantize.formats import metadata

MAX_INFLATED_BYTES = 64 << 20
RAW_PROFILE_LINE_BYTES = 36
NINE_PATCH_CHUNKS = (b"npTc", b"npLb", b"npOl")
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
COLOR_CHUNKS = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI")
ANIMATION_CHUNKS = (b"acTL", b"fcTL", b"fdAT")
IMAGE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", *ANIMATION_CHUNKS)
PIXEL_DEPENDENT_CHUNKS = (*IMAGE_CHUNKS, b"sBIT", b"hIST", b"sPLT", b"tIME", b"iDOT")
PALETTE_INDEPENDENT_CHUNKS = (b"bKGD", b"sCAL", b"sTER", b"tXMP")  # despite no safe-to-copy bit
SKIP_REASONS = {
    **dict.fromkeys((b"mkBF", b"mkBS", b"mkBT", b"mkTS", b"prVW", b"cpIp"), "has editable layers"),
    **dict.fromkeys((b"caBX", b"dSIG"), "is signed"),
    **dict.fromkeys(NINE_PATCH_CHUNKS, "is a compiled nine-patch"),
    **dict.fromkeys((b"gdAT", b"gmAP"), "has a gain map"),
    b"zxIf": "has compressed EXIF",
}


def get_skip_reason(kind: bytes) -> str | None:
    """Return why a file with a chunk of type `kind` must not be overwritten, or None."""
    is_safe_to_copy = kind[:1].islower() and kind[3:].islower()
    is_known = kind in (*COLOR_CHUNKS, *PIXEL_DEPENDENT_CHUNKS, *PALETTE_INDEPENDENT_CHUNKS)
    if is_safe_to_copy or is_known or kind in SKIP_REASONS:
        return SKIP_REASONS.get(kind)
    return f"has a {kind.decode()} chunk, which a new palette would invalidate"


def create_block(kind: bytes, data: bytes, is_after_pixels: bool) -> MetadataBlock:
    """Return a chunk as metadata for a rewritten file, without GPS coordinates."""
    role = MetadataRole.COLOR if kind in COLOR_CHUNKS else MetadataRole.OTHER
    stripped_data = metadata.extract_orientation(data) if kind == b"eXIf" else b""
    block = MetadataBlock(kind, data, role, int(is_after_pixels), stripped_data)
    return _redact_text_block(block) if kind in TEXT_CHUNKS else metadata.redact_block(block)


def parse_text_chunk(kind: bytes, data: bytes) -> tuple[bytes, bytes]:
    """Return the keyword and the decompressed data of a text or iCCP chunk; empty if corrupt."""
    keyword, _, text = data.partition(b"\0")
    if kind == b"iTXt":
        is_compressed, text = text[:1] == b"\1", text[2:].split(b"\0", 2)[-1]
    elif kind == b"tEXt":
        is_compressed = False
    else:
        is_compressed, text = True, text[1:]  # after the compression method
    if not is_compressed:
        return keyword, text
    try:
        inflated = zlib.decompressobj().decompress(text, MAX_INFLATED_BYTES + 1)
    except zlib.error:
        return keyword, b""
    if len(inflated) > MAX_INFLATED_BYTES:
        raise QuantizeError(f"has a {kind.decode()} chunk of over {MAX_INFLATED_BYTES >> 20} MB")
    return keyword, inflated


def _redact_text_block(block: MetadataBlock) -> MetadataBlock:
    """Apply `redact_block` to a text chunk, whose text may be compressed or hex-encoded."""
    keyword, text = parse_text_chunk(block.kind, block.data)
    if re.match(rb"\w+:GPS|GPS ?L", keyword):
        return block._replace(data=b"", role=MetadataRole.REDACTED)
    profile = _parse_raw_profile(keyword, text)
    redacted = metadata.redact_block(block._replace(data=profile or text))
    if redacted.role is not MetadataRole.REDACTED:
        return block._replace(role=redacted.role)
    payload = redacted.data
    if profile:
        hex_digits = payload.hex("\n", -RAW_PROFILE_LINE_BYTES).encode()
        payload = b"\n%s\n%8d\n%s\n" % (text.split()[0], len(profile), hex_digits)
    header = keyword + b"\0"
    if block.kind == b"zTXt":
        header, payload = header + b"\0", zlib.compress(payload)
    elif block.kind == b"iTXt":  # uncompressed, with its language and translated keyword
        language_fields = block.data[len(header) + 2 :].split(b"\0", 2)[:2]
        header += b"\0\0" + b"\0".join([*language_fields, b""])
    return redacted._replace(data=header + payload)


def _parse_raw_profile(keyword: bytes, text: bytes) -> bytes:
    """Decode an ImageMagick raw profile (name, length, hex digits); empty for other text."""
    if keyword.startswith(b"Raw profile type"):
        with suppress(ValueError):
            return bytes.fromhex(b"".join(text.split()[2:]).decode())
    return b""
