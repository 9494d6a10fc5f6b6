"""Reading a file that a user gave."""

import gzip

import pytest

from wattsmith.core.errors import BadInput
from wattsmith.store.inputs import read_bytes

MIB = 2**20
BAD = {
    "empty": (b"", "is empty. Try again."),
    "large": (bytes(MIB + 1), "is over 1 MiB"),
    "large once unpacked": (gzip.compress(bytes(2 * MIB)), "is over 1 MiB"),
    "cut short": (gzip.compress(b"text")[:-6], "is a damaged gzip"),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_may_be_as_large_as_the_limit(tmp_path, pack):
    (tmp_path / "file").write_bytes(pack(bytes(MIB)))
    assert read_bytes(str(tmp_path / "file"), MIB) == bytes(MIB)


@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=BAD)
def test_bad_content_is_refused(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(BadInput, match=f"file {cause}"):
        read_bytes(str(tmp_path / "file"), MIB, "Try again.")


@pytest.mark.parametrize(("name", "cause"), [("", "is a folder"), ("absent", "cannot be read"), ("a\0", "NUL")])
def test_a_bad_path_is_refused(tmp_path, name, cause):
    with pytest.raises(BadInput, match=cause):
        read_bytes(f"{tmp_path}/{name}", MIB)
