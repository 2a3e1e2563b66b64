"""Small tables for the tests of reading."""


def column(cells, name="c"):
    return f"{name},n\n" + "".join(f"{cell},{row % 7}\n" for row, cell in enumerate(cells))
