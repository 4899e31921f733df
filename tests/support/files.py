"""Small chores on files."""

import shutil
import tarfile
from pathlib import Path


def pack(folder: Path, archive: Path, top: str | None = None) -> Path:
    """Write `folder` as a tar, under `top` or else its own name, with nothing of this machine."""

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        mtime = int(member.mtime)
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=mtime, deep=False)

    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w") as tar:
        tar.add(folder, top or folder.name, filter=anonymous)
    return archive


def into_tar(folder: Path, top: str | None = None) -> Path:
    """Replace the folder X with X.tar."""
    archive = pack(folder, folder.with_name(f"{folder.name}.tar"), top)
    shutil.rmtree(folder)
    return archive


def disk_usage(folder: Path) -> int:
    """The bytes that its files take up, not counting holes."""
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())
