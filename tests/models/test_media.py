"""The model commands with files from ffmpeg, torch, Pillow, NumPy and diffusers."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import safetensors.numpy
from link import Link

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def ffmpeg(line):
    return subprocess.check_output(["ffmpeg", "-v", "error", *line.split()])


def frames_of(video, width, height):
    raw = ffmpeg(f"-i file:{video} -fps_mode passthrough -f rawvideo -pix_fmt rgb24 -")
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)


def probe(video):
    fields = "stream=width,height,r_frame_rate,nb_read_frames"
    command = f"ffprobe -v error -count_frames -show_entries {fields} -of csv=p=0 file:{video}"
    return subprocess.check_output(command.split(), text=True).strip()


@needs_ffmpeg
@pytest.mark.parametrize("container", ["mp4", "webm"])
@pytest.mark.parametrize("count, width, height", [(1, 16, 16), (6, 21, 13), (31, 24, 10)])
def test_a_video_comes_back_whole(splashdown, model, container, count, width, height):
    source = f"testsrc=size={width}x{height}:rate=10"
    ffmpeg(f"-f lavfi -i {source} -frames:v {count} -pix_fmt yuv444p in.{container}")
    splashdown("encode", model("video-vae"), f"in.{container}", "-o", "z.npy")
    assert np.load("z.npy").shape == (1, 16, (count + 6) // 4, -(-height // 8), -(-width // 8))
    splashdown("decode", model("video-vae"), "z.npy", "-o", f"out.{container}")
    assert probe(f"out.{container}") == f"{width},{height},{10 if count > 1 else 16}/1,{count}"


@needs_ffmpeg
def test_a_video_is_read_as_ffmpeg_shows_it_and_written_in_the_same_colours(splashdown, model):
    ffmpeg("-f lavfi -i color=0xE02040:size=32x16:rate=30000/1001 -frames:v 5 in.mp4")
    pixels = frames_of("in.mp4", 32, 16)
    np.save("in.npy", np.float32(pixels / 127.5 - 1).transpose(3, 0, 1, 2)[None])
    for kind in ("mp4", "npy"):
        splashdown("encode", model("video-vae"), f"in.{kind}", "-o", f"{kind}.npy")
    np.testing.assert_allclose(np.load("mp4.npy"), np.load("npy.npy"), atol=1e-4)
    splashdown("roundtrip", model("video-vae"), "in.mp4")
    assert probe("in.roundtrip.mp4") == "64,16,30000/1001,5"
    left = frames_of("in.roundtrip.mp4", 64, 16)[:, :, :16]
    assert np.abs(left.astype(int) - pixels[:, :, :16]).mean() < 4


@needs_ffmpeg
def test_a_video_too_long_to_wait_in_a_file_keeps_every_frame(splashdown, model):
    """The large one's ninth frame crosses 128 MiB. Each frame has a colour of its own."""
    os.mkdir("data")
    source = "-f lavfi -i color=size=16x16,format=rgb24,geq=r=20*N:g=9:b=200 -frames:v 11"
    ffmpeg(f"{source} -c:v qtrle data/small.mov")
    ffmpeg("-i data/small.mov -vf scale=2000:2000:flags=neighbor -c:v qtrle data/large.mov")
    splashdown("dataset", model("sd-vae"), "data", "-o", "set", "--size=16x16")
    with tarfile.open("set/latents-000000.tar") as shard:
        large, small = (shard.extractfile(it).read() for it in shard if it.name.endswith(".npy"))
    assert large == small


@needs_ffmpeg
@pytest.mark.parametrize("name", ["-version.mp4", "concat:a|b.mp4", "100%d.mp4"])
def test_a_name_is_only_ever_a_file(splashdown, model, name):
    np.save("z.npy", np.zeros((1, 16, 2, 2, 2), np.float32))
    splashdown("decode", model("video-vae"), "z.npy", f"--output={name}")
    splashdown("encode", "-o", "again.npy", "--", model("video-vae"), name)
    assert sorted(os.listdir()) == sorted([name, "z.npy", "again.npy"])
    assert np.load("again.npy").shape == (1, 16, 2, 2, 2)


