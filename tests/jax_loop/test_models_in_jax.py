"""The models as JAX functions, against what Flax and diffusers made of the fixtures. CI runs this
with the oldest JAX too, so it uses nothing that is newer, and no other library."""

import dataclasses
import json
import os
import pickle
import shutil
import tarfile
from functools import partial
from io import BytesIO

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import splashdown
import splashdown.jax as ours
from jax.sharding import PartitionSpec as P
from splashdown.jax import FlaxAutoencoderKL, _operators
from splashdown.numpy import load_file

if hasattr(jax.config, "jax_num_cpu_devices"):
    jax.config.update("jax_num_cpu_devices", 8)
else:
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

# The fixture's UNet has random weights, so nothing could be found out from them.
UNET = {"objective": "noise"}


@pytest.fixture
def expected(model):
    """A small model's inputs and outputs, with the channels of its pictures last."""

    def expected(name):
        arrays = load_file(model(name).parent / "expected.safetensors")
        return {key: last(array) if array.ndim > 1 else array for key, array in arrays.items()}

    return expected


@pytest.fixture(autouse=True)
def quick_compiling():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def last(array):
    return np.moveaxis(array, 1, -1)


def on(*spec):
    return jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()[:2]), ("a",)), P(*spec))


def assert_close(got, want, limit=1e-4):
    assert got.shape == want.shape
    np.testing.assert_allclose(np.float32(got), want, rtol=0, atol=limit * np.abs(want).max())


def test_the_image_vae_is_an_argument_of_a_sharded_function(model, expected):
    vae, want = ours.load_vae(model("image-vae"), sharding=on()), expected("image-vae")
    assert {weight.sharding for weight in jax.tree.leaves(vae)} == {on()}
    posterior = jax.jit(lambda vae, x: vae.encode(x))(vae, jax.device_put(want["pixels"], on("a")))
    assert_close(posterior.mean, want["encoded"])
    assert posterior.mean.sharding.is_equivalent_to(on("a"), 4)
    native = splashdown.Model(model("image-vae"))
    moments = native.encode(want["pixels"], posterior="moments", channels_last=True)
    assert_close(posterior.std, moments[..., 16:])
    assert_close(jax.vmap(vae.decode)(want["latent"]), want["decoded"])
    assert not jax.make_jaxpr(lambda vae, z: vae.decode(z))(vae, want["latent"]).consts


@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="this JAX has no explicit axes")
def test_a_gradient_has_the_shardings_of_the_weights_on_a_mesh_of_explicit_axes(model):
    mesh = jax.make_mesh((2,), ("a",), (jax.sharding.AxisType.Explicit,), devices=jax.devices()[:2])

    def by_outputs(_, shape):
        is_even = shape[-1] % 2 == 0
        return jax.NamedSharding(mesh, P(*[None] * (len(shape) - 1), "a" if is_even else None))

    def shardings(tree):
        return [leaf.sharding.spec for leaf in jax.tree.leaves(tree)]

    for network, shape, loss in [
        (
            ours.load_vae(model("video-vae"), sharding=by_outputs),
            (4, 3, 2, 3, 16),
            lambda vae, z: vae.decode(z).sum(),
        ),
        (
            ours.load_denoiser(model("ddpm"), sharding=by_outputs),
            (4, 8, 12, 3),
            lambda unet, x: unet(x, 1).sum(),
        ),
    ]:
        with jax.set_mesh(mesh):
            gradients = jax.eval_shape(
                jax.grad(loss), network, jnp.zeros(shape, out_sharding=P("a"))
            )
        assert shardings(gradients) == shardings(network)


def test_the_posterior_draws_with_the_key_and_knows_its_divergence():
    posterior = ours.Posterior(jnp.full((2, 1, 1, 3), 1.0), jnp.full((2, 1, 1, 3), np.log(4)))
    key = jax.random.key(0)
    assert_close(posterior.sample(key), 1 + 2 * jax.random.normal(key, (2, 1, 1, 3)))
    assert_close(posterior.kl(), np.full(2, 3 * (2 - np.log(2))))
    assert posterior.kl(posterior).tolist() == [0, 0]


