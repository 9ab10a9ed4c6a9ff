"""All option groups of a study, and the step from flat keywords to them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from stairwise._inputs.base import Input
from stairwise._inputs.registry import INPUTS
from stairwise._options import (
    LabelOptions,
    Mode,
    OperatingPointOptions,
    Options,
    ReviewOptions,
    RuntimeOptions,
    SelectionOptions,
    SheetOptions,
    SplitOptions,
    TrainingOptions,
)
from stairwise._options.help import OptionHelp, options_of

TEST_OPTIONS = ("test", "time", "test_from")
"""The options that choose a test set, which `fit` does not have."""
NOT_IN_FIT = (*TEST_OPTIONS, "methods", "resamples", "gallery", *ReviewOptions.model_fields)


@dataclass(frozen=True)
class StudyOptions:
    """The groups side by side. Each part of the pipeline is given only the groups that it needs."""

    input: Input
    sheet: SheetOptions
    labels: LabelOptions
    split: SplitOptions
    training: TrainingOptions
    selection: SelectionOptions
    operating_point: OperatingPointOptions
    review: ReviewOptions
    runtime: RuntimeOptions

    @classmethod
    def of(cls, input_class: type[Input], flat: Mapping[str, Any]) -> StudyOptions:
        return cls(
            input_class.pick(flat),
            SheetOptions.pick(flat),
            LabelOptions.pick(flat),
            SplitOptions.pick(flat),
            TrainingOptions.pick({"methods": input_class.default_methods, **flat}),
            SelectionOptions.pick(flat),
            OperatingPointOptions.pick(flat),
            ReviewOptions.pick(flat),
            RuntimeOptions.pick(flat),
        )

    def of_part(self, input: Input) -> StudyOptions:
        """Return the options of one input of a mix. Only a pretrained one has a choice of mode."""
        training = self.training if input.pretrained else self.training.replace(mode=None)
        return replace(self, input=input, training=training)

    @property
    def mode(self) -> Mode:
        return self.input.choose_mode(self.training.mode)

    def flat(self) -> dict[str, Any]:
        """Return every option that applies to this study, by name."""
        groups: Collection[Options] = vars(self).values()
        unused = type(self.input).model_fields.keys() - self.input.applicable_options(self.mode)
        if self.split.split or self.split.test_from:
            unused.add("test")
        if self.mode != "finetune":
            unused.add("time_limit")
        return {name: value for group in groups for name, value in group if name not in unused}


def study_options(without: Collection[str] = ()) -> list[OptionHelp]:
    """List the options of `compare`, in the order of its help."""
    later = (SheetOptions, SplitOptions, TrainingOptions, SelectionOptions, OperatingPointOptions)
    return options_of(
        [LabelOptions, *INPUTS.values(), *later, ReviewOptions, RuntimeOptions], without
    )
