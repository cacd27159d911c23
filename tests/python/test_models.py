"""The models on arrays, against Flax's and diffusers' outputs."""

import multiprocessing
import pickle
import shutil
import warnings

import ml_dtypes
import numpy as np
import pytest
import splashdown as sd


@pytest.fixture
def case(model, expected):
    return lambda name: (model(name), expected(name))


def assert_close(got, wanted, share=1e-4):
    np.testing.assert_allclose(got, wanted, atol=share * np.abs(wanted).max(), strict=True)


@pytest.mark.parametrize("name", ["image-vae", "sd-vae", "video-vae"])
def test_a_vae_encodes_and_decodes(case, name):
    path, arrays = case(name)
    assert_close(sd.encode(path, arrays["pixels"]), arrays["encoded"])
    assert_close(sd.decode(path, arrays["latent"]), arrays["decoded"])


def test_latents_are_normalised_and_come_in_any_float_type(case):
    path, arrays = case("image-vae")
    vae, latent = sd.Model(path), arrays["latent"]
    assert_close(
        vae.encode(arrays["pixels"], normalize="flux"), (arrays["encoded"] - 0.1159) * 0.3611
    )
    assert_close(vae.decode((latent - 0.1159) * 0.3611, normalize="flux"), arrays["decoded"])
    narrow = latent.astype(ml_dtypes.bfloat16)
    assert (vae.decode(narrow) == vae.decode(narrow.astype(np.float64))).all()


def test_odd_clips_are_padded_as_the_command_does(case, splashdown, tmp_path):
    path, arrays = case("video-vae")
    clips = np.concatenate([arrays["pixels"], -arrays["pixels"]])[:, :, :6, :13, :21]
    with pytest.warns(UserWarning, match=r"padded .* to \(2, 3, 9, 16, 24\)"):
        latents = sd.encode(path, clips)
    np.save(tmp_path / "in.npy", clips)
    splashdown("encode", path, tmp_path / "in.npy", "-o", tmp_path / "out.npy")
    assert_close(latents, np.load(tmp_path / "out.npy"))


def test_a_unet_predicts_and_samples(case):
    path, arrays = case("unet")
    x, t, labels = arrays["x"], arrays["t"], arrays["labels"].astype(int)
    assert_close(sd.Model(path).predict(x, t, labels), arrays["output"])
    gelu = sd.Model(path, settings={"activation": "gelu", "size": "12x8"})
    assert_close(gelu.predict(x, t, labels), arrays["activation=gelu"])
    drawn = sd.sample(path, classes=range(3), guidance=1.5, sampler="dpm++", steps=4, noise=x)
    assert_close(drawn, arrays["dpm++"], 1e-3)
    first, second = (gelu.sample(2, classes=1, steps=1, seed=seed) for seed in (0, 1))
    assert first.shape == (2, 3, 8, 12) and (first != second).any()


def test_bad_input_is_an_ordinary_exception(case, fixtures):
    path, arrays = case("image-vae")
    vae, pixels = sd.Model(path), arrays["pixels"]
    calls = [
        (TypeError, "not uint8", lambda: vae.encode(pixels.astype(np.uint8))),
        (ValueError, "N,C,H,W", lambda: vae.encode(pixels[0])),
        (ValueError, "16 channels", lambda: vae.decode(pixels)),
        (ValueError, "NaN", lambda: vae.encode(pixels * np.nan)),
        (ValueError, "not for the image VAE", lambda: vae.encode(pixels, normalize="wan")),
        (ValueError, "is a VAE", vae.sample),
        (TypeError, "sead", lambda: vae.sample(sead=1)),
        (ValueError, "not a size", lambda: sd.Model(path, max_memory="much")),
        (ValueError, "cpu or gpu", lambda: sd.Model(path, device="tpu")),
        (ValueError, "no known model", lambda: sd.Model(fixtures / "orbax/tiny")),
    ]
    for error, words, call in calls:
        with pytest.raises(error, match=words):
            call()