def test_a_clip_is_one_scan_and_may_come_in_chunks(model, expected):
    vae, want = ours.load_vae(model("video-vae")), expected("video-vae")
    start, state = vae.encode_chunk(want["pixels"][:, :9])
    end, _ = vae.encode_chunk(want["pixels"][:, 9:], state)
    assert_close(jnp.concatenate([start.mean, end.mean], 1), want["encoded"])
    assert_close(vae.decode(want["latent"]).clip(-1, 1), want["decoded"])

    def convolutions(frames):
        return str(jax.make_jaxpr(vae.decode)(jnp.zeros((1, frames, 2, 3, 16)))).count("conv_gen")

    assert convolutions(4) == convolutions(21) > 0
    with pytest.raises(ValueError, match=r"4k \+ 1 frames, and this has 6"):
        vae.encode(want["pixels"][:, :6])
    with pytest.raises(ValueError, match="give N,T,H,W,C, or load it with `single_frames=True`"):
        vae.encode(want["pixels"][0])
    with pytest.raises(ValueError, match="the state is of the other half"):
        vae.decode_chunk(want["latent"], state)


def test_latents_are_normalised_as_the_command_does(model, expected):
    pixels = expected("video-vae")["pixels"][:, :1]
    encode = partial(splashdown.Model(model("video-vae")).encode, pixels, channels_last=True)
    vae = ours.load_vae(model("video-vae"))
    assert_close(vae.normalize(encode()), encode(normalize="auto"), 1e-6)
    assert_close(vae.denormalize(encode(normalize="auto")), encode(), 1e-6)

    ones = np.ones((1, 1, 16), np.float32)
    with pytest.raises(ValueError, match="name the pipeline with `normalize`"):
        ours.load_vae(model("image-vae")).normalize(ones)
    flux = ours.load_vae(model("image-vae"), normalize="flux")
    assert_close(flux.normalize(ones), (ones - 0.1159) * 0.3611, 1e-6)


@pytest.mark.parametrize(
    "setting", ["activation=gelu", "sin_first=false", "stride_padding=symmetric"]
)
def test_the_unet_follows_its_settings(model, expected, setting):
    name, _, value = setting.partition("=")
    settings = UNET | {name: False if value == "false" else value}
    unet, want = ours.load_denoiser(model("unet"), settings=settings), expected("unet")
    assert_close(unet(want["x"], want["t"], np.int32(want["labels"])), want[setting])


def test_the_unet_in_bfloat16_keeps_the_time_and_marks_unknown_labels(model, expected):
    unet = ours.load_denoiser(model("unet"), dtype=jnp.bfloat16, settings=UNET)
    want = expected("unet")
    assert {weight.dtype.name for weight in jax.tree.leaves(unet)} == {"bfloat16"}
    got = unet(want["x"], want["t"], np.int32([2, 4, 3]))
    assert got.dtype == jnp.bfloat16 and jnp.isnan(got[1]).all()
    # The last time is 999, which bfloat16 cannot hold.
    assert_close(got[::2], want["output"][::2], 0.05)


def test_one_time_or_one_label_serves_all_pictures(model, expected):
    unet, want = ours.load_denoiser(model("unet"), settings=UNET), expected("unet")
    assert_close(unet(want["x"], 3, np.int32(want["labels"]))[0], want["output"][0])
    # The last picture has the null class.
    assert_close(unet(want["x"], want["t"].reshape(3, 1, 1, 1))[2], want["output"][2])


def test_remat_changes_no_derivative_and_the_time_has_one(model, expected):
    unet, x = ours.load_denoiser(model("unet"), settings=UNET), expected("unet")["x"]
    _, forward = jax.jvp(lambda t: unet(x, t).mean(), (3.0,), (1.0,))
    backward = jax.jit(jax.grad(lambda t: unet(x, t, remat=True).mean()))(3.0)
    assert forward != 0
    assert_close(backward, forward, 1e-3)


def test_attention_in_bands_equals_attention_at_once(monkeypatch):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 6, 5, 8), np.float32)
    attend = partial(_operators.attention, q, k, v, heads=2, precision=None)
    at_once = attend()
    monkeypatch.setattr(_operators, "MAX_SCORES", 4 * 5 * 30)
    assert "scan" in str(jax.make_jaxpr(attend)())
    assert_close(attend(), at_once, 1e-6)


@pytest.mark.parametrize("name", ["trained", "trained.safetensors"])
def test_changed_weights_are_saved_with_what_they_cannot_record(model, expected, tmp_path, name):
    for source in "image-vae", "sd-vae":
        vae, want = ours.load_vae(model(source)), expected(source)
        params = vae.params
        params["decoder"]["conv_out"]["bias"] += 0.25
        vae.replace(params=params).save(tmp_path / source / name)
        got = splashdown.decode(tmp_path / source / name, want["latent"], channels_last=True)
        assert_close(got, want["decoded"] + 0.25)
        assert jax.tree.structure(ours.load_vae(tmp_path / source / name)) == jax.tree.structure(
            vae
        )

    unet, want = ours.load_denoiser(model("ddpm")), expected("ddpm")
    unet.save(tmp_path / name)
    saved = splashdown.Model(tmp_path / name)
    got = saved.sample(noise=want["x"], sampler="ddim", steps=4, channels_last=True)
    assert_close(got, want["ddim"])


