from stairwise._learners.finetune import FineTuner
from stairwise._learners.frozen import HeadLearner
from stairwise._options.recipe import NeckShape, Recipe

RECIPE = Recipe(epochs=1, batch_size=8, lr=0.1, weight_decay=0.0)


def test_a_head_is_described_from_its_shape():
    neck = NeckShape(hidden=(7,), dropout=0.25, input_dropout=0.5, components=33)
    text = HeadLearner(RECIPE, neck).describe()
    assert "at most 33 principal components" in text
    assert "dropout of 0.5 on its input, then a layer of 7 ReLU units with dropout of 0.25" in text
    assert "moving average" in text


def test_fine_tuning_claims_no_reduction_and_no_averaged_weights():
    text = FineTuner(RECIPE, NeckShape()).describe()
    assert "The head consisted of a linear output layer." in text
    assert "principal components" not in text
    assert "moving average" not in text
