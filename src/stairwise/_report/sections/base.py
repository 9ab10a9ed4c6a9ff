"""What every section of the report declares."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stairwise._report.blocks import Block
from stairwise._report.findings import Findings


class Section(NamedTuple):
    """One section of the report.

    Attributes:
        id: The section's anchor in the page.
        title: Its heading, or "" for none.
        link: Its label in the navigation, or "" to leave it out.
        needs: The saved tables without which the section does not appear.
        build: Gives the section's blocks. A section that gives none does not appear.
    """

    id: str
    title: str
    link: str
    needs: tuple[str, ...]
    build: Callable[[Findings], Iterable[Block]]
