import base64
import io
import re
import shutil

import numpy as np
from PIL import Image

import stairwise


def test_the_gallery_has_a_heat_map_below_each_grey_image(image_study, tmp_path):
    folder = shutil.copytree(image_study.folder, tmp_path / "study")
    page = stairwise.report(folder, gallery=2).read_text("utf-8")
    pictures = re.findall(r'<img src="data:image/png;base64,([^"]+)"', page)
    assert len(pictures) == 2
    for picture in pictures:
        colour = np.ptp(Image.open(io.BytesIO(base64.b64decode(picture))), axis=2)
        above, below = np.split(colour, 2)
        assert above.max() == 0
        assert below.max() > 100