def test_a_state_that_holds_a_model_is_saved_with_its_files(model, expected, tmp_path):
    """The fixture has two groups, which its weights do not show."""
    vae, want = ours.load_vae(model("sd-vae")), expected("sd-vae")
    state = {"params": vae, "mu": jax.tree.map(np.zeros_like, vae), "step": 3}
    splashdown.save(tmp_path / "plain", state)
    ours.save(tmp_path / "sharded", state)
    with ours.Manager(tmp_path / "run") as run:
        run.save(3, state)
    for name in "plain", "sharded", "run":
        got = splashdown.decode(tmp_path / name, want["latent"], channels_last=True)
        assert_close(got, want["decoded"])
    restored = ours.restore(tmp_path / "run", state)["params"]
    assert jax.tree.all(jax.tree.map(np.array_equal, restored, vae))


@pytest.mark.parametrize(
    ("source", "file"), [("sd-vae", "config.json"), ("image-vae", "splashdown.json")]
)
def test_a_vae_is_not_saved_where_its_groups_would_be_lost(model, expected, tmp_path, source, file):
    vae, want = ours.load_vae(model(source)), expected(source)
    for save in vae.save, partial(splashdown.convert, model(source)):
        for name in "vae.msgpack", "vae.eqx":
            with pytest.raises(ValueError, match=f"no place for the VAE's {file}, .*groups` 2"):
                save(tmp_path / name)
    assert not os.listdir(tmp_path)
    shutil.copy(model(source) / file, tmp_path)
    with pytest.warns(UserWarning, match="no place for"):
        vae.save(tmp_path / "vae.msgpack")
    got = splashdown.decode(tmp_path / "vae.msgpack", want["latent"], channels_last=True)
    assert_close(got, want["decoded"])


def test_a_run_of_msgpack_files_does_not_lose_a_vaes_groups(model, tmp_path):
    vae = ours.load_vae(model("sd-vae"))
    splashdown.save(tmp_path / "checkpoint_1", {"step": 1}, to="msgpack")
    with pytest.raises(ValueError, match="VAE's config.json"), ours.Manager(tmp_path) as run:
        run.save(2, vae)
    with pytest.raises(ValueError, match="VAE's config.json"):
        splashdown.convert(model("sd-vae"), tmp_path, as_step=2)
    assert os.listdir(tmp_path) == ["checkpoint_1"]


def test_two_models_are_saved_together_unless_a_vae_needs_its_files(model, tmp_path):
    @dataclasses.dataclass
    class Both:
        vae: object
        unet: object

    vae, unet = ours.load_vae(model("sd-vae")), ours.load_denoiser(model("ddpm"))
    for save in splashdown.save, ours.save:
        with pytest.raises(ValueError, match="unusual groups"):
            save(tmp_path / "both", {"vae": vae, "unet": unet})
    with pytest.raises(ValueError, match="unusual groups"):
        splashdown.save(tmp_path / "both", Both(vae, unet))
    with pytest.warns(UserWarning, match="holds different models"):
        splashdown.save(tmp_path / "both", {"vae": ours.load_vae(model("video-vae")), "unet": unet})


@pytest.mark.filterwarnings("ignore:the .* normalisation has")
@pytest.mark.parametrize(
    ("source", "normalize"),
    [("sd-vae", "sdxl"), ("sd-vae", "none"), ("image-vae", "sd3"), ("video-vae", "none")],
)
def test_a_saved_vae_has_the_normalisation_that_it_was_loaded_with(
    model, tmp_path, source, normalize
):
    vae = ours.load_vae(model(source), normalize=normalize)
    latents = np.ones((1, 2, 2, vae.latent_channels), np.float32)
    vae.save(tmp_path / "alone.safetensors")
    ours.save(tmp_path / "state", {"params": vae})
    for name in "alone.safetensors", "state":
        saved = ours.load_vae(tmp_path / name)
        np.testing.assert_array_equal(saved.normalize(latents), vae.normalize(latents))


def test_looking_for_models_spares_trees_that_jax_cannot_flatten(tmp_path):
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nests deeper"):
        splashdown.save(tmp_path / "endless", endless)
    splashdown.save(tmp_path / "mixed", {"a": 1, 2: 3})
    assert len(splashdown.load(tmp_path / "mixed")) == 2


