"""Importing MCAP, from files that the mcap and rosbags libraries write."""

import io
import json
import random
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.wrappers_pb2 import DoubleValue, StringValue
from mcap.writer import CompressionType, Writer
from mcap_protobuf.writer import Writer as ProtobufWriter
from mcap_ros2.writer import Writer as Ros2Writer
from rosbags import rosbag2
from rosbags.typesys import Stores, get_typestore
from typer.testing import CliRunner

from worlddb import InvalidInput
from worlddb.importers.driver import stage
from worlddb.surfaces.cli import app

START = datetime(2026, 2, 3, 11, tzinfo=UTC)
SECOND = 10**9
T0 = int(START.timestamp()) * SECOND
ROS = get_typestore(Stores.ROS2_JAZZY)


def json_log(messages, **options):
    """Each message is a topic, seconds from the start, and a value or its bytes."""
    writer, channels = Writer(buffer := io.BytesIO(), **options), {}
    writer.start()
    for topic, seconds, value in messages:
        if topic not in channels:
            channels[topic] = writer.register_channel(topic, "json", 0)
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        writer.add_message(channels[topic], T0 + round(seconds * SECOND), data, 0)
    writer.finish()
    return buffer.getvalue()


@pytest.fixture
def load(db, tmp_path):
    def load(data, world="r", **options):
        (file := tmp_path / "run.mcap").write_bytes(data)
        return db.world(world).import_file(file, **options)

    return load


def stored(db, world="r", **keywords):
    return db.world(world).list(order_by="at", limit=10_000, **keywords).nodes


def texts(db, world="r", **keywords):
    return [node.text for node in stored(db, world, **keywords)]


def poses(db, world="r"):
    return [node.metadata.get("pose") for node in stored(db, world)]


def test_a_bag_from_rosbags_gives_events_with_the_pose_of_their_time(db, load, tmp_path):
    def make(name, *fields):
        return ROS.types[name.replace("/", "/msg/")](*fields)

    stamp = make("builtin_interfaces/Time", 0, 0)
    header, still = make("std_msgs/Header", stamp, "map"), make("geometry_msgs/Vector3", 0, 0, 0)

    def odometry(x):
        point, turn = make("geometry_msgs/Point", x, 2, 0), make("geometry_msgs/Quaternion", 0, 0, 0, 1)
        pose = make("geometry_msgs/PoseWithCovariance", make("geometry_msgs/Pose", point, turn), np.zeros(36))
        twist = make("geometry_msgs/TwistWithCovariance", make("geometry_msgs/Twist", still, still), np.zeros(36))
        return make("nav_msgs/Odometry", header, "base", pose, twist)

    pixels, angles = np.zeros(12, np.uint8), np.ones(2)
    # One topic after another, so that the file is not in order of time.
    topics = {
        "/rosout": [(2.5, make("rcl_interfaces/Log", stamp, 30, "planner", "Path blocked", "a.cpp", "plan", 7))],
        "/seen": [(at, make("std_msgs/String", text)) for at, text in [(0, "Awake"), (4, "Röd mugg"), (5, " ")]],
        "/odom": [(x, odometry(x)) for x in range(1, 6)],
        "/camera": [(1, make("sensor_msgs/Image", header, 2, 2, "rgb8", 0, 6, pixels))] * 3,
        "/lidar": [(1, make("sensor_msgs/PointCloud2", header, 1, 1, [], False, 12, 12, pixels, True))] * 2,
        "/joints": [(1, make("sensor_msgs/JointState", header, ["a", "b"], angles, angles, angles))] * 2,
    }
    with rosbag2.Writer(tmp_path / "bag", version=9, storage_plugin=rosbag2.StoragePlugin.MCAP) as bag:
        for topic, messages in topics.items():
            connection = bag.add_connection(topic, kind := messages[0][1].__msgtype__, typestore=ROS)
            for seconds, message in messages:
                bag.write(connection, T0 + int(seconds * SECOND), ROS.serialize_cdr(message, kind))
    data = next((tmp_path / "bag").glob("*.mcap")).read_bytes()
    imported = load(data)
    assert (imported.added, imported.cut_off) == (3, False)
    assert imported.unread["/rosout.line"] == 1
    assert imported.reasons == {
        "empty messages": 1,
        "images": 3,
        "point clouds": 2,
        "messages on /joints, with no text or pose": 2,
    }
    awake, blocked, _ = stored(db)
    assert (awake.at, awake.metadata) == (START, {"topic": "/seen"})
    assert blocked.metadata == {
        **{"topic": "/rosout", "level": "warn", "logger": "planner"},
        **{"pose": [2, 2, 0], "pose_frame": "map", "pose_age_s": 0.5},
    }
    assert texts(db, where={"pose": {"$within": {"center": [4, 2], "radius": 0.5}}}) == ["Röd mugg"]
    head, again = db.head(), load(data)
    assert (again.added, again.duplicates, db.head()) == (0, 3, head)
    cut = load(data[: data.index("Röd".encode()) + 4], "cut")
    assert cut.cut_off and texts(db, "cut") == ["Awake", "Path blocked"]


