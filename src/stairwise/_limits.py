"""The sizes past which input is refused, quickly and by name. All lie well above real use."""

MEGABYTE = 2**20

SHEET_BYTES = 512 * MEGABYTE
"""A sheet's file, and its content once unpacked."""
SHEET_ROWS = 5_000_000
EVENT_ROWS = 20_000_000
SHEET_COLUMNS = 16_384
SHEET_CELLS = 100_000_000
CELL_CHARACTERS = 1_000_000
LINE_CHARACTERS = 10_000_000
HEADER_ROWS = 200
"""How far down a sheet its header is looked for."""

LEVELS = 256
INFERRED_LEVELS = 101
"""Without --levels. Enough for a score from 0 to 100."""

IMAGE_BYTES = 512 * MEGABYTE
IMAGE_PIXELS = 80_000_000