def test_a_model_works_after_a_pickle_and_after_a_fork(case):
    path, arrays = case("image-vae")
    vae = sd.Model(path, threads=2, max_memory="1GiB")

    def check(model):
        assert_close(model.encode(arrays["pixels"]), arrays["encoded"])

    check(vae)
    check(pickle.loads(pickle.dumps(vae)))
    process = multiprocessing.get_context("fork").Process(target=check, args=[vae], daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


def test_a_vae_reads_its_weights_once_for_any_number_of_files(case, tmp_path):
    path, arrays = case("image-vae")
    copy = shutil.copytree(path, tmp_path / "vae")
    picture = tmp_path / "picture.npy"
    np.save(picture, arrays["pixels"][:1])
    vae = sd.Model(copy)
    first = vae.roundtrip(picture)
    shutil.rmtree(copy)
    assert vae.roundtrip(picture) == first
    vae.encode_files(picture, tmp_path / "latents.npy")
    assert_close(np.load(tmp_path / "latents.npy"), arrays["encoded"][:1])


def test_a_pickled_model_keeps_its_step(case, tmp_path):
    path, arrays = case("unet")
    shutil.copytree(path, tmp_path / "1/default")
    pickled = pickle.dumps(sd.Model(tmp_path))
    sd.convert(path, tmp_path, as_step=2, rule="scale = 2.0")
    output = pickle.loads(pickled).predict(arrays["x"], arrays["t"], arrays["labels"].astype(int))
    assert_close(output, arrays["output"])


def test_a_model_passes_on_its_checkpoints_warnings(model):
    with pytest.warns(UserWarning, match="`absent` matches no leaf"):
        sd.Model(model("unet"), exclude="absent")


def test_missing_settings_are_found_once_and_never_guessed(fixtures, model, tmp_path):
    shipped = fixtures.parent / "models/fashion-mnist"
    known = sd.Model(shipped).settings
    sd.save(tmp_path / "bare", sd.load(shipped))
    left_out = ("objective", "null_class", "format_version")
    given = {name: value for name, value in known.items() if name not in left_out}
    with pytest.warns(UserWarning, match='splashdown.json .*"objective":"v"'):
        unet = sd.Model(tmp_path / "bare", settings=given)
    assert unet.settings == known
    with warnings.catch_warnings(action="error"):
        drawn = pickle.loads(pickle.dumps(unet)).sample(1, steps=2)
    assert np.array_equal(drawn, sd.sample(shipped, 1, steps=2))

    sd.save(tmp_path / "random", sd.load(model("unet")))
    with pytest.raises(ValueError, match='denoise under none .*"objective": '):
        sd.Model(tmp_path / "random")


def test_an_argument_of_the_wrong_type_is_named(model):
    vae = sd.Model(model("sd-vae"))
    pixels = np.zeros((1, 3, 16, 16), np.float32)
    with pytest.raises(TypeError, match="`seed` must be an integer"):
        vae.encode(pixels, posterior="sample", seed=np.zeros(2, np.uint32))
    with pytest.raises(TypeError, match=r"^`posterior` cannot take"):
        vae.encode(pixels, posterior=1)
    with pytest.raises(TypeError, match=r"^`threads` cannot take"):
        sd.Model(model("sd-vae"), threads="two")


def test_a_roundtrip_gives_each_pictures_psnr(model, tmp_path):
    pixels = np.stack([np.full((3, 16, 16), level, np.float32) for level in (-1, 0)])
    np.save(tmp_path / "x.npy", pixels)
    psnr = sd.Model(model("sd-vae")).roundtrip(tmp_path / "x.npy", tmp_path / "y.npy")
    errors = ((np.load(tmp_path / "y.npy").clip(-1, 1) - pixels) ** 2).mean((1, 2, 3))
    each = 10 * np.log10(4 / errors)
    assert [picture.psnr for picture in psnr.pictures] == pytest.approx(each, abs=1e-3)
    assert psnr == pytest.approx(each.mean(), abs=1e-3)
    assert psnr.pooled == pytest.approx(10 * np.log10(4 / errors.mean()), abs=1e-3)


def test_a_vae_takes_its_configs_scale_and_warns_as_the_command_does(case):
    path, arrays = case("sd-vae")
    vae, pixels = sd.Model(path), arrays["pixels"]
    assert_close(vae.encode(pixels, normalize="auto"), arrays["encoded"] * 0.18215)
    assert_close(vae.decode(arrays["latent"] * 0.18215, normalize="auto"), arrays["decoded"])
    with pytest.warns(UserWarning, match="config.json gives"):
        vae.encode(pixels, normalize="sdxl")
    with pytest.raises(ValueError, match=r"pixels lie in \[-1, 1\]"):
        vae.encode(pixels * 255)


def test_an_integer_is_a_label_and_a_string_a_name(model):
    settings = {"class_names": ["1", "2", "3"], "size": 8, "objective": "noise"}
    unet = sd.Model(model("unet"), settings=settings)
    named = unet.sample(3, classes=["1", "2", "3"], steps=1)
    assert np.array_equal(unet.sample(3, classes=np.arange(3), steps=1), named)
    assert np.array_equal(unet.sample(1, classes=np.array(0), steps=1), named[:1])


def test_a_file_is_replaced_only_with_force(model, tmp_path):
    vae, source, output = sd.Model(model("sd-vae")), tmp_path / "x.npy", tmp_path / "out.npy"
    for job, channels in [(vae.encode_files, 3), (vae.decode_files, 4), (vae.roundtrip, 3)]:
        np.save(source, np.zeros((1, channels, 8, 8), np.float32))
        output.write_bytes(b"mine")
        with pytest.raises(FileExistsError):
            job(source, output)
        assert output.read_bytes() == b"mine"
        job(source, output, force=True)
        assert np.load(output).ndim == 4


def test_each_clip_of_a_batch_is_decoded_by_itself(case):
    path, arrays = case("video-vae")
    both = sd.decode(path, np.concatenate([-arrays["latent"], arrays["latent"]]))
    assert_close(both[1:], arrays["decoded"])


@pytest.mark.filterwarnings("ignore:bfloat16 takes")
def test_bfloat16_is_close_or_says_that_it_is_float32(case, monkeypatch):
    path, arrays = case("video-vae")
    assert_close(sd.Model(path, precision="bf16").decode(arrays["latent"]), arrays["decoded"], 5e-2)
    monkeypatch.setenv("SPLASHDOWN_ISA", "scalar")
    with pytest.warns(UserWarning, match="computing in float32"):
        vae = sd.Model(path, precision="bf16")
    assert_close(vae.decode(arrays["latent"]), arrays["decoded"])


def test_a_file_that_carries_settings_says_that_it_ignores_others_beside_it(model, tmp_path):
    sd.convert(model("image-vae"), tmp_path / "vae.safetensors")
    carried = (model("image-vae") / "splashdown.json").read_text()
    (tmp_path / "splashdown.json").write_text(carried)
    with warnings.catch_warnings(action="error"):
        sd.Model(tmp_path / "vae.safetensors")
    (tmp_path / "splashdown.json").write_text('{"groups": 1}')
    latents = np.ones((1, 16, 2, 2), np.float32)
    with pytest.warns(UserWarning, match="splashdown.json beside it is not used"):
        found = sd.decode(tmp_path / "vae.safetensors", latents)
    np.testing.assert_array_equal(found, sd.decode(model("image-vae"), latents))
