"""Files that are just past one limit each. Most are small on disk: sparse, or compressed."""

import gzip
import io
import os
import struct
import subprocess
import tarfile
import zipfile
import zlib

from support.runs import write

MIB = 1 << 20
STORAGE = b"(U\x07storagectorch\nFloatStorage\nU\x010NK\x01tQ"


def tensor(shape):
    """The pickle of one stored element, broadcast to that shape."""
    sizes = b"".join(b"\x8a\x08" + struct.pack("<q", size) for size in shape)
    arguments = STORAGE + b"K\0(" + sizes + b"t(" + b"K\0" * len(shape) + b"t"
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + b"tR"


def state_dict(shape=(1,), extra=b"N"):
    return b"}(U\x05model}U\x01w" + tensor(shape) + b"sU\x05extra" + extra + b"u"


def torch_file(path, program):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("top/data.pkl", b"\x80\2" + program + b".", zipfile.ZIP_DEFLATED, 1)
        archive.writestr("top/data/0", bytes(4))
        archive.writestr("top/version", "3\n")
    return path


def many_objects(path):
    """It fills the memory that one file may take, from 30 KB."""
    return torch_file(path, b"N" + b"\x85" * 5_000_000)


def shared_lists(depth):
    """Each list holds the one before it twice, so the last has 2**depth paths to its leaf."""
    return b"]}U\x01w" + tensor([1]) + b"sa" + b"q\x000](h\x00h\x00e" * depth


def safetensors_file(path, entries):
    header = ("{" + ",".join(entries) + "}").encode()
    return write(path, struct.pack("<Q", len(header)) + header)


def empty_tensor(name, shape="0"):
    return f'"{name}":{{"dtype":"U8","shape":[{shape}],"data_offsets":[0,0]}}'


def sparse(path, start, size, end=b""):
    os.truncate(write(path, start), size)
    with path.open("ab") as file:
        file.write(end)
    return path


def zip_end(count, size):
    return struct.pack("<4s4x2H2I2x", b"PK\5\6", count % 65536, count % 65536, size, 30)


def zip_of_one_member(path, count, mode=0):
    """A directory that lists one empty, nameless member `count` times."""
    entry = struct.pack("<4sxB34xH4x", b"PK\1\2", 3, mode)
    return write(path, b"PK\3\4" + bytes(26) + entry * count + zip_end(count, len(entry) * count))


def header(name, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf()


def link(name, target, kind=tarfile.SYMTYPE):
    return header(name, type=kind, linkname=target)


def tar_gz(path, *parts):
    return write(path, gzip.compress(b"".join(parts) + bytes(1024), 1))


def tar_zst(path, *parts):
    """Each part is (bytes, how often). Frames may be joined, so a part is compressed only once."""

    def frame(content):
        return subprocess.run(["zstd", "-1"], input=content, capture_output=True, check=True).stdout

    return write(path, b"".join(frame(content) * count for content, count in parts))


def long_sparse_map(path):
    """GNU tar keeps a sparse member's map in its data, where no limit on headers applies."""
    count = 40 * MIB
    version = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": "1"}
    start = header("s", size=4 * count + 512, pax_headers=version) + b"%d\n" % count
    return tar_zst(path, (start, 1), (b"0\n0\n" * MIB, 40), (bytes(2048), 1))


def xz_with_dictionary(path, code):
    """`code` 30 asks for a dictionary of 128 MiB, and each 2 more for twice as much."""
    packed = subprocess.run(
        ["xz", "-0", "-T1"], input=header("f") + bytes(1024), capture_output=True, check=True
    )
    file = io.BytesIO(packed.stdout)
    block = packed.stdout[12:16] + bytes([code]) + packed.stdout[17:20]
    file.seek(12)
    file.write(block + struct.pack("<I", zlib.crc32(block)))
    return write(path, file.getvalue())
