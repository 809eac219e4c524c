import logging

import pytest

import giveortake as gt


@pytest.fixture
def read(tmp_path, caplog):
    """Read some text or bytes as a file. What was inferred is then in `caplog.text`."""
    caplog.set_level(logging.INFO, "giveortake")

    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return gt.read_table(tmp_path / "t.csv", **options)

    return read
