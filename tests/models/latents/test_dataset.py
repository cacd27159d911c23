"""`dataset`, held against Pillow's crop, the real readers of its shards, and `encode`."""

import fcntl
import io
import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import webdataset
from PIL import Image, ImageOps
from tfrecord.reader import tfrecord_loader


@pytest.fixture
def dataset(splashdown, model):
    def dataset(*flags, output="set", vae="sd-vae", source="data", status=0):
        flags = flags if "--size" in flags else (*flags, "--size", "32x32")
        return splashdown("dataset", model(vae), source, "-o", output, *flags, status=status).stderr

    return dataset


@pytest.fixture
def moments_of(splashdown, model):
    """What `encode` makes of bytes in `H, W, C` or `T, H, W, C` order."""

    def moments_of(levels, vae="sd-vae"):
        np.save("x.npy", np.asarray(levels)[None] / 127.5 - 1)
        flags = ["--posterior", "moments", "--channels-last"]
        splashdown("encode", model(vae), "x.npy", "-o", "z.npy", "--force", *flags)
        return np.moveaxis(np.load("z.npy")[0], -1, 0)

    return moments_of


def samples(folder="set"):
    shards = sorted(map(str, Path(folder).glob("*.tar")))
    return list(webdataset.WebDataset(shards, shardshuffle=False).decode())


def by_source(folder="set"):
    return {it["json"]["source"]: it for it in samples(folder) if not it["json"]["flipped"]}


def manifest(folder="set"):
    return json.loads(Path(folder, "manifest.json").read_text())


