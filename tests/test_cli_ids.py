import pytest

from gradcheck_ext._cli.ids import read_ids


@pytest.fixture
def read(tmp_path, capsys):
    def read(text):
        (tmp_path / "ids.csv").write_bytes(text.encode())
        return read_ids(str(tmp_path / "ids.csv")).tolist(), capsys.readouterr().err

    return read


@pytest.mark.parametrize(
    "text",
    [
        "item_id\n3\n17\n1200\n",
        '\ufeff# exported\r\n\r\n"Item ID",\r\n"3",\r\n17.0,\r\n,\r\n1200,\r\n',
        "商品\r3\r17\r1200\r",
        ";id\n;3\n;17\n;1200\n",
        "[\n  3,\n  17,\n  1200\n]\n",
        '{"ids": [3, "17", 1200.0]}',
        "[   3   17\n 1200]",
        "[3, 17,\n 1200,]",
        "3 17\n1200\n",
        "3, 17,\n1200\n",
        "3\t17\t1200\n",
    ],
)
def test_a_clear_list_needs_no_note(read, text):
    assert read(text) == ([3, 17, 1200], "")


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (",item\n0,3\n1,17\n", "item"),
        (",item_id\n0,3.0\n1,\n2,17.0\n", "item_id"),
        (",item_id\n9,3\n4,17\n", "item_id"),
        (",0\n0,3\n1,17\n", "0"),
        ("\t0\n0\t3\n1\t17\n", "0"),
        ('"","x"\n"1",3\n"2",17\n', "x"),
        (",Unnamed: 0,id\n0,0,3\n1,1,17\n", "id"),
        ('name;id;score\n"a;\nb";3;0,5\nc;17;1,5\n', "id"),
        ("id5\n3\n17\n", "id5"),
    ],
)
def test_the_column_that_was_taken_is_named(read, text, column):
    ids, err = read(text)
    assert ids == [3, 17] and f"line 1 is read as a header, with the ids under {column!r}" in err


@pytest.mark.parametrize(
    ("text", "ids", "words"),
    [
        ("0\n3\n17\n", [0, 3, 17], "line 1: 0 is read as an id; if it is the header"),
        (",0\n,3\n", [0, 3], "0 is read as an id"),
        ("3 17\n5 9\n", [3, 17, 5, 9], "each number in '3 17'"),
        ("1 200\n", [1, 200], "each number in '1 200'"),
        ("[[3, 17], [5, 9]]", [3, 17, 5, 9], "every number"),
    ],
)
def test_a_doubt_loses_no_id_and_is_told(read, text, ids, words):
    found, err = read(text)
    assert found == ids and words in err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user_id,item_id\n1,3\n", "line 1: several columns.*'user_id', 'item_id'"),
        ("id,count\n#N/A,3\n5,3\n", "several columns"),
        ("sku,count\nA17,3\n", "several columns"),
        (",count\n3,5\n17,2\n", "several columns.*without a name"),
        (",0,1\n0,3,17\n", "several columns"),
        ("\n0,3\n1,17\n", "line 2.*several columns"),
        ("3\t5\n17\t2\n", "line 1.*several columns"),
        ("1,234\n", "line 1.*thousands"),
        ("3\n1,234\n", "line 2.*thousands"),
        ("3, 1,234, 5\n", "line 1: '1,234'.*thousands"),
        ("1\u00a0234\n", "thousands"),
        ("3\n1.234\n", "line 2.*thousands"),
        ('id\n3\n"1,234"\n', "line 3.*thousands"),
        ("id\n3\n1,234\n", "line 3.*thousands"),
        ("id,name\n3,a\n,b\n", "line 3: '' is not an id"),
        ("id\n3\nid\n5\n", "line 3"),
        ('id\n"3\n', "line 2 is not CSV"),
        ("NaN\n3\n", "line 1: 'NaN'"),
        ("ids: 3\n17\n", "line 1"),
        ("[\n  3,\n  17", "line 3: the JSON is cut short"),
        ("[3, true]", "item 2: 'true'"),
        ("[3, 1.5]", "item 2: '1.5'"),
        ('[{"id": 3}]', "item 1"),
        ('{"0": 3, "1": 17}', "not one list"),
        ('{"ids": [3], "ids": [17]}', "not one list"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(read, text, cause):
    with pytest.raises(ValueError, match=f"ids.csv.*{cause}"):
        read(text)


@pytest.mark.parametrize("text", ["3{0}17\n", "{0}\n3\n17{0}\n", "id{0}\n3{0}\n17\n"])
@pytest.mark.parametrize("filler", [",", " ", "; "])
def test_a_long_run_of_separators(read, text, filler):
    """Quadratic work on a million of them would never end."""
    assert read(text.format(filler * 10**6))[0] == [3, 17]
