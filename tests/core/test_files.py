import pytest

from sartor_core.files import replacing


def test_a_link_stays_and_its_file_is_replaced(tmp_path):
    (tmp_path / "real").write_text("old")
    (link := tmp_path / "link").symlink_to("real")
    with replacing(link) as draft:
        draft.write_text("new")
    assert (link.is_symlink(), (tmp_path / "real").read_text()) == (True, "new")


def test_a_failed_write_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