def stored(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


def centre_crop(picture, width, height):
    while picture.width >= 2 * width and picture.height >= 2 * height:
        picture = picture.resize((picture.width // 2, picture.height // 2), Image.Resampling.BOX)
    scale = max(width / picture.width, height / picture.height)
    picture = picture.resize([round(it * scale) for it in picture.size], Image.Resampling.BICUBIC)
    left, top = (picture.width - width) // 2, (picture.height - height) // 2
    return picture.crop((left, top, left + width, top + height))


@pytest.mark.parametrize("size", [(32, 32), (48, 16)])
def test_the_crop_is_pillows(dataset, moments_of, draw, data, size):
    rng = np.random.default_rng(1)
    shapes = [size, (1, 1), (7, 400), (64, 64), (65, 129), *rng.integers(9, 400, (8, 2)).tolist()]
    pictures = {f"{at}.png": draw(Path(f"all/{at}.png"), shape) for at, shape in enumerate(shapes)}
    dataset("--size", "{}x{}".format(*size), "--flip", "--samples-per-shard", 7, source="all")
    assert len(samples()) == 2 * len(pictures)
    for sample in samples():
        crop = centre_crop(pictures[sample["json"]["source"]], *size)
        wanted = moments_of(ImageOps.mirror(crop) if sample["json"]["flipped"] else crop)
        # One level of one pixel moves the moments by more than this.
        np.testing.assert_allclose(sample["npy"], wanted, rtol=5e-5, atol=5e-5)


def test_pictures_as_people_have_them(dataset, moments_of, draw, data):
    smooth = draw(Path("odd/plain.png"), (3, 2)).resize((48, 32), Image.Resampling.BICUBIC)
    grey, exif = smooth.convert("L"), Image.Exif()
    exif[0x0112] = 6
    smooth.transpose(Image.Transpose.ROTATE_90).save("odd/turned.PNG", exif=exif)
    grey.save("odd/grey.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save("odd/deep.png")
    smooth.convert("CMYK").save("odd/cmyk.jpg", quality=100)
    Image.new("RGBA", (40, 40)).save("odd/clear.png")
    Path("odd/._plain.png").write_bytes(b"what macOS leaves")
    dataset(source="odd")
    found = by_source()
    assert len(found) == 6
    for name, picture, tolerance in [
        ("turned.PNG", smooth, 1e-4),
        ("grey.png", grey, 1e-4),
        ("deep.png", grey, 1e-4),
        ("clear.png", Image.new("RGB", (32, 32), "white"), 1e-2),
        ("cmyk.jpg", Image.open("odd/cmyk.jpg"), 5e-2),
    ]:
        wanted = moments_of(centre_crop(picture.convert("RGB"), 32, 32))
        np.testing.assert_allclose(found[name]["npy"], wanted, atol=tolerance, err_msg=name)


def test_the_manifest_describes_the_samples(dataset, data):
    dataset("--flip", "--samples-per-shard", 5)
    found, contents = samples(), manifest()["contents"]
    assert manifest()["classes"] == ["ant", "bee"]
    assert [it["cls"] for it in found] == [it["json"]["source"][0] == "b" for it in found]
    assert [shard["samples"] for shard in contents["shards"]] == [5, 5, 2]
    assert len({it["__key__"] for it in found}) == contents["samples"] == 12
    mean, deviation = np.split(np.stack([it["npy"] for it in found], 1).reshape(8, -1), 2)
    np.testing.assert_allclose(contents["mean"], mean.mean(1), atol=1e-5)
    variance = mean.var(1) + (deviation**2).mean(1)
    np.testing.assert_allclose(contents["std"], np.sqrt(variance), rtol=1e-5)


def test_captions_as_editors_save_them(dataset, draw, data):
    texts = {"a": "un café\r\n".encode("utf-8-sig"), "b": "猫".encode("utf-16"), "c": b"caf\xe9"}
    for name in "abcd":
        draw(Path(f"told/{name}.jpg"))
    for name, text in texts.items():
        Path(f"told/{name}.txt").write_bytes(text)
    said = dataset(source="told", status=1)
    assert (
        "c.jpg: its caption: it is not valid UTF-8" in said and "d.jpg: there is no caption" in said
    )
    captions = {name: sample["txt"] for name, sample in by_source().items()}
    assert captions == {"a.jpg": "un café", "b.jpg": "猫", "d.jpg": ""}
    assert not any("cls" in sample for sample in samples())


def test_webdataset_shards_as_input(dataset, data):
    Path("tars").mkdir()
    with webdataset.TarWriter("tars/a.tar") as writer:
        for path in sorted(data.glob("*/*.png")):
            fields = {"cls": int(path.stem), "txt": path.parent.name, "json": {"id": path.stem}}
            writer.write({"__key__": f"x/{path.stem}", "png": path.read_bytes(), **fields})
    dataset()
    dataset(source="tars", output="from-tars")
    plain, packed = by_source(), by_source("from-tars")
    assert len(packed) == 6
    for sample in packed.values():
        assert sample["json"]["original"] == {"id": str(sample["cls"])}
        assert sample["json"]["source"] == f"a.tar/x/{sample['cls']}.png"
        twin = plain[f"{sample['txt']}/{sample['cls']}.png"]
        np.testing.assert_array_equal(sample["npy"], twin["npy"])
    Path("tars/b.tar").write_bytes(Path("tars/a.tar").read_bytes()[:20000])
    assert "b.tar: " in dataset(source="tars", output="cut", status=1)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="it needs ffmpeg")
def test_videos(dataset, moments_of, draw, data):
    frames = [draw(Path(f"frames/{at}.png")) for at in range(7)]
    Path("clips").mkdir()
    for name, count in [("long", 7), ("short", 2)]:
        line = f"ffmpeg -v error -r 5 -i frames/%d.png -frames:v {count} -c:v png clips/{name}.mov"
        subprocess.run(line.split(), check=True)
    crops = np.stack([centre_crop(frame, 32, 32) for frame in frames])
    said = dataset("--frames", 5, "--flip", source="clips", vae="video-vae", status=1)
    assert "short.mov: it has only 2 of the 5 frames" in said
    for sample, levels in zip(samples(), [crops[:5], crops[:5, :, ::-1]], strict=True):
        np.testing.assert_allclose(sample["npy"], moments_of(levels, "video-vae"), atol=1e-4)
        assert sample["json"]["fps"] == 5
    dataset(source="clips", vae="video-vae", output="whole")
    assert {it["npy"].shape[1] for it in samples("whole")} == {1, 2}
    dataset(source="clips", output="frame-by-frame")
    each = by_source("frame-by-frame")["long.mov"]["npy"]
    np.testing.assert_allclose(each[:, 6], moments_of(crops[6]), atol=1e-4)


def test_tfrecord_float16_and_channels_last(dataset, data):
    dataset("--flip")
    flags = ["--flip", "--dtype", "float16", "--channels-last"]
    dataset(*flags, output="halves")
    dataset(*flags, "--format", "tfrecord", output="records")
    records = list(tfrecord_loader("records/latents-000000.tfrecord", None))
    for sample, half, record in zip(samples(), samples("halves"), records, strict=True):
        wanted = np.moveaxis(sample["npy"], 0, -1).astype(np.float16)
        np.testing.assert_array_equal(half["npy"], wanted, strict=True)
        found = np.frombuffer(record["moments"], np.float16).reshape(record["shape"])
        np.testing.assert_array_equal(found, wanted)
        about = {"source": record["source"].decode(), "flipped": record["flipped"][0]}
        assert (about, record["label"][0]) == (sample["json"], sample["cls"])


def test_a_killed_job_resumes_to_the_same_bytes(splashdown, model, dataset, draw, data):
    for index in range(20):
        draw(data / f"ant/more-{index}.bmp", (8, 8))
    # The system kills the job as a file passes 256 or 512 KiB, which only this caption's shard does.
    (data / "bee/1.txt").write_text("word " * 150_000)
    limited = ["sh", "-c", 'ulimit -c 0; ulimit -f 512; exec "$@"', "sh", splashdown.binary]
    flags = ["--size", "64x64", "--flip", "--samples-per-shard", "3"]
    words = ["dataset", model("sd-vae"), "data", "-o", "set", *flags]
    assert subprocess.run([*limited, *words], check=False).returncode == -signal.SIGXFSZ
    assert Path("set/latents-000001.tar").exists()
    assert manifest()["contents"] is None and len(samples()) % 3 == 0
    assert "not finished" in splashdown("train", "set", "-o", "run", status=2).stderr
    assert "done already" in dataset(*flags, "--threads", 1)
    dataset(*flags, output="whole")
    assert stored("set") == stored("whole")
    assert sorted(path.name for path in Path("set").glob(".*")) == [".receipts", ".splashdown.lock"]


def test_a_job_that_differs_is_refused_unless_it_is_forced(dataset, draw, data):
    dataset("--samples-per-shard", 1)
    before = stored("set")
    assert "`samples_per_shard` 1, not 1000" in dataset(status=2)
    assert "another VAE" in dataset("--samples-per-shard", 1, vae="image-vae", status=2)
    assert "`normalize`" in dataset("--samples-per-shard", 1, "--normalize", "sd", status=2)
    draw(data / "ant/new.png")
    assert "other files" in dataset("--samples-per-shard", 1, status=2)
    with open("set/.splashdown.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another `dataset`" in dataset("--force", status=2)
    assert stored("set") == before
    Path("set/notes.txt").write_text("mine")
    dataset("--force")
    assert sorted(stored("set")) == ["latents-000000.tar", "manifest.json", "notes.txt"]


def test_a_broken_picture_is_listed_until_it_is_mended(dataset, draw, data):
    jpeg = io.BytesIO()
    draw(data / "bee/cut.jpg").save(jpeg, "JPEG")
    (data / "bee/cut.jpg").write_bytes(jpeg.getvalue()[:900])
    flags = ["--flip", "--samples-per-shard", 1]
    for _ in range(2):
        assert dataset(*flags, status=1).count("bee/cut.jpg: the file is cut off") == 1
        assert [it["source"] for it in manifest()["contents"]["skipped"]] == ["bee/cut.jpg"]
        assert len(samples()) == 12
    draw(data / "bee/cut.jpg")
    assert "12 of 14 shards are done already" in dataset(*flags)
    assert len(samples()) == 14


def test_a_bad_request_names_its_cause_and_leaves_nothing(dataset, data):
    Path("empty").mkdir()
    for flags, options, cause in [
        (["--size", "30x32"], {}, "multiples of 8"),
        (["--size", "500000x500000"], {}, "memory"),
        (["--frames", 4], {"vae": "video-vae"}, "4k + 1"),
        ([], {"source": "absent"}, "absent"),
        ([], {"source": "empty"}, "holds no pictures"),
        ([], {"output": "data"}, "a folder of its own"),
        ([], {"output": "data/ant"}, "something other than a data set"),
    ]:
        assert cause in dataset(*flags, **options, status=2)
    assert not Path("set").exists() and len(list(data.rglob("*"))) == 8
