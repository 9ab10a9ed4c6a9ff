"""Everything in a model, as training hands it to saving, prediction and export."""

from __future__ import annotations

from dataclasses import dataclass

from stairwise._errors import unknown
from stairwise._inputs.encoder import Backbone
from stairwise._networks.network import Network
from stairwise._options import InputOptions
from stairwise._ordinal.decision import Decision
from stairwise._ordinal.methods import Layout
from stairwise._ordinal.scale import Scale


@dataclass(frozen=True)
class Parts:
    inputs: InputOptions
    networks: list[Network]
    scales: dict[str, Scale]
    decisions: dict[str, Decision]
    decoder: str

    @property
    def layout(self) -> Layout:
        return self.networks[0].heads.layout

    @property
    def backbone(self) -> Backbone:
        """The first one. All read the same inputs in the same way."""
        return self.networks[0].backbone

    @property
    def levels(self) -> dict[str, list[str]]:
        return {target: list(scale.levels) for target, scale in self.scales.items()}

    @property
    def decoders(self) -> list[str]:
        first, *others = self.decisions.values()
        return [name for name in first.decoders if all(name in other.decoders for other in others)]

    def choose_decoder(self, name: str | None) -> str:
        name = name or self.decoder
        if name not in self.decoders:
            raise unknown("decoder in this model called", name, self.decoders)
        return name
