"""Threads, Ctrl-C and forks."""

import http.server
import json
import multiprocessing
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import splashdown as sd


def test_other_threads_run_during_a_read(serve, fixtures):
    # The server is a thread of this very process, so it can answer only if the GIL is free.
    np.testing.assert_equal(
        sd.load(f"{serve()}/orbax/folders"), sd.load(fixtures / "orbax/folders")
    )


def test_an_open_checkpoint_works_after_a_fork(serve, fixtures):
    leaves = [sd.open(f"{root}/orbax/tiny")["params.embed"] for root in (fixtures, serve())]
    wanted = [leaf[3].tolist() for leaf in leaves]

    def child():
        assert [leaf[3].tolist() for leaf in leaves] == wanted

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert [leaf[3].tolist() for leaf in leaves] == wanted


def assert_ctrl_c_stops(call, is_under_way=None):
    """The signal is sent once `is_under_way` is set, or else once `call` has reported to `report`."""
    # The call is repeated, so that the child cannot end first, however late the signal comes.
    script = f"""
import functools, os, signal, splashdown
signal.signal(signal.SIGINT, signal.default_int_handler)
say_once = functools.cache(lambda: os.write(1, b"working\\n"))
report = lambda work, done, total: done > 0 and say_once()
try:
    while True:
        {call}
except KeyboardInterrupt:
    print("stopped")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        try:
            if is_under_way:
                while not is_under_way.wait(0.05):
                    assert child.poll() is None
            else:
                assert child.stdout.readline() == b"working\n"
            child.send_signal(signal.SIGINT)
            assert (child.communicate(timeout=30)[0], child.returncode) == (b"stopped\n", 0)
        finally:
            child.kill()


def test_ctrl_c_stops_a_read_that_would_take_hours(fixtures, tmp_path):
    # Without the promise that every chunk is stored, this is a hundred terabytes of zeros.
    tree = shutil.copytree(fixtures / "orbax/folders", tmp_path / "tree")
    for chunk in (tree / "kernel").glob("[0-9]*"):
        chunk.unlink()
    changes = {
        "_METADATA": {"store_array_data_equal_to_fill_value": False},
        "kernel/.zarray": {"shape": [5_000_000] * 2, "chunks": [500_000] * 2, "fill_value": 0},
    }
    for name, fields in changes.items():
        (tree / name).write_text(json.dumps(json.loads((tree / name).read_text()) | fields))
    assert_ctrl_c_stops(f"splashdown.verify({str(tree)!r}, progress=report)")


def test_ctrl_c_stops_a_model(model):
    unet = str(model("unet"))
    assert_ctrl_c_stops(f"splashdown.sample({unet!r}, 1000, steps=1000, progress=report)")


def test_ctrl_c_stops_a_wait_for_a_server(serve):
    asked, finished = threading.Event(), threading.Event()

    class Silent(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            finished.wait()

    try:
        assert_ctrl_c_stops(f"splashdown.load({serve(Silent) + '/x'!r})", asked)
    finally:
        finished.set()
