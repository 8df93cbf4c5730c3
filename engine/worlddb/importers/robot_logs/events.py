"""Turns a recording's logs and strings into events, each with the pose that the robot then had."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import IO, Any

import msgspec
from blake3 import blake3
from mcap.records import Channel, Message, Schema

from worlddb.importers.records import Changed, Record, Settings, attempt, of_messages
from worlddb.importers.robot_logs.channels import Decoder, Pose, Text
from worlddb.importers.robot_logs.container import Attached, Container, Damage
from worlddb.importers.robot_logs.timeline import LAST_TIME_NS, Said, Timeline
from worlddb_ledger import InvalidInput, OnProgress

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_REPORT_BYTES = 2**22
_NOT_CHOSEN = "messages on topics that were not chosen"
# These say where the robot should be, and not where it is.
_WISHED_POSE = re.compile(r"goal|target|setpoint|waypoint|initial_?pose", re.IGNORECASE)


def read_recording(file: IO[bytes], settings: Settings, progress: OnProgress) -> Iterator[Record]:
    container = Container(file)
    with closing(Timeline()) as timeline:
        scan = _Scan(timeline, settings)
        yield from scan.run(container, progress)
        pose_topic = scan.choose_pose_topic()
        rate, slots = settings.rate and Fraction(str(settings.rate)), dict[str, int]()
        for said in timeline.texts():
            if rate:
                # Counted from 1970, so that a recording which has grown keeps the same messages.
                slot = said.time_ns * rate // 10**9
                if slots.get(said.topic) == slot:
                    scan.skipped["messages over the rate"] += 1
                    continue
                slots[said.topic] = slot
            pose = timeline.latest_pose(pose_topic, said.time_ns) if pose_topic else None
            yield attempt(_place(said.topic, said.time_ns), _as_event, said, pose, settings)
    yield Record(skipped=scan.skipped, is_cut_off=container.is_cut_off, unread=scan.unread)


class _Scan:
    """One pass over the file, which fills the timeline and counts the rest."""

    def __init__(self, timeline: Timeline, settings: Settings) -> None:
        self._timeline, self._settings = timeline, settings
        self._schemas: dict[int, Schema] = {}
        self._decoders: dict[int, Decoder] = {}
        self._poses = Counter[str]()
        self.skipped = Counter[str]()

    @property
    def unread(self) -> Counter[str]:
        return sum((decoder.unread for decoder in self._decoders.values()), Counter[str]())

    def run(self, container: Container, progress: OnProgress) -> Iterator[Record]:
        """Yield the bad records."""
        reported = 0
        for offset, item in container.items():
            if isinstance(item, Message):
                yield from self._take(item, offset)
            elif isinstance(item, Schema):
                self._schemas[item.id] = item
            elif isinstance(item, Channel) and item.id not in self._decoders:
                self._decoders[item.id] = Decoder(item, self._schemas.get(item.schema_id))
            elif isinstance(item, Attached):
                self.skipped["attachments"] += 1
            elif isinstance(item, Damage):
                yield Record(f"Byte {offset:,}", problem=f"{item.cause} {item.remedy}")
            if offset - reported >= _REPORT_BYTES:
                progress("checking", reported := offset, container.size)
        present = {decoder.topic for decoder in self._decoders.values()}
        if absent := set(self._settings.topics) - present:
            raise InvalidInput(f"The recording has no topic {min(absent)!r}. Its topics are: {_listed(present)}.")

    def choose_pose_topic(self) -> str:
        """Poses of two topics are seldom in one frame, so they are never mixed. Empty means none."""
        chosen = self._settings.pose_topic
        if chosen is None:
            named = [topic for topic in self._poses if topic in self._settings.topics]
            likely = named or [topic for topic in self._poses if not _WISHED_POSE.search(topic)]
            if len(likely) > 1:
                raise InvalidInput(
                    f"Several topics have poses: {_listed(likely)}. "
                    "Say which is the robot's with --pose-topic NAME, or give --pose-topic '' for none."
                )
            chosen = likely[0] if likely else ""
        elif chosen and chosen not in self._poses:
            raise InvalidInput(f"There are no poses on {chosen!r}. The topics with poses are: {_listed(self._poses)}.")
        self.skipped.update({f"poses on {topic}": count for topic, count in self._poses.items() if topic != chosen})
        return chosen

    def _take(self, message: Message, offset: int) -> Iterator[Record]:
        if (decoder := self._decoders.get(message.channel_id)) is None:
            yield Record(f"Byte {offset:,}", problem="A message here has no channel. Copy the file again.")
            return
        topic, topics = decoder.topic, self._settings.topics
        is_chosen = not topics or topic in topics or topic == self._settings.pose_topic
        try:
            if message.log_time > LAST_TIME_NS:
                raise InvalidInput("Its log time is after the year 2262.")
            found = decoder.read(message.data)
            if isinstance(found, Pose):
                self._timeline.add(topic, message.log_time, found)
                self._poses[topic] += 1
            elif not is_chosen:
                self.skipped[_NOT_CHOSEN] += 1
            elif isinstance(found, Text) and found.content.strip():
                self._timeline.add(topic, message.log_time, found)
            else:
                self.skipped[found if isinstance(found, str) else "empty messages"] += 1
        # JSON can spell half of a character, which cannot be stored.
        except (InvalidInput, UnicodeError) as error:
            if is_chosen or (topic in self._poses and self._settings.pose_topic is None):
                remedy = "Choose other topics with --topic and --pose-topic."
                yield Record(_place(topic, message.log_time), problem=f"{error} {remedy}")
            else:
                self.skipped[_NOT_CHOSEN] += 1


def _as_event(said: Said, latest: tuple[int, Pose] | None, settings: Settings) -> Record:
    metadata: dict[str, Any] = {"topic": said.topic, "level": said.text.level, "logger": said.text.logger}
    if latest is not None:
        time_ns, pose = latest
        metadata |= {"pose": pose.position, "pose_frame": pose.frame, "pose_age_s": (said.time_ns - time_ns) / 1e9}
    # Stored keys are made from this. It leaves out the pose, which a longer recording or another option may change.
    identity = [said, settings.defaults.get("speaker"), settings.defaults.get("session")]
    record = of_messages(
        said.text.content,
        settings,
        at=_EPOCH + timedelta(microseconds=said.time_ns // 1_000),
        key=f"mcap-{blake3(msgspec.msgpack.encode(identity)).hexdigest(12)}",
        metadata={name: value for name, value in metadata.items() if value is not None},
    )
    record.changed = Changed.SAME_MESSAGE
    return record


def _place(topic: str, time_ns: int) -> str:
    return f"Message on {topic[:200]} at log time {time_ns}"


def _listed(topics: Iterable[str]) -> str:
    return ", ".join(sorted(topics))[:2_000] or "none"