def test_ros2_from_the_mcap_library_and_a_goal_is_not_where_the_robot_is(db, load):
    with Ros2Writer(buffer := io.BytesIO()) as writer:
        string, pose = (
            writer.register_msgdef(name, ROS.generate_msgdef(name, ros_version=2)[0])
            for name in ("std_msgs/msg/String", "geometry_msgs/msg/PoseStamped")
        )
        writer.write_message("/pose", pose, {"pose": {"position": {"x": 1.5, "y": -2.0}}}, T0)
        writer.write_message("/goal_pose", pose, {"pose": {"position": {"x": 90.0}}}, T0 + 1)
        writer.write_message("/say", string, {"data": "Docked"}, T0 + 123_456_789)
    assert load(buffer.getvalue()).reasons == {"poses on /goal_pose": 1}
    assert (texts(db), poses(db), stored(db)[0].at.microsecond) == (["Docked"], [[1.5, -2, 0]], 123_456)


def test_protobuf(db, load):
    file = descriptor_pb2.FileDescriptorProto(name="robot.proto", package="robot", syntax="proto3")
    kinds = descriptor_pb2.FieldDescriptorProto
    number, string = {"type": kinds.TYPE_DOUBLE}, {"type": kinds.TYPE_STRING}
    shapes = {
        "Point": {"x": number, "y": number, "z": number},
        "Located": {"frame_id": string, "position": {"type": kinds.TYPE_MESSAGE, "type_name": ".robot.Point"}},
        "Log": {"level": {"type": kinds.TYPE_INT32}, "message": string, "name": string},
    }
    for name, fields in shapes.items():
        shape = file.message_type.add(name=name)
        for place, (field, kind) in enumerate(fields.items(), 1):
            shape.field.add(name=field, number=place, **kind)
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    point, located, log = (message_factory.GetMessageClass(pool.FindMessageTypeByName(f"robot.{n}")) for n in shapes)
    with ProtobufWriter(buffer := io.BytesIO()) as writer:
        writer.write_message("/where", located(frame_id="map", position=point(x=3)), T0)
        writer.write_message("/velocity", point(x=9), T0 + 1)
        writer.write_message("/volts", DoubleValue(value=24), T0 + 2)
        writer.write_message("/log", log(), T0 + 3)
        writer.write_message("/log", log(level=4, message="Motor stalled"), T0 + SECOND)
        writer.write_message("/note", StringValue(value="Door open"), T0 + 2 * SECOND)
    assert load(buffer.getvalue()).skipped == 3
    assert (texts(db), poses(db)) == (["Motor stalled", "Door open"], [[3, 0, 0]] * 2)
    assert stored(db)[0].metadata["level"] == "error"


