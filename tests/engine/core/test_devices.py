"""A store on a GPU gives the CPU's results, keeps tenants apart, and survives the GPU's failures. CuPy is the shim."""

import json
import shutil
import sys
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
from typer.testing import CliRunner

import cuda_shim
import worlddb
from stores import in_threads
from worlddb.core import device
from worlddb.core.pace import Pace
from worlddb.read.lanes import gpu_lane
from worlddb.surfaces.cli import app
from worlddb_kernels.ann import faiss_problem
from worlddb_kernels.cuda import known_answer, measuring
from worlddb_kernels.timing import CpuSpeeds

pytestmark = pytest.mark.long

ROWS, TOPICS = 6000, 30
_draw = np.random.default_rng(0)
VECTORS = _draw.normal(size=(TOPICS, 21))[np.arange(ROWS + 24) % TOPICS] + _draw.normal(0, 0.5, (ROWS + 24, 21))
QUERIES = VECTORS[ROWS:]
SEARCHES = [
    {"world": ["a", "b", "", "nowhere"][n % 4], "vector": query}
    | [{}, {"where": {"topic": 3}}, {"query": "note 7"}, {"k": 3}, {"known_at": 1}][n % 5]
    for n, query in enumerate(QUERIES)
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "store.wdb"
    with worlddb.open(path, embedder=None, sync=False, device="cpu") as db:
        for world, rows in (("a", range(4000)), ("b", range(4000, ROWS))):
            notes = [{"content": f"note {n}", "metadata": {"topic": n % TOPICS}, "session": f"s{n % 7}"} for n in rows]
            db.world(world).add(notes, vectors=VECTORS[rows])
    return path


@pytest.fixture
def store(saved, path):
    return shutil.copytree(saved, path)


def on_cpu(store, searches=SEARCHES):
    with worlddb.open(store, read_only=True, device="cpu") as db:
        return db.search_many([search | {"exact": True} for search in searches])


def test_a_batch_is_the_cpus_and_takes_few_launches(gpu, store):
    with worlddb.open(store, device="cuda") as db:
        db.world("a").add(["unsaved"], vectors=QUERIES[:1])
        gpu.launches.clear()
        found = db.search_many(SEARCHES)
        assert found == on_cpu(store) and found[0][0].text == "unsaved"
        assert 0 < sum(name == "scan" for name in gpu.launches) <= 6
        assert in_threads(3, lambda _: db.search_many(SEARCHES[:4])) == [found[:4]] * 3


def test_what_is_erased_or_retired_is_gone_at_once_and_optimize_clears_the_device(gpu, store):
    with worlddb.open(store, device="cuda") as db:
        world, unused = db.world("a"), gpu.used_bytes
        first, second, *rest = world.search(vector=QUERIES[0])
        world.erase([first.id])
        world.retire(second.id)
        assert world.search(vector=QUERIES[0])[:8] == rest
        assert gpu.used_bytes > unused
        db.optimize()
        assert gpu.used_bytes <= unused
        assert world.search(vector=QUERIES[0])[:8] == rest


@pytest.mark.parametrize("pooling", ["mean", "attention"])
def test_worlds_are_pooled_as_on_the_cpu(gpu, store, pooling):
    def search(choice):
        with worlddb.open(store, device=choice) as db:
            gpu.launches.clear()
            return db.world("").search_worlds(vector=QUERIES[0], pooling=pooling, temperature=0.1)

    expected, found = search("cpu"), search("cuda")
    assert [(hit.world, hit.session) for hit in found] == [(hit.world, hit.session) for hit in expected]
    assert [hit.score for hit in found] == pytest.approx([hit.score for hit in expected], abs=1e-3)
    assert 0 < gpu.launches.count("join_parts") <= 6


@pytest.fixture
def race(gpu, monkeypatch):
    """The lane's clock then moves only by these seconds for each batch, and the card is measured as `estimate`."""
    race = SimpleNamespace(cpu=0.5, gpu=0.01, estimate=0.01, now=0.0, launches=0)

    def clock():
        race.now += race.gpu if len(gpu.launches) > race.launches else race.cpu
        race.launches = len(gpu.launches)
        return race.now

    def sides(world, count, **options):
        taken = ""
        for _ in range(count):
            before = gpu.launches.count("scan")
            assert len(world.search(vector=QUERIES[0], **options)) == 10
            taken += "g" if gpu.launches.count("scan") > before else "c"
        return taken

    race.sides = sides
    monkeypatch.setattr(gpu_lane, "time", SimpleNamespace(perf_counter=clock))
    monkeypatch.setattr(known_answer, "check_known_answer", lambda _: None)
    monkeypatch.setattr(measuring, "measure", lambda _: measuring.Speeds(race.estimate, 0, 0, 0, 0))
    return race


@pytest.mark.parametrize(
    ("times", "sides"),
    [
        ({}, "ccccgggg"),
        ({"estimate": 0.45}, "cccccccc"),
        # The card's estimate was too hopeful, as the real times then show.
        ({"gpu": 0.6}, "ccccggcc"),
    ],
)
def test_auto_times_both_sides_and_keeps_the_faster(race, store, times, sides):
    vars(race).update(times)
    with worlddb.open(store) as db:
        assert race.sides(db.world("a"), 8) == sides


def test_auto_starts_no_gpu_for_short_searches(race, store, monkeypatch):
    race.cpu, race.estimate = 1e-4, 1e-6
    monkeypatch.setattr(device, "_STARTING_S", 5e-4)
    with worlddb.open(store) as db:
        assert race.sides(db.world("a"), 12) == "c" * 12


def test_auto_measures_a_card_and_leaves_a_slow_one_idle(gpu, store, monkeypatch):
    """The stand-in is far slower than the CPU that it runs on."""
    monkeypatch.setattr(device, "_STARTING_S", 0)
    with worlddb.open(store) as db:
        db.world("").search(vector=QUERIES[0])
        assert "best_of_tiles" in gpu.launches
        gpu.launches.clear()
        assert db.world("").search_many(vectors=QUERIES, exact=True) and not gpu.launches


def test_rows_are_sent_once_they_would_have_paid_and_the_slower_side_is_timed_again():
    pace = Pace()
    assert not pace.prefers_gpu("new", 1, 0, 0) and pace.prefers_gpu("exact", 1, 3, 2)
    pace.record("exact", True, 1)
    sides = ""
    for _ in range(320):
        is_on_gpu = pace.prefers_gpu("sort", 1, 0, 0 if "g" in sides else 5)
        pace.record("sort", is_on_gpu, 1 if is_on_gpu else 3)
        sides += "g" if is_on_gpu else "c"
    assert sides == "c" * 6 + "g" * 301 + "c" + "g" * 12


def test_centres_are_assigned_where_that_is_faster(race, gpu, monkeypatch):
    rows, centres = VECTORS[:200].astype(np.float16), 9 * np.eye(21, dtype=np.float32)
    monkeypatch.setattr(device, "measure_cpu", lambda _: CpuSpeeds(0, 0.6 / (200 * centres.size)))
    fast, slow = device.Device("auto"), device.Device("auto")
    assert fast.nearest_centres(rows, centres) is None and not gpu.launches
    assert np.array_equal(fast.nearest_centres(rows, centres), rows.argmax(axis=1))
    race.estimate = 0.7
    assert [slow.nearest_centres(rows, centres) for _ in range(3)] == [None] * 3
    assert device.Device("cpu").nearest_centres(rows, centres) is None


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_queries_on_the_device_are_read_in_place_and_copied_out_once(gpu, store, dtype):
    rows = QUERIES.astype(dtype)
    with worlddb.open(store, device="cuda") as db:
        world, own = db.world("a"), cuda_shim.asarray(rows)

        def moved(call, queries):
            gpu.sent_bytes = gpu.copied_bytes = 0
            return call(queries), gpu.sent_bytes, gpu.copied_bytes

        for call in (
            lambda queries: world.search_many(vectors=queries),
            lambda queries: db.search_many([{"world": "b", "vector": queries[n]} for n in range(len(rows))]),
        ):
            call(rows)
            (expected, sent, _), (found, sent_for_own, copied) = moved(call, rows), moved(call, own)
            assert (found, copied) == (expected, rows.nbytes)
            # An address goes in place of each query.
            assert sent_for_own <= sent - len(rows) * (4 * 21 - 8) + 256
        assert world.search_many(vectors=own[::-2]) == world.search_many(vectors=rows[::-2])
        across = cuda_shim.asarray(np.repeat(rows, 2, axis=1))[:, ::2]
        assert world.search_many(vectors=across) == world.search_many(vectors=rows)
        assert world.recall("note 7", vector=own[0]) == world.recall("note 7", vector=rows[0])


def test_a_small_budget_changes_no_result(gpu, store):
    wide = np.random.default_rng(1).normal(size=(3004, 200))
    with worlddb.open(store.with_name("wide"), embedder=None, device="cuda", device_bytes=1 << 20) as db:
        db.world("a").add([str(n) for n in range(3000)], vectors=wide[:3000])
        db.optimize()
        before = gpu.peak_bytes = gpu.used_bytes
        found = db.world("a").search_many(vectors=wide[3000:])
        assert 0 < gpu.peak_bytes - before <= 1 << 20
    assert found == on_cpu(store.with_name("wide"), [{"world": "a", "vector": row} for row in wide[3000:]])


def test_running_out_of_memory_warns_and_loses_nothing(gpu, store, caplog):
    searches = [search | {"exact": True} for search in SEARCHES]
    with worlddb.open(store, device="cuda") as db:
        gpu.total_bytes = gpu.used_bytes + 50_000
        assert db.search_many(searches[:2]) == on_cpu(store)[:2]
        assert db.world("").search_worlds(vector=QUERIES[0])
        assert "ran out of memory" in caplog.text
        gpu.total_bytes, gpu.launches = 1 << 30, []
        assert db.search_many(searches) == on_cpu(store) and gpu.launches


def test_a_gpu_that_fails_is_given_up(gpu, store, caplog, monkeypatch):
    def fail(*_):
        raise RuntimeError("cudaErrorLaunchFailure")

    with worlddb.open(store, device="cuda") as db:
        monkeypatch.setattr(cuda_shim, "empty", fail)
        assert db.search_many([search | {"exact": True} for search in SEARCHES]) == on_cpu(store)
    assert caplog.text.count("cudaErrorLaunchFailure") == 1


def test_cuda_with_no_usable_gpu_says_what_to_install_and_makes_no_store(gpu, path, monkeypatch):
    monkeypatch.setattr(cuda_shim.cuda.runtime, "getDeviceProperties", lambda _: {"name": b"T4", "major": 7})
    with pytest.raises(worlddb.Unavailable, match="T4 has compute capability 7"):
        worlddb.open(path, device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(worlddb.Unavailable, match=r"cupy is not installed.*worlddb\[cuda12\]"):
        worlddb.open(path, device="cuda")
    with pytest.raises(worlddb.InvalidInput, match="device_bytes"):
        worlddb.open(path, device_bytes=5)
    assert not path.exists()


@pytest.fixture
def faiss_gpu(monkeypatch):
    """CPU indexes stand where FAISS's GPU ones would. Returns what was made."""
    made = []

    class Cagra:
        def __init__(self, resources, dimensions, metric):
            made.append("Cagra")

        def train(self, rows):
            self.rows = rows

        def copyTo(self, graph):
            graph.add(self.rows)

    class Resources:
        def setTempMemory(self, size):
            pass

    stand_ins = {
        "get_num_gpus": lambda: 1,
        "StandardGpuResources": Resources,
        "GpuIndexCagra": Cagra,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(faiss, name, stand_in, raising=False)
    return made


@pytest.mark.parametrize(("plan", "made"), [("ivf", set()), ("hnsw", {"Cagra"})])
def test_an_index_built_on_a_gpu_leaks_nothing_and_leaves_no_list_short(gpu, faiss_gpu, store, plan, made):
    searches = [
        {"world": world, "vector": query, "where": where}
        for query in QUERIES[:8]
        for world in "ab"
        for where in (None, {"topic": 29})
    ]
    with worlddb.open(store, device="cuda") as db:
        found = [db.search_many([search | {"plan": plan} for search in searches]) for _ in range(2)][1]
    # One launch is the known answer.
    assert (set(faiss_gpu), gpu.launches.count("best_of_centres") > 1) == (made, plan == "ivf")
    exact = on_cpu(store, searches)
    assert [[hit.world for hit in hits] for hits in found] == [[search["world"]] * 10 for search in searches]
    assert found[1::2] == exact[1::2]
    assert np.mean([hit in wanted for hits, wanted in zip(found, exact, strict=True) for hit in hits]) >= 0.95
    # What the GPU built is saved, and a machine without one can search it and add to it.
    with worlddb.open(store, device="cpu") as db:
        db.world("a").add(["late"], vectors=QUERIES[:1])
        db.optimize()
        assert db.world("a").search(vector=QUERIES[0], plan=plan)[0].text == "late"


def test_faiss_falls_back_to_the_cpu_with_a_warning(gpu, faiss_gpu, store, caplog, monkeypatch):
    def fail(*_):
        raise RuntimeError("cudaMalloc error out of memory")

    monkeypatch.setattr(faiss, "GpuIndexCagra", fail)
    with worlddb.open(store, device="cuda") as db:
        assert [len(db.world("a").search(vector=QUERIES[0], plan="hnsw")) for _ in range(3)] == [10] * 3
    assert caplog.text.count("out of memory, so it uses the CPU") == 1


@pytest.mark.parametrize("cupy", [cuda_shim, None], ids=["a mismatched driver", "no CuPy"])
def test_faiss_leaves_alone_a_gpu_that_cupy_has_not_passed(faiss_gpu, store, caplog, monkeypatch, cupy):
    def mismatch(_):
        raise RuntimeError("cudaErrorSystemDriverMismatch")

    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(cuda_shim.cuda.runtime, "getDeviceProperties", mismatch)
    # The real one aborts the process.
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: faiss_gpu.append("abort"))
    with worlddb.open(store) as db:
        assert [len(db.world("a").search(vector=QUERIES[0], plan=plan)) for plan in ("ivf", "hnsw")] == [10, 10]
    assert caplog.text.count("FAISS uses the CPU") == 1
    assert json.loads(CliRunner().invoke(app, ["doctor", "--json"]).stdout)["faiss"] == "cpu"
    assert faiss_gpu == []


@pytest.mark.parametrize("error", ["RuntimeError", "OSError", "ModuleNotFoundError"])
def test_a_faiss_that_cannot_be_imported_is_done_without(store, tmp_path, monkeypatch, caplog, request, error):
    with worlddb.open(store, device="cpu") as db:
        expected = db.world("a").search(vector=QUERIES[0], exact=True)
        db.world("a").search(vector=QUERIES[0], plan="hnsw")
    (tmp_path / "faiss.py").write_text(f"raise {error}('nvidia-cublas-cu12 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "faiss")
    faiss_problem.cache_clear()
    request.addfinalizer(faiss_problem.cache_clear)
    with worlddb.open(store) as db:
        db.world("b").add(["late"], vectors=QUERIES[:1])
        db.optimize()
        assert db.world("a").search(vector=QUERIES[0]) == expected
    assert caplog.text.count("nvidia-cublas-cu12 is missing") == 1
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1 and "cannot be loaded: nvidia-cublas-cu12 is missing" in result.stdout


def test_vectors_come_through_dlpack(db):
    class Elsewhere:
        """As a CuPy array, it can be had only as a copy on the CPU."""

        def __init__(self, rows):
            self.rows = np.array(rows, np.float16)

        def __dlpack__(self, *, dl_device=None, **keywords):
            assert dl_device == (1, 0)
            return self.rows.__dlpack__(**keywords)

    db.world("a").add(["east", "north"], vectors=Elsewhere([[1, 0], [0, 1]]))
    assert db.world("a").search(vector=Elsewhere([0.1, 1]))[0].text == "north"


def test_doctor_reports_two_cupys_and_imports_neither(gpu, tmp_path, monkeypatch):
    for name in ("cupy_cuda12x", "cupy_cuda13x"):
        (tmp_path / f"{name}-14.0.dist-info").mkdir()
        (tmp_path / f"{name}-14.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 14.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    result = CliRunner().invoke(app, ["doctor", "--json"])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["path"], gpu.launches) == (1, "cpu", [])
    (problem,) = report["problems"]
    assert "overwrite each other. Run pip uninstall cupy-cuda12x cupy-cuda13x" in problem


def test_doctor_reports_the_path_and_two_faiss_packages(gpu, store, tmp_path, monkeypatch):
    result = CliRunner().invoke(app, ["doctor", str(store), "--json"])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["path"], report["gpu"]["name"]) == (0, "cuda", "the CPU shim")
    assert (report["store"]["vectors"], report["faiss"], list(report["extras"]["ann"])) == (ROWS, "cpu", ["faiss-cpu"])
    (tmp_path / "faiss_gpu-1.15.dist-info").mkdir()
    (tmp_path / "faiss_gpu-1.15.dist-info/METADATA").write_text("Name: faiss-gpu\nVersion: 1.15\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "faiss-cpu and faiss-gpu overwrite" in result.stdout and "cupy is not installed" in result.stdout
