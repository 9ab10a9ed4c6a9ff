"""Explain an image by a heat map: what in it, beside a blurred copy, raises the expected rank."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn
from torch.nn import functional

from stairwise._cache import CachedArrays
from stairwise._inputs.base import Values
from stairwise._inputs.evidence import Evidence, HeatMap
from stairwise._inputs.explanation import Explainer, Scorer, ablation_effects
from stairwise._inputs.image.feature_maps import TrunkPass, as_grid, recording
from stairwise._inputs.image.values import ImageValues, Pixels

LARGEST_MAP = 224
# These three are standard deviations of Gaussians, as shares of the image's side.
IMAGE_BLUR = 1 / 8
GRADIENT_BLUR = 1 / 8
MAP_BLUR = 1 / 30
# A confident fine-tuned network has only noise for a gradient at the image itself. Its gradients
# are therefore averaged over copies that are blurred by these shares, as in integrated gradients.
PATH = (1 / 8, 3 / 8, 5 / 8, 7 / 8)
LEAST_LAYER_SIDE = 4
OCCLUSION_GRID = 8
# Interpolation halves a region's mask at its edge. This restores it, so that the fade lies outside.
MASK_GAIN = 2

GRAD_CAM = (
    "The heat maps are a form of Grad-CAM: the network's features of the image, less those of a "
    "blurred copy, weighted by their effect on the expected rank."
)
OCCLUSION = (
    f"The heat maps show how far the expected rank falls when one of {OCCLUSION_GRID} by "
    f"{OCCLUSION_GRID} regions of the image is blurred."
)


@dataclass(frozen=True, eq=False)
class BlurredCopies(ImageValues):
    """Copies of one image. `blurred` (copies, grid, grid) says which regions each one loses."""

    blurred: np.ndarray = field(kw_only=True)

    @classmethod
    def of(cls, image: ImageValues, blurred: np.ndarray) -> BlurredCopies:
        copies = image.select(np.zeros(len(blurred), int))
        return cls(**vars(copies), blurred=blurred)

    @classmethod
    def evenly(cls, image: ImageValues, share: float) -> BlurredCopies:
        """Make one copy that has gone this share of the way to being blurred."""
        return cls.of(image, np.full((1, 1, 1), share / MASK_GAIN))

    def pixels(self, side: int, cache: Path | None) -> Pixels:
        sharp = super().pixels(side, cache).take(np.array([0]), self.facts["channels"][0])[0]
        soft = gaussian_filter(sharp.astype(np.float32), IMAGE_BLUR * side, axes=(1, 2))
        # A region fades out at its edges, which a network would otherwise take for a finding.
        regions = _resize(torch.from_numpy(self.blurred).float(), side)
        masks = (MASK_GAIN * regions).clamp(max=1).numpy()
        copies = [np.rint(sharp + mask * (soft - sharp)).astype(np.uint16) for mask in masks]
        return Pixels(cast(CachedArrays, copies), side)


@dataclass(frozen=True)
class ImageExplainer(Explainer):
    """`config` is that of an `ImageEncoder`."""

    config: dict[str, Any]

    def explain(self, values: Values, scorer: Scorer) -> Iterator[list[Evidence]]:
        images, side = cast(ImageValues, values), min(self.config["size"], LARGEST_MAP)
        for position in range(len(images)):
            image = images.select(np.array([position]))
            maps, method = None, GRAD_CAM
            if scorer.network is not None:
                maps = self._grad_cam(image, scorer, scorer.network, side)
            if maps is None:
                maps, method = _occlusion(image, scorer, side), OCCLUSION
            # Nothing beyond the border has weight. Reflecting there would pull peaks towards it.
            smooth = gaussian_filter(maps.numpy(), MAP_BLUR * side, mode="constant", axes=(1, 2))
            yield [HeatMap(smooth, method, *image.preview(0))]

    def _grad_cam(
        self, image: ImageValues, scorer: Scorer, network: nn.Module, side: int
    ) -> Tensor | None:
        """Return maps (targets, side, side), or None if no gradient reaches a feature map."""

        def trace(values: ImageValues) -> tuple[list[TrunkPass], tuple[Tensor, ...]]:
            with torch.enable_grad(), recording(network) as passes:
                return passes, scorer.traced_ranks(values)[0].unbind()

        blurred = BlurredCopies.evenly(image, 1)
        with torch.no_grad(), recording(network) as references:
            scorer.traced_ranks(blurred)
        passes, ranks = trace(image)
        if not ranks[0].requires_grad:
            return None
        places = [
            (call, layer)
            for call, own in enumerate(passes)
            for layer in _choose_layers(own, ranks[0])
        ]
        if not places:
            return None
        if all(own.is_frozen for own in passes):
            path = [_gradients(passes, ranks, places)]
        else:
            path = [_gradients(*trace(BlurredCopies.evenly(image, each)), places) for each in PATH]

        detail, maps = self._grey(image) - self._grey(blurred), []
        for (call, layer), *gradients in zip(places, *path, strict=True):
            own, reference = passes[call], references[call]
            cams = _weigh_change(own, reference, layer, torch.stack(gradients).mean(dim=0))
            cams = _spread(cams, own, side)
            mirrored = _is_mirrored(own.images - reference.images, detail)
            maps.append(torch.where(mirrored[:, None, None], cams.flip(-1), cams).sum(dim=1))
        # Boosted trees are a module too, but have no gradient.
        return torch.stack(maps).sum(dim=0) if any(each.any() for each in maps) else None

    def _grey(self, image: ImageValues) -> Tensor:
        pixels = image.pixels(self.config["side"], None).take(np.array([0]), channels=1)
        return torch.from_numpy(pixels[0].astype(np.float32))


def _choose_layers(trunk_pass: TrunkPass, rank: Tensor) -> list[int]:
    """Choose the maps that the heads read, or else the last layer of each resolution."""
    grids = enumerate(map(as_grid, trunk_pass.layers))
    sides = {
        layer: grid.shape[-1]
        for layer, grid in grids
        if grid is not None and len(grid) == len(trunk_pass.images) and grid.shape[-1] > 1
    }
    if trunk_pass.is_frozen:
        return list(sides)
    chosen: dict[int, int] = {}
    for layer, side in reversed(sides.items()):
        is_new = side >= LEAST_LAYER_SIDE and side not in chosen
        # Where a transformer reads only its class token, the last block's patches affect nothing.
        if is_new and _gradients([trunk_pass], (rank,), [(0, layer)])[0].any():
            chosen[side] = layer
    return list(chosen.values())


def _gradients(
    passes: list[TrunkPass], ranks: tuple[Tensor, ...], places: list[tuple[int, int]]
) -> list[Tensor]:
    """Give the ranks' gradients at each layer: (targets, images, channels, side, side)."""
    layers = [passes[call].layers[layer] for call, layer in places]
    by_target = [
        torch.autograd.grad(rank, layers, retain_graph=True, materialize_grads=True)
        for rank in ranks
    ]
    return [
        torch.stack([cast(Tensor, as_grid(each)) for each in gradients]).cpu()
        for gradients in zip(*by_target, strict=True)
    ]


