import pytest

import stairwise
from stairwise._inputs.image import store


@pytest.mark.usefixtures("no_report")
def test_embeddings_are_kept_until_the_files_decode_differently(
    phantom_sheet, image_options, tmp_path, monkeypatch
):
    def shards_after(name):
        options = image_options | {"methods": "condor", "cache": tmp_path / "cache"}
        stairwise.compare(phantom_sheet, out=tmp_path / name, **options)
        return len(list(tmp_path.glob("cache/embeddings-*/*.rows")))

    assert [shards_after("first"), shards_after("again")] == [1, 1]
    monkeypatch.setattr(store, "RECIPE", store.RECIPE + 1)
    assert shards_after("new-recipe") == 2
