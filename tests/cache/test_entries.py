"""The store itself: anything that goes wrong with it costs a compile at most."""

import errno
import os
import stat

import pytest

from tilefoundry._jit import cache

CODE = b"machine code" * 10


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEFOUNDRY_CACHE_DIR", str(tmp_path / "new" / "cache"))
    monkeypatch.setattr(cache, "_memory", type(cache._memory)())
    monkeypatch.setattr(cache, "_counts", type(cache._counts)())
    return cache.directory()


def compiles(name="a"):
    """Whether a process that has only the disk would have to compile `name`."""
    cache._memory.clear()
    before = cache.stats().compiles
    assert cache.fetch([name], lambda: CODE + name.encode()) == CODE + name.encode()
    return cache.stats().compiles > before


def test_counts_and_clearing(folder):
    assert compiles() and not compiles()
    cache.fetch(["a"], None)
    assert cache.stats() == cache.Stats(compiles=1, disk_hits=1, memory_hits=1)
    cache.clear()
    assert not list(folder.iterdir()) and cache.stats().compiles == 0
    assert compiles()


def test_another_version_is_another_entry(monkeypatch):
    compiles()
    monkeypatch.setattr(cache, "VERSION", "0.0.0.other")
    assert compiles()


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:32], lambda b: b[:-1], lambda b: b[:40] + b"?" + b[41:]]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiles() and not compiles()


def test_an_entry_under_another_name_is_not_used(folder):
    compiles("a"), compiles("b")
    first, second = folder.iterdir()
    first.write_bytes(second.read_bytes())
    assert compiles("a") + compiles("b") == 1


# The errors are injected, because permissions do not stop root.
@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC, errno.EACCES])
@pytest.mark.parametrize("calls", [("open", "utime", "mkdir", "chmod"), ("replace",)])
def test_a_full_or_read_only_disk(folder, monkeypatch, number, calls):
    def fail(*args, **kwargs):
        raise OSError(number, os.strerror(number))

    compiles("old")
    with monkeypatch.context() as patch:
        for call in calls:
            patch.setattr(os, call, fail)
        assert not compiles("old") and compiles("new") and compiles("new")
    assert len(list(folder.iterdir())) == 1


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "new").write_text("a file is in the way")
    assert compiles() and compiles()
    cache.clear()


def test_the_folder_is_private(folder):
    previous = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(previous)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]
    folder.chmod(0o755)
    assert not compiles() and stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_a_folder_that_others_can_write_is_not_used(folder):
    compiles()
    folder.chmod(0o777)
    assert compiles()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
def test_another_users_folder_is_not_used(folder):
    compiles()
    os.chown(folder, 12345, -1)
    assert compiles()


def test_the_size_is_bounded_and_old_files_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "DISK_LIMIT", 2000)
    compiles("kept")
    draft = folder / "draft-of-a-killed-writer"
    draft.write_bytes(b"x" * 100)
    os.utime(draft, (0, 0))
    for number in range(200):
        compiles(str(number))
    slack = cache._WRITES_BETWEEN_TRIMS * (len(CODE) + 40)
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 2000 + slack
    assert not draft.exists() and not compiles("199")
