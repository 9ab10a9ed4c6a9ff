import datetime as dt
import zipfile

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt

from stairwise._errors import StairwiseError
from stairwise._options import SheetOptions
from stairwise._sheets.sheet import read_sheet


def read(path, *named):
    return read_sheet(path, named, SheetOptions())


def save(path, rows, merge=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merge:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def save_formulas(path, values):
    with xlsxwriter.Workbook(path) as book:
        worksheet = book.add_worksheet()
        worksheet.write_row(0, 0, ["id", "x"])
        for row, value in enumerate(values, 1):
            worksheet.write(row, 0, f"p{row}")
            worksheet.write_formula(row, 1, f"={row}-1", None, value)
    return path


def test_a_formula_without_a_value_is_refused_only_where_it_is_used(tmp_path):
    empty = save(tmp_path / "a.xlsx", [["id", "x"], ["p1", "=-2"], ["p2", "=2"]])
    zeros = save_formulas(tmp_path / "b.xlsx", [0, 0])
    for path in (empty, zeros):
        with pytest.raises(StairwiseError, match="row 2, column 'x': a formula has no saved value"):
            read(path, "id", "x")
        sheet = read(path, "id")
        assert sheet.cells("id").tolist() == ["p1", "p2"]
        with pytest.raises(StairwiseError, match="no saved value"):
            sheet.cells("x")


def test_saved_values_of_formulas_are_read(tmp_path):
    path = save_formulas(tmp_path / "a.xlsx", [0, 1, "blank"])
    # This is how Excel saves a formula whose result is an empty text.
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v>blank</v>", b"<v></v>"))
    assert read(tmp_path / "b.xlsx", "x").cells("x").tolist() == ["0", "1", ""]


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    rows = [["Title"], ["image", "grade"], ["a", 2], ["b"], ["c"], ["d", 1], [], ["e", 0]]
    sheet = read(save(tmp_path / "a.xlsx", rows, ["A1:B1", "B3:B4", "A6:A7", "B6:B7"]), "grade")
    assert sheet.cells("grade").tolist() == ["2", "2", "", "1", "0"]
    assert sheet.typed["grade"].fillna(-1).tolist() == [2, 2, -1, 1, 0]
    assert not sheet.notes


def test_a_cell_merged_across_columns_gives_a_warning(tmp_path):
    sheet = read(save(tmp_path / "a.xlsx", [["left", "right"], [1]], ["A2:B2"]), "left")
    assert sheet.frame.to_numpy().tolist() == [["1", ""]]
    assert "merged across columns" in sheet.notes[0]


def test_escaped_control_characters_are_restored(tmp_path):
    path = save(tmp_path / "a.xlsx", [["text"], ["one_x000D_\ntwo"], ["tile_x0010_y0020.png"]])
    assert read(path, "text").cells("text").tolist() == ["one\r\ntwo", "tile_x0010_y0020.png"]


def test_an_xls_file_is_read(tmp_path):
    book = xlwt.Workbook()
    book.add_sheet("notes").write(0, 0, "read me")
    worksheet = book.add_sheet("labels")
    for column, title in enumerate(["id", "grade", "day"], 1):
        worksheet.write(2, column, title)
    worksheet.write(3, 1, "007")
    worksheet.write(4, 1, "Zoë")
    worksheet.write_merge(3, 4, 2, 2, 2)
    worksheet.write(3, 3, dt.date(2024, 2, 1), xlwt.easyxf(num_format_str="DD/MM/YYYY"))
    book.save(tmp_path / "a.xls")
    sheet = read(tmp_path / "a.xls", "id", "grade")
    assert sheet.frame.to_numpy().tolist() == [["007", "2", "2024-02-01"], ["Zoë", "2", ""]]
    assert sheet.lines.tolist() == [4, 5]


def test_an_ods_file_is_read(tmp_path):
    frame = pd.DataFrame({"id": ["007", "NA"], "grade": [2, None], "dose": [1.234, 5]})
    frame.to_excel(tmp_path / "a.ods", index=False, startrow=1)
    sheet = read(tmp_path / "a.ods", "id")
    assert sheet.frame.to_numpy().tolist() == [["007", "2", "1.234"], ["NA", "", "5"]]