def test_json_of_several_shapes(db, load):
    values = ["one", {"data": "two"}, {"pose": [1, 2]}, {"text": "three", "level": "INFO"}, {"pose": [np.nan, 2]}]
    values += [{"msg": "four", "level": 30.0}, {"data": "aGk=", "format": "png"}, 7, None, [1, 2]]
    imported = load(json_log(("/all", at, value) for at, value in enumerate(values)), metadata={"site": "east"})
    assert imported.reasons == {"poses on /all that are not finite": 1, "messages on /all, with no text or pose": 4}
    assert (texts(db), poses(db)) == (["one", "two", "three", "four"], [None, None, [1, 2], [1, 2]])
    assert texts(db, where={"level": "info", "site": "east"}) == ["three"]
    assert texts(db, where={"level": "warn"}) == ["four"]


def test_other_encodings_and_attachments_are_counted(load):
    writer = Writer(buffer := io.BytesIO())
    writer.start()
    writer.add_message(
        writer.register_channel("/old", "ros1", writer.register_schema("a/B", "ros1msg", b"")), 1, b"x", 1
    )
    writer.add_attachment(0, 0, "map.png", "image/png", b"...")
    writer.finish()
    reasons = {"messages on /old, whose encoding is not read (ros1, schema ros1msg)": 1, "attachments": 1}
    assert load(buffer.getvalue()).reasons == reasons


def test_topics_and_a_rate_and_a_wider_import_adds_only_the_rest(db, load):
    ticks = [("/tick", tenth / 10, f"tick {tenth}") for tenth in range(30)]
    data = json_log([("/odom", 0, {"pose": [1, 2]}), *ticks, ("/say", 1, "hello"), ("/junk", 1, b"{")])
    imported = load(data, topics="/tick", rate=1)
    assert imported.reasons == {"messages on topics that were not chosen": 2, "messages over the rate": 27}
    assert (texts(db), poses(db)) == (["tick 0", "tick 10", "tick 20"], [[1, 2]] * 3)
    wider = load(data, topics=["/tick", "/say"], pose_topic="")
    assert (wider.added, wider.duplicates) == (28, 3)


def test_equal_messages_are_all_kept_and_so_are_another_robots(load):
    data = json_log([("/say", 0, "beep")] * 3)
    assert [load(data).added, load(data).added, load(data, speaker="rover-3").added] == [3, 0, 3]


def test_two_pose_topics_are_never_mixed(db, load):
    data = json_log([("/odom", 0, {"pose": [1, 1]}), ("/amcl", 1, {"pose": [5, 5]}), ("/say", 2, "here")])
    with pytest.raises(InvalidInput, match=r"/amcl, /odom.*--pose-topic"):
        load(data)
    assert load(data, pose_topic="/odom").reasons == {"poses on /amcl": 1}
    load(data, "named", topics=["/say", "/amcl"])
    assert (poses(db), poses(db, "named")) == ([[1, 1]], [[5, 5]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topics": ["say"]}, "no topic 'say'. Its topics are: /say"),
        ({"topics": []}, "Give names"),
        ({"topics": 3}, "Give names"),
        ({"pose_topic": "/say"}, "no poses on '/say'"),
        ({"rate": 0}, "positive number"),
        ({"rate": "1"}, "positive number"),
    ],
)
def test_a_bad_option_names_the_fix(load, options, message):
    with pytest.raises(InvalidInput, match=message):
        load(json_log([("/say", 0, "hello")]), **options)


def test_other_files_are_not_taken_for_recordings(load):
    with pytest.raises(InvalidInput, match="are for MCAP"):
        load(b"Some notes.", rate=1)
    with pytest.raises(InvalidInput, match="rosbags-convert"):
        load(b"#ROSBAG V2.0\nE\0\0\0")