@needs_ffmpeg
@pytest.mark.parametrize("name", ["in.mp4", "in.webm"])
def test_a_video_that_is_cut_off_is_refused(splashdown, model, name):
    ffmpeg(f"-f lavfi -i testsrc=size=64x64 -frames:v 40 -movflags faststart {name}")
    os.truncate(name, os.path.getsize(name) * 3 // 4)
    assert name in splashdown("encode", model("video-vae"), name, "-o", "z.npy", status=2).stderr
    assert os.listdir() == [name]


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_an_animation_keeps_its_frames(splashdown, model, name):
    from PIL import Image

    first, *rest = [Image.new("RGB", (8, 8), (40 * index, 0, 0)) for index in range(5)]
    first.save(name, save_all=True, append_images=rest, duration=100)
    splashdown("encode", model("video-vae"), name, "-o", "z.npy")
    assert np.load("z.npy").shape == (1, 16, 2, 1, 1)


@pytest.mark.parametrize(
    "mode, name, options",
    [
        ("P", "a.png", {"transparency": 3}),
        ("1", "a.png", {}),
        ("LA", "a.png", {}),
        ("P", "a.gif", {}),
        ("P", "a.bmp", {}),
        ("RGBA", "a.webp", {"lossless": True}),
        ("RGB", "a.webp", {}),
        ("RGBA", "a.webp", {"quality": 30}),
        ("L", "a.jpg", {}),
        ("CMYK", "a.jpg", {}),
        ("RGB", "a.jpg", {"progressive": True, "subsampling": 0}),
    ],
)
@pytest.mark.parametrize("orientation", [1, 5])
def test_a_picture_is_read_as_pillow_shows_it(splashdown, model, mode, name, options, orientation):
    from PIL import Image, ImageOps

    exif = Image.Exif()
    exif[0x0112] = orientation
    bands = np.random.default_rng(0).integers(256, size=(3, 4, 3), dtype=np.uint8)
    Image.fromarray(bands).resize((19, 10)).convert(mode).save(name, exif=exif, **options)
    shown = ImageOps.exif_transpose(Image.open(name)).convert("RGBA")
    shown = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")
    splashdown("roundtrip", model("image-vae"), name, "-o", "both.png")
    left = np.array(Image.open("both.png"), int)[:, : shown.width]
    assert np.abs(left - np.array(shown)).max() <= (3 if name.endswith("jpg") else 0)


@pytest.mark.parametrize("suffix", ["webp", "png"])
def test_an_animation_is_turned_as_its_exif_says(splashdown, model, suffix):
    from PIL import Image

    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = np.random.default_rng(0).integers(256, size=(5, 16, 24, 3), dtype=np.uint8)
    for name, frames, options in [
        ("tagged", pixels, {"exif": exif}),
        ("turned", np.rot90(pixels, -1, axes=(1, 2)), {}),
    ]:
        first, *rest = map(Image.fromarray, frames)
        first.save(f"{name}.{suffix}", save_all=True, append_images=rest, lossless=True, **options)
        splashdown("encode", model("video-vae"), f"{name}.{suffix}", "-o", f"{name}.npy")
    np.testing.assert_array_equal(np.load("tagged.npy"), np.load("turned.npy"))


def test_a_webp_that_is_cut_off_is_refused(splashdown, model):
    from PIL import Image

    Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype="u1")).save(
        "a.webp"
    )
    os.truncate("a.webp", os.path.getsize("a.webp") // 2)
    said = splashdown("encode", model("image-vae"), "a.webp", "-o", "z.npy", status=2).stderr
    assert "a.webp: the file is cut off" in said


def test_a_jpeg_is_as_near_its_pixels_as_pillows(splashdown, model, expected):
    from PIL import Image

    np.save("z.npy", expected("image-vae")["latent"])
    for name in ("exact.png", "ours.jpg"):
        splashdown("decode", model("image-vae"), "z.npy", "-o", name)
    exact = Image.open("exact.png")
    exact.save("theirs.jpg", quality=95, subsampling="4:4:4")
    ours, theirs = (
        np.std(np.array(Image.open(name), int) - exact) for name in ("ours.jpg", "theirs.jpg")
    )
    assert ours < 1.05 * theirs


def test_latents_come_in_every_form(splashdown, model):
    import safetensors.torch
    import torch

    latent = (torch.randn(2, 16, 4, 6, generator=torch.manual_seed(0)) * 8).round() / 8
    np.save("plain.npy", latent.numpy())
    np.save("fortran.npy", np.asfortranarray(latent.numpy().astype(">f8")))
    torch.save(latent.bfloat16(), "bare.pt")
    torch.save({"samples": latent.half(), "seed": 3, "mask": torch.ones(2)}, "dict.pt")
    safetensors.torch.save_file({"z": latent.bfloat16()}, "any.safetensors")
    comfy = {"latent_tensor": latent, "latent_format_version_0": torch.tensor([])}
    safetensors.torch.save_file(comfy, "comfy.latent")
    torch.save(torch.pixel_unshuffle(latent, 2).flatten(2).mT, "packed.pt")
    names = sorted(os.listdir())
    for name in names:
        splashdown("decode", model("image-vae"), name, "--size", "48x32", "-o", f"{name}.out.npy")
    for name in names:
        np.testing.assert_array_equal(
            np.load(f"{name}.out.npy"), np.load("plain.npy.out.npy"), name
        )


def test_an_old_comfyui_latent_is_scaled_as_comfyui_scales_it(splashdown, model, expected):
    arrays = expected("sd-vae")
    safetensors.numpy.save_file({"latent_tensor": arrays["latent"] * 0.18215}, "old.latent")
    said = splashdown("decode", model("sd-vae"), "old.latent", "-o", "out.npy").stderr
    assert "undid the sd normalisation" in said
    np.testing.assert_allclose(np.load("out.npy"), arrays["decoded"], atol=2e-4)


def test_others_read_the_latents_that_we_write(splashdown, model, expected):
    arrays = expected("image-vae")
    np.save("odd.npy", arrays["pixels"][..., :-1])
    for name in ("z.npy", "z.safetensors", "z.latent"):
        splashdown("encode", model("image-vae"), "odd.npy", "-o", name)
    latent = np.load("z.npy")
    assert latent.shape == arrays["encoded"].shape
    np.testing.assert_array_equal(np.load("z.npy", mmap_mode="r"), latent)
    np.testing.assert_array_equal(safetensors.numpy.load_file("z.safetensors")["latent"], latent)
    comfy = safetensors.numpy.load_file("z.latent")
    assert set(comfy) == {"latent_tensor", "latent_format_version_0"}
    np.testing.assert_array_equal(comfy["latent_tensor"], latent)


def peak_kib(splashdown, *words):
    # A child of this large process would start with its peak.
    script = "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", script, splashdown.binary, *words]))