def _weigh_change(own: TrunkPass, reference: TrunkPass, layer: int, gradients: Tensor) -> Tensor:
    """Weigh a layer's change by each rank's gradient: (targets, images, side, side)."""
    change = cast(Tensor, as_grid(own.layers[layer] - reference.layers[layer])).detach().cpu()
    weights = gaussian_filter(gradients.numpy(), GRADIENT_BLUR * change.shape[-1], axes=(3, 4))
    if own.is_frozen:
        weights = np.array([[_denoise(each) for each in target] for target in weights])
    return (change * torch.from_numpy(weights)).sum(dim=2)


def _denoise(gradient: np.ndarray) -> np.ndarray:
    """Reduce a gradient (channels, side, side) to one pattern of channels and where it counts.

    Heads weigh each cell of a grid on its own, which makes their gradient noisy. Grad-CAM's
    average over the image would remove that noise too, but could not tell left from right.
    """
    flat = gradient.reshape(len(gradient), -1)
    pattern, strength, places = randomized_svd(flat, 1, random_state=0)
    return (strength * pattern @ places).reshape(gradient.shape)


def _spread(cams: Tensor, trunk_pass: TrunkPass, side: int) -> Tensor:
    """Spread cells over their pixels. Sums are kept, so that coarse and fine layers count alike."""
    margin = round(side * (1 - trunk_pass.share) / 2)
    seen = side - 2 * margin
    stride = seen / cams.shape[-1]
    shift = round((stride - 1) / 2) if trunk_pass.is_padded else 0
    enlarged = functional.interpolate(cams, (seen, seen), mode="bilinear") / stride**2
    centred = functional.pad(enlarged[..., shift:, shift:], (0, shift, 0, shift), mode="replicate")
    return functional.pad(centred, (margin, margin, margin, margin))


def _is_mirrored(seen: Tensor, detail: Tensor) -> Tensor:
    """Tell which of a trunk's images are mirrored, from the detail that blurring took away."""
    seen, side = seen.mean(dim=1), seen.shape[-1]
    margin = (detail.shape[-1] - side) // 2
    detail = detail[:, margin : margin + side, margin : margin + side]
    return (seen * detail.flip(-1)).sum(dim=(1, 2)) > (seen * detail).sum(dim=(1, 2))


def _occlusion(image: ImageValues, scorer: Scorer, side: int) -> Tensor:
    shape = (-1, OCCLUSION_GRID, OCCLUSION_GRID)
    effects = ablation_effects(
        lambda kept: scorer.ranks(BlurredCopies.of(image, ~kept.reshape(shape))), OCCLUSION_GRID**2
    )
    return _resize(torch.from_numpy(effects).reshape(shape), side) * (OCCLUSION_GRID / side) ** 2


def _resize(maps: Tensor, side: int) -> Tensor:
    return functional.interpolate(maps[None], (side, side), mode="bilinear")[0]
