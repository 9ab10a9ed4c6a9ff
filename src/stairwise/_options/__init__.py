"""Options, in small groups by subject.

Each option is declared once, as a field of a group. The flags, the keys of a settings file and
the Python keywords all come from those fields. Each kind of input declares its own group.
"""

from stairwise._options.base import Options, flag
from stairwise._options.groups import (
    LabelOptions,
    Mode,
    OperatingPointOptions,
    ReviewOptions,
    RuntimeOptions,
    SelectionOptions,
    SheetOptions,
    SplitOptions,
    TrainingOptions,
)

__all__ = [
    "LabelOptions",
    "Mode",
    "OperatingPointOptions",
    "Options",
    "ReviewOptions",
    "RuntimeOptions",
    "SelectionOptions",
    "SheetOptions",
    "SplitOptions",
    "TrainingOptions",
    "flag",
]