def assert_stays_within_the_least_memory(splashdown, *words):
    words = [*words, "--threads", "4", "--max-memory"]
    refusal = subprocess.run(
        [splashdown.binary, *words, "1MiB"], check=False, capture_output=True, text=True
    )
    least = int(re.search(r"at least (\d+) MiB", refusal.stderr)[1])
    assert peak_kib(splashdown, *words, f"{least}MiB") < least << 10


def test_a_video_of_patches_is_decoded_within_the_least_memory(splashdown):
    from diffusers import AutoencoderKLWan

    sizes = {"base_dim": 32, "z_dim": 48, "in_channels": 12, "out_channels": 12, "patch_size": 2}
    AutoencoderKLWan(is_residual=True, **sizes).save_pretrained("vae")
    np.save("z.npy", np.zeros((1, 48, 5, 30, 36), np.float32))
    assert_stays_within_the_least_memory(splashdown, "decode", "vae", "z.npy", "-o", "x.npy")


def test_training_and_its_previews_stay_within_the_least_memory(splashdown):
    np.savez("data.npz", images=np.zeros((20, 64, 64, 3), np.uint8), labels=np.arange(20) % 3)
    assert_stays_within_the_least_memory(
        splashdown, "train", "data.npz", "-o", "run", "--batch", "16", "--steps", "2"
    )
    assert os.listdir("run/previews")


@pytest.mark.usefixtures("two_cores")
def test_memory_is_flat_in_the_number_of_frames(splashdown, model):
    """The longer clip's pixels alone take 40 MiB more."""
    peaks = []
    for frames in (5, 56):
        np.save("z.npy", np.zeros((1, 16, frames, 16, 16), np.float32))
        peaks.append(
            peak_kib(splashdown, "decode", model("video-vae"), "z.npy", "-o", f"{frames}.npy")
        )
    # They count as many of the program's pages as the system happens to map.
    assert peaks[1] - peaks[0] < 16 << 10


def test_frames_are_written_as_they_come_and_ctrl_c_removes_them(splashdown, model, tmp_path):
    # The latents are too large to come in one request, so each frame is fetched when it is needed.
    np.save("z.npy", np.zeros((1, 16, 4000, 4, 4), np.float32))

    def has_frames(_):
        return any(tmp_path.glob(".*/*/00001.png"))

    with Link(tmp_path) as link:
        words = "decode", model("video-vae"), f"{link.url}/z.npy", "-o", "frames"
        with splashdown.held(link, has_frames, *words) as child:
            child.send_signal(signal.SIGINT)
            child.wait()
    assert (child.returncode, os.listdir()) == (2, ["z.npy"])


@needs_ffmpeg
def test_a_clip_that_was_cut_at_an_open_group_of_pictures_is_sound(splashdown, model):
    codec = "-c:v libx264 -x264-params open-gop=1:keyint=24:min-keyint=24 -bf 3"
    ffmpeg(f"-f lavfi -i testsrc2=size=32x24:rate=30 -frames:v 120 {codec} all.mp4")
    ffmpeg("-ss 1.7 -i all.mp4 -c copy -t 1 cut.mp4")
    splashdown("encode", model("image-vae"), "cut.mp4", "-o", "z.npy")
    assert len(np.load("z.npy")) == len(frames_of("cut.mp4", 32, 24))


@needs_ffmpeg
@pytest.mark.parametrize("codec", ["libvpx-vp9", "libvpx -auto-alt-ref 0"])
def test_what_is_transparent_in_a_webm_lies_on_white(splashdown, model, codec):
    source = "-f lavfi -i color=red@0.0:size=16x16,format=rgba"
    ffmpeg(f"{source} -frames:v 1 -c:v {codec} -pix_fmt yuva420p clear.webm")
    splashdown("roundtrip", model("image-vae"), "clear.webm", "-o", "both.png")
    assert frames_of("both.png", 32, 16)[0, :, :16].min() > 240
