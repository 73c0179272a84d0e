"""Damaged files, full disks, interrupts and scarce memory."""

import contextlib
import functools
import os
import resource
import select
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
from small_models import counting_loop, parse, two_layers

import camshaft

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)
ERASE_LINE = b"\r\x1b[K"


def start_python(script, *arguments, stderr=None):
    """Runs `script` in a process of its own, which it may limit or measure."""
    preamble = "import os, resource, sys, camshaft, numpy as np\nfrom small_models import *\n"
    paths = [str(Path(__file__).parent), str(Path(camshaft.__file__).parents[1])]
    return subprocess.Popen(
        [sys.executable, "-c", preamble + textwrap.dedent(script), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )


def finish(process):
    try:
        printed = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return printed


def test_a_damaged_engine_gives_an_error_or_the_right_result():
    engine = camshaft.Session(two_layers()).serialize()
    expected = camshaft.Session(engine).run(X)["y"]
    for position in range(len(engine)):
        changed = bytearray(engine)
        changed[position] ^= 1 << position % 8
        for damaged in (changed, engine[:position]):
            with contextlib.suppress(camshaft.Error):
                np.testing.assert_array_equal(camshaft.Session(damaged, threads=1).run(X)["y"], expected)


def test_a_build_that_runs_out_of_room_leaves_the_old_file_whole(command, tmp_path):
    (tmp_path / "model.onnx").write_bytes(two_layers())
    (tmp_path / "model.engine").write_text("old")

    def limit_file_size(on_excess):
        signal.signal(signal.SIGXFSZ, on_excess)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    # The signal, when it is not ignored, kills the process in the middle of a write.
    for on_excess, status in ((signal.SIG_IGN, 1), (signal.SIG_DFL, -signal.SIGXFSZ)):
        limit = functools.partial(limit_file_size, on_excess)
        command("build", "model.onnx", "-o", "model.engine", preexec_fn=limit, status=status)
        assert (tmp_path / "model.engine").read_text() == "old"
        assert sorted(path.name for path in tmp_path.iterdir()) == ["model.engine", "model.onnx"]


def test_a_replaced_file_stays_private_and_a_pipe_is_not_replaced(tmp_path):
    session = camshaft.Session(two_layers())
    (tmp_path / "model.engine").touch(0o600)
    session.save(tmp_path / "model.engine")
    assert (tmp_path / "model.engine").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(camshaft.Error, match="expected a file, got a pipe"):
        session.save(tmp_path / "pipe")


def endless_build():
    """Its constants take hours to fold, one product at a time."""
    products = " ".join(f"p{i + 1} = MatMul(p{i}, p0)" for i in range(20_000))
    text = f"g (float[1024, 1024] x) => (float[1024, 1024] y) {{ {products} y = Add(x, p20000) }}"
    return parse(text, p0=np.eye(1024, dtype=np.float32))


def endless_calibration():
    """Each of its many layers is tried alone, in a build of its own."""
    layers = " ".join(f"p{i + 1} = MatMul(p{i}, w)" for i in range(500))
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((32, 32)))[0]
    return parse(f"g (float[n, 32] p0) => (float[n, 32] p500) {{ {layers} }}", w=rotation.astype(np.float32))


def read_until(terminal, text):
    shown = b""
    while text not in shown:
        assert select.select([terminal], [], [], 200)[0], shown
        shown += os.read(terminal, 4096)


@pytest.mark.parametrize(
    ("model", "work", "stage"),
    [
        (endless_build, "camshaft.Session(path)", b"computing constants..."),
        (
            endless_calibration,
            "camshaft.Session(path, calibration=dict(p0=np.eye(32, dtype='f')[:4]), tolerance=1e-4)",
            b"measuring layers... ",
        ),
        (counting_loop, "camshaft.Session(path).run(dict(count=2**62, x=[0.0]))", None),
    ],
    ids=["build", "calibration", "loop"],
)
def test_long_work_shows_progress_and_stops_on_ctrl_c(tmp_path, model, work, stage):
    (tmp_path / "model.onnx").write_bytes(model())
    terminal, its_screen = os.openpty()
    script = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        path = sys.argv[1]
        try:
            print("started", flush=True)
            {work}
        except KeyboardInterrupt:
            print("back at the prompt", file=sys.stderr)
            print("interrupted", camshaft.Session(relu()).run([[-1, 2]])["y"])
        """
    with contextlib.ExitStack() as cleanup:
        process = start_python(script, tmp_path / "model.onnx", stderr=its_screen)
        cleanup.callback(process.kill)
        cleanup.callback(os.close, terminal)
        os.close(its_screen)
        assert process.stdout.readline() == "started\n"
        if stage:
            read_until(terminal, stage)
        else:
            time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        read_until(terminal, (ERASE_LINE if stage else b"") + b"back at the prompt")
        assert finish(process) == "interrupted [[0. 2.]]\n"


@pytest.mark.resources
def test_memory_stays_flat(device):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        from threading import Barrier
        # A pool starts only the threads that it needs, and each takes memory of its own.
        all_started = Barrier(8)
        session = camshaft.Session(two_layers(), sys.argv[1])
        x = np.ones((257, 8), np.float32)

        def run_many(count):
            all_started.wait()
            for i in range(count):
                session.run(x[: 1 + i % 257])

        def resident_after(runs, opens):
            list(pool.map(run_many, [runs // 8] * 8))
            for _ in range(opens):
                camshaft.Session(two_layers(), sys.argv[1]).run(x)
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

        with ThreadPoolExecutor(8) as pool:
            # The first round gives each thread's allocator time to meet every size.
            print(-resident_after(100_000, 100) + resident_after(100_000, 1_000))
        """
    assert int(finish(start_python(script, device))) < 2 << 20


@pytest.mark.resources
def test_a_failed_allocation_leaves_the_session_usable():
    script = """
        model = parse("g (float[n, 1] x) => (float[n, n] y) { t = Transpose(x) s = MatMul(x, t) y = MatMul(s, s) }")
        session = camshaft.Session(model, threads=1)
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**28, mapped + 2**28))
        for rows in (2, 12_000, 2, 2**22, 2):
            try:
                print(session.run(np.ones((rows, 1), np.float32))["y"].sum())
            except camshaft.Error as error:
                print(error.code)
        """
    assert finish(start_python(script)).split() == ["8.0", "ResourceExhausted"] * 2 + ["8.0"]


def test_a_run_too_large_for_the_device_leaves_the_session_usable(device):
    # The matrix of 2 ** 20 rows takes 4 TB. It is working memory in one model and the output of the other.
    for last in ("twice = MatMul(square, square) y = MatMul(twice, x)", "y = Neg(square)"):
        text = f"g (float[n, 1] x) => (float[n, ?] y) {{ t = Transpose(x) square = MatMul(x, t) {last} }}"
        session = camshaft.Session(parse(text), device)
        small = np.ones((3, 1), np.float32)
        expected = session.run(small)["y"]
        for _ in range(2):
            with pytest.raises(camshaft.Error) as refusal:
                session.run(np.ones((2**20, 1), np.float32))
            assert refusal.value.code == camshaft.Code.ResourceExhausted
            np.testing.assert_array_equal(session.run(small)["y"], expected)


def test_a_session_survives_fork():
    script = """
        session = camshaft.Session(two_layers(), threads=2)
        x = np.ones((50_000, 8), np.float32)
        expected = session.run(x)["y"]
        if os.fork() == 0:
            os._exit(0 if (session.run(x)["y"] == expected).all() else 1)
        print(os.wait()[1])
        """
    assert finish(start_python(script)) == "0\n"
