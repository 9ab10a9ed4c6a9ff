"""Limits on the size of input. Larger input is refused with a message that names the limit."""

MEGABYTE = 2**20

SHEET_BYTES = 512 * MEGABYTE
"""Applies both to a sheet's file and to its unpacked content."""
SHEET_ROWS = 5_000_000
EVENT_ROWS = 20_000_000
SHEET_COLUMNS = 16_384
SHEET_CELLS = 100_000_000
CELL_CHARACTERS = 1_000_000
LINE_CHARACTERS = 10_000_000
HEADER_ROWS = 200
"""The header must be within this many rows of the top."""

LEVELS = 256
INFERRED_LEVELS = 101
"""Applies when --levels is not given. It allows a score from 0 to 100."""

IMAGE_BYTES = 512 * MEGABYTE
IMAGE_PIXELS = 80_000_000
VOLUME_SLICES = 2000
VOLUME_VOXELS = 300_000_000

REQUEST_BYTES = 128 * MEGABYTE
"""Applies to the whole body of one request to `stairwise serve`."""
REQUEST_FILES = 1000
REQUEST_ROWS = 100_000
"""Applies to rows that are sent as JSON."""
