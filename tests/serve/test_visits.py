"""A model with sides, a sum and visits, served and exported. The images are synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import stairwise


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """Each half of an image is as bright as its side's grade."""
    folder, rng = tmp_path_factory.mktemp("courses"), np.random.default_rng(0)
    sheet = pd.DataFrame(rng.integers(3, size=(90, 2)), columns=["fluid_right", "fluid_left"])
    for row, sides in enumerate(sheet.to_numpy()):
        pixels = rng.integers(60, size=(32, 32)) + 80 * sides.repeat(16)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{row}.png")
    files = [str(folder / f"{row}.png") for row in sheet.index]
    return sheet.assign(file=files, patient=sheet.index // 3, day=2 - sheet.index % 3)


@pytest.fixture(scope="module")
def model(sheet, tiny_backbone, tmp_path_factory):
    options = {"target": "fluid_right,fluid_left", "sum": "fluid=fluid_right+fluid_left"}
    options |= {"image": "file", "size": 32, "folds": 2, "flip": True, "visit": "day"}
    out = tmp_path_factory.mktemp("models") / "courses"
    return stairwise.fit(
        sheet, backbone=tiny_backbone, method="proportional-odds", out=out, **options
    )


def parts(sent, listed=None):
    files = [("file", (path.name, path.read_bytes())) for path in map(Path, sent["file"])]
    return files if listed is None else [*files, ("visits", ("v.csv", listed.to_csv(index=False)))]


def test_images_with_a_sheet_of_visits_are_graded_as_predict_grades_them(client_of, model, sheet):
    client = client_of(model, grade_unfamiliar=True)
    served = pd.DataFrame(client.post("/predict", files=parts(sheet[:3], sheet)).json()["rows"])
    graded = model.predict(sheet[:3], grade_unfamiliar=True)
    assert served["file"].tolist() == ["0.png", "1.png", "2.png"]
    assert graded["fluid_change"].isna().tolist() == [False, False, True]
    figures = graded.filter(like="fluid")
    np.testing.assert_allclose(served[list(figures)].astype(float), figures, atol=1e-5)
    page = client.post("/results", files=parts(sheet[:2], sheet)).json()["html"]
    assert f"{abs(model.predict(sheet[:2])['fluid_change'][0]):.1f} levels since the last" in page


def test_images_alone_are_nobodys_visits(client_of, model, sheet):
    answer = client_of(model).post("/predict", files=parts(sheet[:2])).json()
    assert [row["fluid_change"] for row in answer["rows"]] == [None, None]
    assert "warnings" not in answer


def test_an_image_that_the_sheet_lacks_is_named(client_of, model, sheet):
    answer = client_of(model).post("/predict", files=parts(sheet[:2], sheet[1:]))
    assert answer.status_code == 422
    assert answer.json()["detail"].startswith("0.png: each image must")


@pytest.fixture(scope="module", params=["views", "bag"])
def several(request, sheet, tiny_backbone, tmp_path_factory):
    """A model of two images a visit, its sheet, and its columns of images."""
    cases = sheet.assign(second=sheet["file"].str.replace(".png", "b.png"), dose=sheet.index % 5)
    for first, second in zip(cases["file"], cases["second"], strict=True):
        ImageOps.flip(Image.open(first)).save(second)
    images, options = ["file", "second"], {"image": "file,second", "features": "dose"}
    if request.param == "bag":
        cases = cases.assign(exam=cases.index)
        cases = cases.melt(["exam", "patient", "day", "fluid_left"], images, value_name="file_")
        cases = cases.rename(columns={"file_": "file"}).sort_values("exam", ignore_index=True)
        images, options = ["file"], {"image": "file", "bag": "exam"}
    options |= {"target": "fluid_left", "size": 32, "folds": 2, "visit": "day", "group": "patient"}
    out = tmp_path_factory.mktemp("models") / request.param
    return stairwise.fit(cases, backbone=tiny_backbone, out=out, **options), cases, images


def test_cases_of_several_images_are_followed_as_predict_follows_them(client_of, several):
    model, cases, images = several
    own, client = cases[cases["patient"] == 1], client_of(model, grade_unfamiliar=True)
    sent = parts({"file": own[images].to_numpy().ravel()}, cases)
    served = pd.DataFrame(client.post("/predict", files=sent).json()["rows"])
    graded = model.predict(own, grade_unfamiliar=True).filter(like="fluid_left")
    assert graded["fluid_left_change"].notna().sum() == 2
    np.testing.assert_allclose(served[list(graded)].astype(float), graded, atol=1e-5)
    page = client.post("/results", files=sent).json()["html"]
    assert "levels since the last" in page
    assert "upload-" not in page


def test_a_case_is_not_graded_from_some_of_its_images(client_of, several):
    """The other's path is a true one on the server, and must not be read either."""
    model, cases, _ = several
    answer = client_of(model).post("/predict", files=parts(cases[:1], cases))
    assert answer.status_code == 422
    assert "0b.png was not sent" in answer.json()["detail"]


def test_the_sides_swap_in_a_mirror_also_after_recalibration(model, sheet, tmp_path):
    options = {"allow_overlap": True, "resamples": 100}
    swapped = sheet[["patient", "day", "fluid_left", "fluid_right", "file"]]
    recalibrated = stairwise.recalibrate(
        model, swapped, target="fluid_left,fluid_right", out=tmp_path, **options
    )
    graded = recalibrated.predict([ImageOps.mirror(Image.open(path)) for path in sheet["file"]])
    assert (graded["fluid_left_predicted"] == sheet["fluid_right"]).mean() > 0.9
    assert (graded["fluid_right_predicted"] == sheet["fluid_left"]).mean() > 0.9


@pytest.mark.slow
def test_the_onnx_file_follows_a_course_as_predict_does(model, sheet, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    session = runtime.InferenceSession(stairwise.export(model, out=tmp_path / "m.onnx"))
    assert [each.name for each in session.get_inputs()] == ["image"]
    sides, last = ["fluid_right", "fluid_left"], {}
    graded = model.predict(sheet[:9].assign(fluid_left=sheet["fluid_left"].drop(1)))
    figures = list(graded.filter(regex="_(change|p_higher|p_lower|followup)$"))
    for _, visit in graded.groupby("day"):
        images = np.float32([np.asarray(Image.open(path))[None] / 255 for path in visit["file"]])
        names = [*figures, "fluid_rank", "fluid_p", "stairwise_state"]
        *found, ranks, p, state = session.run(names, {"image": images} | last)
        np.testing.assert_allclose(np.transpose(found), visit[figures], atol=2e-3)
        np.testing.assert_allclose(p, visit.filter(regex=r"fluid_p_\d"), atol=2e-3)
        assert ranks.tolist() == visit["fluid_predicted"].tolist()
        labels, gaps = visit[sides].to_numpy(np.float32), np.ones((3, 1), np.float32)
        last = {"last_state": state, "last_labels": labels, "gap": gaps}
        mirrored = session.run(
            [f"{side}_rank" for side in sides], {"image": images[..., ::-1].copy()}
        )
        assert (
            np.transpose(mirrored).tolist()
            == visit[[f"{x}_predicted" for x in sides[::-1]]].to_numpy().tolist()
        )
