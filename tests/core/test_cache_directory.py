import sys

import pytest

from quantize.core.cache_directory import get_cache_directory


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports no modes")
@pytest.mark.parametrize("name", ["disk/home", "link"])
def test_ancestors_of_home_are_trusted_with_or_without_symlink(name, tmp_path, monkeypatch):
    home = tmp_path / "disk/home"
    home.mkdir(0o700, parents=True)
    home.parent.chmod(0o777)
    (tmp_path / "link").symlink_to(home)
    monkeypatch.setenv("HOME", str(tmp_path / name))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    monkeypatch.setenv("QUANTIZE_CACHE_DIR", "")
    assert get_cache_directory("some") == home.resolve() / ".cache/kmeans-quantize/some"
    home.chmod(0o777)
    assert get_cache_directory("some") is None
