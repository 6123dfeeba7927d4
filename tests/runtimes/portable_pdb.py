"""Writes a PDB for an assembly that comes without one."""

import struct

CODE_VIEW = struct.pack("<HHI", 0x100, 0x504d, 2)  # the version and type of its debug entry


def compressed(number):
    return struct.pack(">I", 0xc000_0000 | number)


def write(assembly, source, lines):
    """`lines` maps a method's row to an IL offset and its line. All other IL is hidden."""
    image = assembly.read_bytes()
    entry = image.index(CODE_VIEW)
    [record] = struct.unpack_from("<I", image, entry + 16)
    identity = image[record + 4:record + 20] + image[entry - 4:entry]

    blobs = bytearray(1)

    def blob(data):
        blobs.extend(compressed(len(data)) + data)
        return len(blobs) - 4 - len(data)

    documents = struct.pack("<4H", blob(b"/" + compressed(blob(source.encode()))), 0, 0, 0)
    methods = bytearray(4 * max(lines))
    for row, (offset, line) in lines.items():
        points = b"".join(map(compressed, [0, offset, 0, 9, line, 1, 1, 0, 0]))
        struct.pack_into("<2H", methods, 4 * (row - 1), 1, blob(points))
    tables = struct.pack("<I4B2Q2I", 0, 2, 0, 0, 1, 3 << 0x30, 0, 1, max(lines))

    streams = {b"#Pdb\0\0\0\0": identity + bytes(12), b"#~\0\0": tables + documents + methods,
               b"#Blob\0\0\0": blobs}
    head = struct.pack("<4s2H2I12s2H", b"BSJB", 1, 1, 0, 12, b"PDB v1.0", 0, len(streams))
    start = len(head) + sum(8 + len(name) for name in streams)
    for name, data in streams.items():
        head += struct.pack("<2I", start, len(data)) + name
        start += len(data)
    assembly.with_suffix(".pdb").write_bytes(head + b"".join(streams.values()))