@pytest.mark.long
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("tail", [b"", bytes(4096)], ids=["ends", "zeros"])
def test_a_cut_at_any_byte_gives_exactly_the_whole_messages(chunked, tail):
    said = [f"message {number}" for number in range(4)]
    options = {"compression": CompressionType.NONE, "chunk_size": 100, "use_chunking": chunked}
    data = json_log([("/say", at, text) for at, text in enumerate(said)], **options)
    for size in range(8 if tail else 1, len(data)):
        with stage(io.BytesIO(data[:size] + tail)) as staged:
            found = [record.events[0].text for batch in staged._batches() for record in batch]
            assert staged._is_cut_off and found == [text for text in said if f'"{text}"'.encode() in data[:size]], size


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_a_recording_that_grows_adds_only_what_is_new(db, load, compression):
    noise = random.Random(1)
    messages = [("/say", at, {"text": f"line {at}", "noise": noise.randbytes(4000).hex()}) for at in range(100)]
    # It is all one chunk. The pose is written last, and belongs to messages that are stored by then.
    data, total = json_log([*messages, ("/odom", 50, {"pose": [1, 2]})], compression=compression), 0
    for share in (0.3, 0.6, 0.9, 1):
        imported = load(data[: int(len(data) * share)])
        assert imported.added and (imported.duplicates, imported.cut_off) == (total, share < 1)
        total += imported.added
        assert texts(db) == [f"line {at}" for at in range(total)]
    assert total == 100


def test_damage_adds_nothing_unless_it_is_skipped(db, load):
    messages = [("/say", at, f"line {at}") for at in range(3)]
    data = json_log(messages, compression=CompressionType.NONE, chunk_size=1).replace(b"line 1", b"lime 1")
    with pytest.raises(InvalidInput, match=r"Byte \d+: .*fails its checksum.*--skip-bad"):
        load(data)
    assert texts(db) == []
    assert load(data, skip_bad=True).reasons == {"bad": 1} and texts(db) == ["line 0", "line 2"]
    for value in (b"{", b'"\\ud800"'):
        with pytest.raises(InvalidInput, match=f"Message on /say at log time {T0}"):
            load(json_log([("/say", 0, value)]))
    plain = bytearray(json_log(messages, use_chunking=False))
    plain[plain.index(b'"line 1"') - 24] = 0x7F
    with pytest.raises(InvalidInput, match="nothing after this can be read"):
        load(plain)


def test_recordings_that_were_joined_are_not_taken_for_the_first(load):
    first, second = (json_log([("/say", at, f"line {at}")]) for at in range(2))
    with pytest.raises(InvalidInput, match=f"Byte {len(first)}: Another recording begins"):
        load(first + second)


def test_memory_does_not_grow_with_the_file():
    def peak(count):
        file = io.BytesIO(json_log(("/say", at, f"{at} " + "x" * 20_000) for at in range(count)))
        tracemalloc.start()
        try:
            with stage(file):
                return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1_000) < 1.5 * peak(200)


def test_the_command_says_that_a_file_is_cut_off(path):
    data = json_log([("/say", at / 2, f"line {at}") for at in range(4)], use_chunking=False)
    arguments = ["import", str(path), "-", "--embedder", "none", "--topic", "/say", "--rate", "1"]
    output = CliRunner().invoke(app, arguments, input=data[: data.index(b"line 3")]).output
    assert "Added 2 memories" in output and "Skipped 1: messages over the rate" in output and "cut off" in output


def test_without_the_extra_the_command_loads_and_the_error_names_it(path):
    hide = "import sys; sys.modules.update(dict.fromkeys(['mcap', 'mcap_ros2', 'mcap_protobuf', 'lz4']))"
    command = [sys.executable, "-c", f"{hide}; from worlddb.surfaces.cli import main; main()", "import", path, "-"]
    result = subprocess.run(command, input=json_log([]), capture_output=True)
    assert result.returncode == 1 and b"pip install 'worlddb[mcap]'" in result.stderr and not path.exists()
