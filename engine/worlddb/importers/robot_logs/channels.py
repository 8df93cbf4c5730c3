"""Decodes a channel's messages, and finds the text or the position in each by the names of its fields."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from mcap.records import Channel, Schema
from mcap_protobuf.decoder import DecoderFactory as ProtobufDecoders
from mcap_ros2.decoder import DecoderFactory as Ros2Decoders

from worlddb_ledger import InvalidInput

_BULK = {"images": re.compile(r"(Image|Video)$"), "point clouds": re.compile(r"PointCloud2?$")}
_TEXT_FIELDS = ("msg", "message", "text")
# Beside other fields, these hold such things as an image in base64.
_SOLE_TEXT_FIELDS = ("data", "value")
_STAMPS = {"header", "stamp", "timestamp"}
_UNREAD_NAMED = 100
_LEVEL_NAMES = ("debug", "info", "warn", "error", "fatal")
# Foxglove numbers its levels from 1, and ROS 2 by tens.
_LEVELS: dict[float, str] = {step * rank: name for step in (1, 10) for rank, name in enumerate(_LEVEL_NAMES, 1)}


class Text(NamedTuple):
    content: str
    level: str | None
    logger: str | None


class Pose(NamedTuple):
    position: list[float]
    frame: str | None


class Decoder:
    def __init__(self, channel: Channel, schema: Schema | None) -> None:
        self.topic: str = channel.topic
        self._type: str = schema.name if schema else ""
        self.unread = Counter[str]()
        self._decode: Callable[[bytes], Any] = json.loads
        # Why none of its messages is read, once that is known.
        self._passed_over = next((kind for kind, name in _BULK.items() if name.search(self._type)), None)
        self._is_typed = channel.message_encoding != "json"
        if self._is_typed and not self._passed_over:
            self._choose(channel.message_encoding, schema)

    def read(self, data: bytes) -> Text | Pose | str:
        """A string is the reason to skip the message."""
        if self._passed_over:
            return self._passed_over
        try:
            message = self._decode(data)
            found = _text_of(message) or _pose_of(message, is_named_pose="Pose" in self._type)
        # Each decoder fails in ways of its own.
        except Exception as error:
            raise InvalidInput(f"It cannot be decoded ({str(error)[:200] or type(error).__name__}).") from None
        if isinstance(found, Pose) and not all(map(math.isfinite, found.position)):
            return f"poses on {self.topic} that are not finite"
        if found:
            self.unread.update(f"{self.topic[:80]}.{name[:80]}" for name in _unread(message, found)[:_UNREAD_NAMED])
            return found
        reason = f"messages on {self.topic}, with no text or pose"
        if self._is_typed:
            self._passed_over = reason
        return reason

    def _choose(self, encoding: str, schema: Schema | None) -> None:
        try:
            decode = Ros2Decoders().decoder_for(encoding, schema) or ProtobufDecoders().decoder_for(encoding, schema)
        except Exception as error:
            self._passed_over = f"messages on {self.topic}, whose schema cannot be read ({str(error)[:200]})"
            return
        if decode is None:
            described = f"schema {schema.encoding}" if schema and schema.encoding else "no schema"
            self._passed_over = f"messages on {self.topic}, whose encoding is not read ({encoding}, {described})"
        else:
            self._decode = decode


def _text_of(message: object) -> Text | None:
    if isinstance(message, str):
        return Text(message, None, None)
    own = [name for name in _names(message) if name not in _STAMPS]
    for name in (*_TEXT_FIELDS, *(_SOLE_TEXT_FIELDS if len(own) == 1 else ())):
        if isinstance(content := _field(message, name), str):
            level = _field(message, "level")
            level = _LEVELS.get(level, str(level)) if isinstance(level, int | float) else level
            return Text(content, level.lower() if isinstance(level, str) else None, _string(message, "name"))
    return None


def _pose_of(message: object, *, is_named_pose: bool) -> Pose | None:
    # Odometry has its position at pose.pose.position.
    inner = message
    for name in ("pose", "pose", "position"):
        if (deeper := _field(inner, name)) is not None:
            inner = deeper
    # A bare x, y and z may as well be a velocity, and in ROS a list named position is the angles of joints.
    if inner is message and not is_named_pose:
        return None
    if isinstance(inner, list) and isinstance(message, dict):
        axes = inner
    else:
        axes = [_field(inner, "x"), _field(inner, "y"), *([] if (z := _field(inner, "z")) is None else [z])]
    if len(axes) not in (2, 3) or any(type(axis) not in (int, float) for axis in axes):
        return None
    frame = _string(message, "frame_id") or _string(_field(message, "header"), "frame_id")
    return Pose(list(map(float, axes)), frame)


def _unread(message: object, found: Text | Pose) -> list[str]:
    used = ("level", "name") if isinstance(found, Text) else ("pose", "position", "x", "y", "z", "frame_id", "header")
    names = [name for name in _names(message) if name not in used]
    if isinstance(found, Text):
        return [name for name in names if _field(message, name) not in (found.content, "", None)]
    outer = _field(message, "pose")
    return names + [name for each in (outer, _field(outer, "pose")) for name in _names(each) if name not in used]


def _names(message: Any) -> Collection[str]:
    """JSON gives a dict, protobuf a class with a descriptor, and ROS 2 a class with slots."""
    if isinstance(message, dict):
        return message.keys()
    names: Collection[str] = (
        message.DESCRIPTOR.fields_by_name if hasattr(message, "DESCRIPTOR") else getattr(message, "__slots__", ())
    )
    return names


def _field(message: object, name: str) -> Any:
    return message.get(name) if isinstance(message, dict) else getattr(message, name, None)


def _string(message: object, name: str) -> str | None:
    return value if isinstance(value := _field(message, name), str) and value else None
