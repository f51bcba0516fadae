"""Decoding delimited text, and splitting it into fields."""

import csv
import io

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_files import read_frame, write_rows

from nearkin.files.read import FileReader, read_table
from nearkin.files.source import ReadOptions

CELLS = st.text(st.sampled_from('ab7 ,;"\n\ré'), min_size=1).filter(str.strip)  # blank rows are skipped
ALL_ROWS = {"header_row": 1, "extra_header_rows": 0, "footer_rows": 0}


def read_in_chunks(path, chunk_bytes, **options):
    return pl.concat(chunk.frame for chunk in FileReader(str(path), ReadOptions(**options), chunk_bytes).iter_chunks())


@pytest.mark.parametrize("separator", ["\t", ";"])
def test_the_separator_of_a_wide_file_is_detected(separator, rng, tmp_path):
    pl.DataFrame(rng.random((30, 900))).write_csv(tmp_path / "t", separator=separator, decimal_comma=separator == ";")
    assert read_frame(tmp_path / "t").shape == (30, 900)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=12), st.sampled_from([",", ";", "\t"]))
def test_arbitrary_text_round_trips(tmp_path, rows, separator):
    pl.DataFrame(rows, ["a", "b"], orient="row").write_csv(tmp_path / "t", separator=separator)
    for chunk_bytes in (None, 16):
        assert read_in_chunks(tmp_path / "t", chunk_bytes, sep=separator, **ALL_ROWS).rows() == rows


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("chunk_bytes", [None, 97, 256])
def test_inch_marks_do_not_open_a_quoted_field(chunk_bytes, line_end, tmp_path):
    rows = [['a 5" nail' if index % 7 == 0 else '"one\ntwo, ""three"""', str(index)] for index in range(60)]
    text = line_end.join(["item,n", *map(",".join, rows)])
    (tmp_path / "t.csv").write_bytes(text.encode())
    expected = list(map(tuple, csv.reader(io.StringIO(text, newline=""))))[1:]
    assert read_in_chunks(tmp_path / "t.csv", chunk_bytes).rows() == expected


def test_only_the_spaces_around_quoted_fields_are_dropped(tmp_path):
    (tmp_path / "t.csv").write_text('code,note,n\n  A1, "x, y" ,1\n  B2,"He said, ""hi""",2\n')
    assert read_frame(tmp_path / "t.csv").rows() == [("  A1", "x, y", "1"), ("  B2", 'He said, "hi"', "2")]


@pytest.mark.parametrize("cell", ["x^2", "x\x01", "xڜ", "(µ/ý", "BM", "PK"])
def test_text_that_starts_like_a_compressed_stream_is_text(cell, tmp_path):
    write_rows(tmp_path / "t.csv", [["term", "n"], [cell, 1], ["y", 2]])
    assert read_frame(tmp_path / "t.csv")["term"].to_list() == [cell, "y"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("word", ["✓", "ΔT", "µ", "東京", "plain", "+AGE-", "<meta charset=cp1251>é", "\x1b$Bé"])
def test_unicode_is_read_without_a_notice(word, encoding, tmp_path):
    (tmp_path / "t.csv").write_text("word,n\n" + "".join(f"{word},{index}\n" for index in range(30)), encoding)
    source = read_table(str(tmp_path / "t.csv"), ReadOptions())
    assert (source.frame["word"].unique().to_list(), source.notices) == ([word], [])


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Köln", "Zürich"]),
        ("cp1252", ["£5", "£6"]),
        ("cp1252", ["°C", "µg"]),
        ("cp1252", ["café", "naïve"]),
        ("cp1250", ["Łomża", "Elbląg"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("cp932", ["東京", "大阪"]),
    ],
)
def test_a_guessed_code_page_is_shown_with_a_word(encoding, words, tmp_path, capsys):
    (tmp_path / "t.csv").write_text("word;n\n" + "".join(f"{words[n % 2]};{n}\n" for n in range(30)), encoding)
    assert read_frame(tmp_path / "t.csv")["word"][:2].to_list() == words
    message = capsys.readouterr().err
    assert "--encoding" in message and words[0] in message
    read_frame(tmp_path / "t.csv", encoding=encoding)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16"])
@pytest.mark.parametrize("chunk_bytes", [None, 50_000])
def test_the_encoding_is_found_after_a_long_ascii_start(encoding, chunk_bytes, tmp_path):
    (tmp_path / "t.csv").write_text("town,n\n" + "Bonn,1\n" * 60_000 + "Zürich,2\n", encoding)
    assert read_in_chunks(tmp_path / "t.csv", chunk_bytes).row(-1) == ("Zürich", "2")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.tsv", "who\nLi, B\nKo, C\n", {"who": ["Li, B", "Ko, C"]}),
        ("t.tsv", "p\tq\na, b\tc, d\ne, f\tg, h\n", {"p": ["a, b", "e, f"], "q": ["c, d", "g, h"]}),
        ("t.dat", "  x    y\n 1.5  -2\r\n10.5   3  \n", {"x": ["1.5", "10.5"], "y": ["-2", "3"]}),
        ("t.csv", "100 200\n300 400\n", {"column_1": ["100", "300"], "column_2": ["200", "400"]}),
        ("t.txt", "# run 7, second try\n# x y\n1e3 2\n3e3 4\n", {"x": ["1e3", "3e3"], "y": ["2", "4"]}),
        ("t.txt", "# a long comment here\n1 2\n3 5\n", {"column_1": ["1", "3"], "column_2": ["2", "5"]}),
        ("t.txt", "#x y z\n#m m/s s\n1 2 3\n4 6 5\n", {"#x": ["1", "4"], "y": ["2", "6"], "z": ["3", "5"]}),
        ("t.txt", "x y\n1,5 2,5\n3,5 4,5\n", {"x": ["1,5", "3,5"], "y": ["2,5", "4,5"]}),
        ("t.txt", "x\ty\n1\t\t2\n3\t4\n", {"x": ["1", "3"], "y": ["2", "4"]}),
        ("t.txt", "kind n\noak 1\nash 2\n", {"kind": ["oak", "ash"], "n": ["1", "2"]}),
        ("t.txt", '"who" "n"\n"Li,  B" 1\n"Ko, C" 2\n', {"who": ["Li,  B", "Ko, C"], "n": ["1", "2"]}),
        ("t.data", 'x   y\tcar\n1   2\t"a b"\n3   4\t"c"\n', {"x": ["1", "3"], "y": ["2", "4"], "car": ["a b", "c"]}),
        ("t.txt", "name\nJo Li\nAl Ko\n", {"name": ["Jo Li", "Al Ko"]}),
        ("t.txt", "mass\n17 kg\n18 kg\n", {"mass": ["17 kg", "18 kg"]}),
        ("t.txt", "amount\n1 234\n12 345\n", {"amount": ["1 234", "12 345"]}),
        ("t.txt", "day\n14 Mar 2020\n15 Mar 2020\n", {"day": ["14 Mar 2020", "15 Mar 2020"]}),
        ("t.csv", "sep=:\nx:y\n1:2\n", {"x": ["1"], "y": ["2"]}),
    ],
)
def test_fields_are_split(name, text, expected, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert read_frame(tmp_path / name).to_dict(as_series=False) == expected
