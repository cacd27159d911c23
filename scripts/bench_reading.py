"""Measure how reading scales, what latency costs, and `load` beside TensorStore.

    python scripts/bench_reading.py scaling FOLDER     makes its checkpoints there, about 2 GB
    python scripts/bench_reading.py latency CHECKPOINT
    python scripts/bench_reading.py load CHECKPOINT

Needs the `splashdown` command (or $SPLASHDOWN) and, for `load`, the wheel and tensorstore.
Each figure is the best of two runs, each in a new process, with the files in the page cache.
"""

import argparse
import http.server
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

BINARY = os.environ.get("SPLASHDOWN", "splashdown")
DELAY = 0.05
RUNS = 2

MAKE = """
import json, sys, numpy
path, leaves, size = sys.argv[1], *map(int, sys.argv[2:])
header = json.dumps({
    f"block_{i // 10}.p{i % 10}":
        {"dtype": "F32", "shape": [size // 4], "data_offsets": [i * size, (i + 1) * size]}
    for i in range(leaves)
}).encode()
values = numpy.random.default_rng(0).standard_normal(size // 4, numpy.float32).tobytes()
with open(path, "wb") as file:
    file.writelines([len(header).to_bytes(8, "little"), header, *[values] * leaves])
"""
TIMED = """
import sys, time
{}
start = time.perf_counter()
tree = {}
print(time.perf_counter() - start)
"""
LOADERS = {
    "splashdown": TIMED.format("from splashdown import load", "load(sys.argv[1])"),
    "TensorStore": TIMED.format(
        """import tensorstore as ts
def load(path):
    context = ts.Context({"cache_pool": {"total_bytes_limit": 100_000_000}})
    base = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{path}"}, context=context).result()
    names = [key.decode()[:-7] for key in base.list().result() if key.endswith(b"/.zarray")]
    spec = {"driver": "zarr", "recheck_cached_data": False, "recheck_cached_metadata": False}
    opened = [ts.open(spec, kvstore=base / name, read=True) for name in names]
    return [read.result() for read in [array.result().read() for array in opened]]""",
        "load(sys.argv[1])",
    ),
}


def measure(*command: object, times_itself: bool = False) -> str:
    """The seconds that a command takes, those of all its threads, and its peak memory."""
    runs = []
    for _ in range(RUNS):
        start, output = time.perf_counter(), subprocess.PIPE if times_itself else subprocess.DEVNULL
        child = subprocess.Popen([str(word) for word in command], stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{command[0]} failed")
        seconds = float(child.stdout.read()) if child.stdout else time.perf_counter() - start
        runs.append((seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024))
    wall, cpu, peak = zip(*runs, strict=True)
    return f"{min(wall):.3f} s, {min(cpu):.3f} s of CPU, {max(peak)} MiB"


def scaling(folder: Path) -> None:
    cases = [(10**power, 64) for power in (4, 5, 6)] + [(10, 10 << 20), (10, 100 << 20)]
    for leaves, size in cases:
        tree = folder / f"{leaves}x{size}"
        if not tree.exists():
            flat = tree.with_suffix(".safetensors")
            subprocess.run([sys.executable, "-c", MAKE, flat, str(leaves), str(size)], check=True)
            subprocess.run([BINARY, "convert", flat, tree], check=True)
            flat.unlink()
        for command in ("ls", "verify"):
            print(f"{leaves} leaves of {size} bytes, {command}: {measure(BINARY, command, tree)}")


def latency(tree: Path) -> None:
    requests = []

    class Slow(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            requests.append(self.path)
            time.sleep(DELAY)
            file = tree / self.path.lstrip("/")
            whole = memoryview(file.read_bytes() if file.is_file() else b"")
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            part = whole[int(first) : int(last or len(whole)) + 1]
            self.send_response_only(206 if part else 404)
            end = int(first) + len(part) - 1
            self.send_header("Content-Range", f"bytes {first}-{end}/{len(whole)}")
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            self.wfile.write(part)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        took = measure(BINARY, "ls", f"http://127.0.0.1:{server.server_port}/")
    print(f"ls with {DELAY * 1000:.0f} ms a request: {took}, {len(requests) // RUNS} requests")


def load(tree: Path) -> None:
    for name, script in LOADERS.items():
        print(f"{name}: {measure(sys.executable, '-c', script, tree, times_itself=True)}")


if __name__ == "__main__":
    jobs = {"scaling": scaling, "latency": latency, "load": load}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    jobs[args.job](args.path.resolve())
