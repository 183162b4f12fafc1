"""Enumerated option values and global limits. Each stage has a table with a row per value."""

from typing import Literal

Method = Literal["lloyd", "minibatch", "fuzzy", "medoids", "kernel", "spectral"]
Init = Literal["k-means++", "plain-k-means++", "random"]
InitName = Literal[Init, "kmeans++", "plain-kmeans++"]  # every spelling that `--init` accepts
Baseline = Literal["median-cut", "octree"]  # Pillow's quantizers, which a sweep can include
Effort = Literal["fast", "normal", "best"]
ImageFormat = Literal["png", "gif", "webp", "tiff", "bmp"]
PaletteFormat = Literal["gpl", "hex", "pal", "act", "ase", "css", "json", "png", "svg"]
ReportFormat = Literal["json", "csv", "html"]
SweepReportFormat = Literal["json", "csv", "md", "tex"]

# Options accept the `*Name` values. Only `--web` selects the additional space and dither.
SpaceName = Literal["rgb", "oklab"]
Space = Literal[SpaceName, "perceptual"]
DitherName = Literal["none", "floyd-steinberg", "atkinson", "bayer"]
Dither = Literal[DitherName, "selective"]

StopReason = Literal["fixed-point", "tol", "max-iter", "no-fit"]  # why a fit ended

DEFAULT_IMAGE_FORMAT: ImageFormat = "png"
MAX_K = 4096
MAX_INDEXED_K = 256  # palette entries in an indexed file
MAX_PIXELS = 500_000_000
MAX_FRAMES = 100_000  # of a video or image sequence, after trimming and resampling
