import pytest

from downslope.data.tables import ReadOptions, read_table


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "표 [1]*.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(file):
    def run(content, target=None, schema=None, task=None, **options):
        asked = ReadOptions(**options)
        return read_table(file(content), asked, target=target, schema=schema, task=task)

    return run
