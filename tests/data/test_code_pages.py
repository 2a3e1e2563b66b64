"""A file's encoding is found, or reading stops and shows the choices."""

import unicodedata

import pytest
from polars.testing import assert_frame_equal
from table_samples import column

from downslope.data.files import streams


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp949", "지역,기온\n서울,1.5\n부산,2\n대구,3\n"),
        ("cp932", "地域,気温\n東京,1.5\nさっぽろ,2\nナゴヤ,3\n"),
        ("cp1252", "ville,température\nMálaga,1.5\nKöln,2\nSão Paulo,3\n"),
        ("utf-8", "город,气温\n😀,1.5\n㎡,2\né,3\n"),
    ],
)
def test_encodings(read, encoding, text):
    table = read(text.encode(encoding))
    assert table.schema.encoding == encoding
    assert table.raw.write_csv() == text
    assert_frame_equal(read(unicodedata.normalize("NFD", text)).frame, table.frame)


def test_encoding_option(read):
    content = "город,n\nКазань,1\n".encode("koi8-r")
    assert read(content, encoding="KOI8-R").frame["город"][0] == "Казань"
    with pytest.raises(ValueError, match=r"not all of it is utf-8 text.*`encoding`"):
        read(content, encoding="utf8")


@pytest.mark.parametrize("others", [0, 3, 3000])
@pytest.mark.parametrize("text", ["Łódź", "≥50", "α", "✓", "µg/m³", "é", "£", "서울", "😀", "\x01"])
def test_utf_8_is_always_utf_8(read, text, others):
    content = column(["Lima"] * others + [text] * 2)
    korean = read(column(["서울", "부산"]).encode("cp949")).schema
    assert read(content).raw["c"][-1] == read(content, schema=korean).raw["c"][-1] == text


@pytest.mark.parametrize(("others", "repeats"), [(1, 1), (3000, 1), (0, 3000)])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("cp1252", text) for text in ("São Paulo", "SÃO PAULO", "it’s", "25°C", "Conceição")),
        *(("cp1252", text) for text in ("µg/m³", "Größe", "École", "½", "España", "a – b")),
        *(("cp1252", text) for text in ("°C µm", "±SD °F", "à", "Età", "MÜNCHEN", "Peña Muñoz")),
        ("cp1250", "Łódź Kraków Gdańsk Wrocław"),
        ("cp1251", "Москва Казань"),
        ("gb18030", "北京 上海 城市 温度"),
        *(("cp932", text) for text in ("佐藤 田中", "男 女", "さっぽろ", "1200円 男性")),
        *(("cp949", text) for text in ("남", "예 아니오", "김철수", "기온(℃)")),
    ],
)
def test_code_pages(read, encoding, text, others, repeats):
    table = read(column(["Lima"] * others + [text] * repeats).encode(encoding))
    assert (table.schema.encoding, table.raw["c"][-1]) == (encoding, text)


@pytest.mark.parametrize("sign", "£€¥")
def test_prices_in_windows_1252(read, sign):
    table = read(column(f"{sign}{price}" for price in range(100, 2100)).encode("cp1252"))
    assert table.frame["c"].to_list() == list(range(100, 2100))


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("cp932", text) for text in ("男", "ﾄｳｷｮｳ", "A型", "円", "年")),
        *(("cp949", "A형"), ("euc_jis_2004", "佐藤 田中")),
        *(("mac-roman", text) for text in ("München", "Köln", "Café", "Grönland", "São")),
    ],
)
def test_readings_that_tie_are_shown(read, encoding, text):
    content = column([text]).encode(encoding)
    with pytest.raises(ValueError, match=f"`encoding` {encoding} gives '{text}'") as stop:
        read(content)
    assert "`encoding` cp1252 gives" in str(stop.value)
    trained = read(content, encoding=encoding).schema
    assert read(content, schema=trained).raw["c"][0] == text


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "São Paulo"), ("cp949", "서울 부산"), ("utf-8", "Łódź")]
)
def test_the_first_accent_comes_late(read, monkeypatch, encoding, text):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1000)
    cells = (["Lima"] * 500 + [text]) * 2
    assert read(column(cells).encode(encoding)).frame["c"].to_list() == cells


@pytest.mark.parametrize("encoding", ["utf-8", "cp949"])
def test_a_chunk_may_end_in_half_a_character(read, monkeypatch, encoding):
    text = column(["서울 부산 대구 인천"] * 9)
    for size in range(6 if encoding == "utf-8" else 16, 40):
        monkeypatch.setattr(streams, "CHUNK_BYTES", size)
        assert read(text.encode(encoding)).raw.write_csv() == text


def test_utf_8_with_a_stray_byte_stops(read):
    with pytest.raises(ValueError, match="`encoding`"):
        read(column(["Zürich", "Málaga"] * 9).encode() + b"caf\xe9,1\n")


@pytest.mark.parametrize(
    ("encoding", "text", "euro"),
    [("cp950", "台北 高雄 價格 城市 溫度", b"\xa3\xe1"), ("cp936", "北京 上海 城市 温度", b"\x80")],
)
def test_chinese_with_the_euro_sign_of_windows(read, encoding, text, euro):
    content = column([text, "5@"]).encode(encoding).replace(b"@", euro)
    for table in (read(content), read(content, encoding=encoding)):
        assert table.raw["c"].to_list() == [text, "5€"]