@pytest.mark.parametrize("name", ["opt_state", "ema", "params_ema"])
def test_the_state_of_optax_ema_is_not_taken_for_the_weights(model, tmp_path, name):
    vae = ours.load_vae(model("sd-vae"))
    average = {"count": np.int32(0), "ema": jax.tree.map(np.zeros_like, vae)}
    splashdown.save(
        tmp_path / "state", {"params": vae, name: [average] if name == "opt_state" else average}
    )
    with pytest.raises(ValueError, match="there 2 times"):
        ours.load_vae(tmp_path / "state")
    assert jax.tree.all(
        jax.tree.map(np.array_equal, ours.load_vae(tmp_path / "state", include="params"), vae)
    )


def test_a_model_is_pickled_with_its_own_weights(model, expected):
    unet, want = ours.load_denoiser(model("ddpm")), expected("ddpm")
    params = unet.params
    params["conv_out"]["bias"] += 1
    copy = pickle.loads(pickle.dumps(unet.replace(params=params)))
    assert_close(copy(want["x"], want["t"]), want["output"] + 1)


def test_what_does_not_fit_is_named(model):
    vae = ours.load_vae(model("sd-vae"))
    params = vae.params
    params["quant_conv"]["bias"] = jnp.zeros(3)
    for call, message in [
        (lambda: vae.encode(np.zeros((1, 3, 8, 8))), "pixels of 3 channels, and these have 8"),
        (lambda: vae.encode(np.zeros((1, 9, 8, 3))), "must be multiples of 8"),
        (lambda: vae.encode(np.zeros((1, 8, 8, 3), np.uint8)), "must be floats, not uint8"),
        (lambda: vae.replace(params=params).decode(np.zeros((1, 1, 4))), r"bias` is \(3,\), not"),
        (lambda: ours.load_vae(model("ddpm")), "use `load_denoiser`"),
        (lambda: ours.load_denoiser(model("sd-vae")), "use `load_vae`"),
        (lambda: ours.load_vae(model("sd-vae"), normalize="flux"), "have 16 channels"),
        (lambda: ours.load_vae(model("sd-vae"), dtype=jnp.int8), "must be a float"),
        (lambda: ours.load_denoiser(model("ddpm"))(np.zeros((2, 8, 8, 3)), [1, 2, 3]), "times"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_the_flax_class_is_called_as_diffusers_was(model, expected):
    module, params = FlaxAutoencoderKL.from_pretrained(model("sd-vae"))
    want = expected("sd-vae")
    assert (module.config.scaling_factor, module.config.block_out_channels) == (
        0.18215,
        [4, 8, 8, 12],
    )

    @partial(jax.jit, static_argnums=0)
    def encode(module, params, images):
        return module.apply({"params": params}, images, method=module.encode).latent_dist

    posterior = encode(module, jax.device_get(params), np.moveaxis(want["pixels"], -1, 1))
    assert_close(posterior.mode(), want["encoded"])
    decode = partial(module.apply, method=FlaxAutoencoderKL.decode)
    variables = jax.tree.map(lambda weight: weight[None], {"params": params})
    decoded = jax.pmap(decode)(variables, np.moveaxis(want["latent"], -1, 1)[None]).sample
    assert_close(last(decoded[0]), want["decoded"])
    assert jax.eval_shape(decode, {"params": params}, want["latent"]).sample.shape == (1, 3, 24, 16)


def test_a_data_set_is_encoded_on_the_models_devices_with_its_weights(model, tmp_path):
    (tmp_path / "data").mkdir()
    for index, picture in enumerate(np.random.default_rng(0).uniform(-1, 1, (5, 1, 4, 2, 2))):
        np.save(tmp_path / "latent.npy", np.float32(picture))
        native = splashdown.Model(model("sd-vae"))
        native.decode_files(tmp_path / "latent.npy", tmp_path / f"data/{index}.png")

    def made(name, vae, **options):
        (shard,) = splashdown.dataset(
            vae, tmp_path / "data", tmp_path / name, size=16, **options
        ).shards
        with tarfile.open(shard) as tar:
            arrays = [tar.extractfile(it).read() for it in tar if it.name.endswith(".npy")]
        manifest = json.loads((tmp_path / name / "manifest.json").read_text())
        return np.stack([np.load(BytesIO(it)) for it in arrays]), manifest["vae"]["encoder"]

    want, encoder = made("native", native)
    vae = ours.load_vae(model("sd-vae"), sharding=on())
    got, same_encoder = made("jax", vae, batch_size=4)
    assert_close(got, want)
    assert same_encoder == encoder

    params = vae.params
    params["quant_conv"]["bias"] += jnp.array([1] * 4 + [0] * 4)
    got, other_encoder = made("trained", vae.replace(params=params), batch_size=4)
    assert_close(got[:, :4], want[:, :4] + 1)
    assert other_encoder != encoder
