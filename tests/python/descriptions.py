"""Reads the description of a .dgn file as docs/format.md gives it, with the backends' data that `inspect` omits."""

import io
import itertools
import struct

HEADER_BYTES = 128


def read_description(path):
    stream = io.BytesIO(path.read_bytes()[HEADER_BYTES:])

    def varint():
        value = 0
        for shift in itertools.count(0, 7):
            (byte,) = stream.read(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    def text():
        return stream.read(varint()).decode()

    def tree(before=None):
        match stream.read(1)[0]:
            case 3:
                zigzag = varint()
                return (zigzag >> 1) ^ -(zigzag & 1)
            case 4:
                return struct.unpack("<d", stream.read(8))[0]
            case 5:
                return text()
            case 6:
                items = []
                for _ in range(varint()):
                    items.append(tree(items[-1] if items else None))
                return items
            case 7:
                return {text(): tree() for _ in range(varint())}
            case 8:
                return {key: tree(value) for key, value in before.items()}
            case tag:
                return (None, False, True)[tag]

    return tree()
