"""No output, page or error holds a secret, and no output is open to more people than its source."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
CANARY = "canary-0123456789"
TREE = {"w": np.ones((4, 6), np.float32)}


def holders(folder):
    """The files below `folder` that have the canary in their names or their content."""
    return [
        path
        for path in folder.rglob("*")
        if CANARY in path.name or (path.is_file() and CANARY.encode() in path.read_bytes())
    ]


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.mark.parametrize("weights", ["weights.safetensors", "model.safetensors"])
@pytest.mark.parametrize(
    "config",
    [
        {"lr": 0.001, "batch_size": 4, "note": CANARY},
        {"hidden_dim": 6, "wandb_api_key": CANARY},
        {"model_type": "llama", "hidden_size": 4096, "note": CANARY},
        [CANARY],
    ],
)
def test_a_config_of_something_else_is_left(splashdown, project, out, weights, config):
    save_file(TREE, project / weights)
    (project / "config.json").write_text(json.dumps(config))
    for source, name in [(project / weights, "a.safetensors"), (project, "b")]:
        assert "config.json" in splashdown("convert", source, out / name).stderr
    assert not holders(out)


def test_a_models_folder_gives_only_its_known_files(splashdown, project, out):
    save_file(TREE, project / "model.safetensors")
    config = {"model_type": "llama", "hidden_size": 6, "bos_token": "<s>"}
    secrets = {"use_auth_token": CANARY, "data": f"https://me:{CANARY}@host/set"}
    for name in "config.json", "tokenizer_config.json":
        (project / name).write_text(json.dumps(config | secrets))
    (project / "assets").mkdir()
    left = ["service-account.json", "train.py", "hydra.yaml", "assets/credentials.json"]
    for name in [*left, ".env"]:
        (project / name).write_text(CANARY)
    for name in "README.md", "modeling_mine.py", "assets/norm_stats.json":
        (project / name).write_text("{}")
    said = splashdown("convert", project, out / "model", "--to", "safetensors").stderr
    assert all(name in said for name in [*left, *secrets])
    assert not holders(out)
    for name in "config.json", "tokenizer_config.json":
        assert json.loads((out / "model" / name).read_text()) == config
    for name in "README.md", "modeling_mine.py", "assets/norm_stats.json":
        assert (out / "model" / name).exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_above_a_tree_counts_if_it_describes_it(splashdown, project, out, encoding):
    save_file(TREE, "weights.safetensors")
    splashdown("convert", "weights.safetensors", project / "state")
    ours = {"model_type": "modèle", "hidden_size": 6}
    for name, config in [("ours", ours), ("other", {"model_type": "mlp", "note": CANARY})]:
        (project / "config.json").write_text(json.dumps(config, ensure_ascii=False), encoding)
        splashdown("convert", project / "state", out / name)
    assert json.loads((out / "ours/config.json").read_bytes().decode()) == ours
    assert not holders(out)


COMMANDS = [
    "ls {orbax/tiny}",
    "ls {nothing} --json",
    "ls {orbax/tiny} {orbax/tiny}",
    "info {orbax/tiny}",
    "info {orbax/tiny} --json",
    "show {orbax/tiny} params.embed",
    "show {orbax/tiny} params.embed -o {a.npy}",
    "stats {orbax/tiny} --html page.html",
    "stats {orbax/tiny} --json",
    "verify {orbax/tiny} --record digests.json --json",
    "verify TINY --against {digests.json}",
    "verify TINY --record {digests.json}",
    "diff {orbax/tiny} {files/state.pt}",
    "diff {orbax/tiny} {files/state.pt} --json",
    "history {orbax/manager} --steps 9,10 --html page.html --json",
    "history {orbax/manager}",
    "average {orbax/manager} --steps 9,10 -o mean --include *",
    "average {orbax/manager} --steps 9,10 --last 3 -o mean",
    "average {orbax/tiny} {orbax/tiny} -o mean.safetensors",
    "convert {orbax/tiny} copy --dry-run",
    "convert {orbax/tiny} copy.safetensors --like {orbax/tiny}",
    "convert TINY {copy}",
    "convert TINY {run} --as-step 1",
    "convert TINY copy --rules {rules.toml}",
    "convert TINY copy --lora {adapter}",
    "convert TINY copy --preset transformers --family {family.toml}",
    "convert TINY copy --preset transformers --config {config.json}",
    "encode {models/sd-vae/checkpoint} ../pictures -o latents/",
    "encode VAE {photo.png} -o photo.npy",
    "decode VAE {z.npy} -o photo.png",
    "roundtrip VAE {photo.png}",
    "dataset {models/sd-vae/checkpoint} ../pictures -o set --size 16x16",
    "dataset VAE {shard.tar} -o set --size 16x16",
    "dataset VAE ../pictures -o {set} --size 16x16",
    "predict {models/ddpm/checkpoint} --x {x.npy} --t 5 -o y.npy",
    "sample {models/ddpm/checkpoint} --steps 1 --count 1 --size 8x8 -o {drawn/}",
    "train {pictures} -o run --steps 1",
    "train ../pictures -o {run} --steps 1",
    "train ../pictures -o run --steps 1 --init {models/unet/checkpoint}",
]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_urls_password_and_signature_show_nowhere(splashdown, serve, fixtures, model, out, line):
    from PIL import Image

    host = serve().removeprefix("http://")
    os.mkdir("pictures")
    Image.new("RGB", (16, 16)).save("pictures/a.png")
    local = {"TINY": fixtures / "orbax/tiny", "VAE": model("sd-vae")}
    words = [
        f"http://me:{CANARY}@{host}/{word[1:-1]}?sig={CANARY}"
        if word.startswith("{")
        else local.get(word, word)
        for word in line.split()
    ]
    done = subprocess.run(
        [splashdown.binary, *words],
        check=False,
        cwd=out,
        env=splashdown.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1, 2)
    assert CANARY not in done.stdout + done.stderr
    assert not holders(out)


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_modes(path):
    """What group and others may do with anything at or below `path`."""
    return {found.stat().st_mode & 0o077 for found in [path, *path.rglob("*")]}


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize("name", ["a.safetensors", "a"])
def test_a_replaced_output_stays_as_private_as_it_was(splashdown, fixtures, out, name):
    shutil.copytree(fixtures / "orbax/tiny", "tiny", copy_function=shutil.copyfile)
    os.chmod("tiny", 0o755)
    splashdown("convert", "tiny", out / name)
    assert open_modes(out / name) <= {0o044, 0o055}
    for mode, wanted in [(0o750, {0o040, 0o050}), (0o700, {0})]:
        (out / name).chmod(mode)
        splashdown("convert", "tiny", out / name, "--force")
        assert open_modes(out / name) <= wanted


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize("private", ["tiny", "tiny/ocdbt.process_0/d/*"])
def test_a_private_source_makes_a_private_output(splashdown, tmp_path, out, private):
    save_file({"w": np.random.default_rng(0).random((64, 64))}, "weights.safetensors")
    os.chmod("weights.safetensors", 0o644)
    splashdown("convert", "weights.safetensors", "tiny")
    paths = list(tmp_path.glob(private))
    assert paths
    for path in paths:
        path.chmod(0o700)
    splashdown("convert", "tiny", out / "copy")
    splashdown("average", "tiny", "tiny", "-o", out / "mean.npz")
    assert all(open_modes(path) == {0} for path in out.iterdir())


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize(
    ("private", "line"),
    [
        ("unet", "verify unet --record OUT.json"),
        ("unet", "sample unet --count 1 --steps 1 --size 8x8 -o OUT.png"),
        ("unet", "train pictures --init unet --steps 1 --batch 2 --size 8x8 -o OUT"),
        ("pictures/b.png", "train pictures --steps 1 --batch 2 --size 8x8 -o OUT"),
        ("pictures/b.png", "dataset vae pictures --size 16x16 -o OUT"),
        ("pictures/a.txt", "dataset vae pictures --size 16x16 -o OUT"),
        ("run/9", "history run --html OUT.html"),
    ],
)
def test_any_private_input_makes_any_output_private(splashdown, fixtures, out, private, line):
    from PIL import Image

    models = {"unet": "models/unet/checkpoint", "vae": "models/sd-vae/checkpoint"}
    for name, source in {**models, "run": "orbax/manager"}.items():
        shutil.copytree(fixtures / source, name)
    os.mkdir("pictures")
    for name in "ab":
        Image.new("RGB", (16, 16)).save(f"pictures/{name}.png")
        Path(f"pictures/{name}.txt").write_text(name)
    subprocess.run(["chmod", "-R", "a+rX", "."], check=True)
    splashdown(*line.replace("OUT", "out/open").split())
    os.chmod(private, 0o700)
    splashdown(*line.replace("OUT", "out/closed").split())
    is_open = {path.stem: bool(path.stat().st_mode & 0o077) for path in out.iterdir()}
    assert is_open == {"open": True, "closed": False}


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize("private", ["vae", "vae/diffusion_pytorch_model.safetensors"])
def test_a_private_model_makes_each_of_its_later_outputs_private(fixtures, out, private):
    import splashdown
    from PIL import Image

    splashdown.convert(fixtures / "models/sd-vae/checkpoint", "vae", preset="diffusers")
    subprocess.run(["chmod", "-R", "a+rX", "."], check=True)
    os.chmod(private, 0o700)
    Image.new("RGB", (16, 16)).save("a.png")
    vae = splashdown.Model("vae")
    for name in "first.npy", "second.npy":
        vae.encode_files("a.png", out / name)
    assert [path.stat().st_mode & 0o077 for path in out.iterdir()] == [0, 0]


def test_keys_are_known_by_their_form_and_in_any_settings(splashdown, project, out):
    save_file(TREE, project / "model.safetensors")
    config = {"model_type": "llama", "hidden_size": 6, "tokenizer": "hf_tokenizer"}
    secrets = {"judge": f"sk-proj-{CANARY}", "data": [f"https://host/set?sig={CANARY}"]}
    for name in "config.json", "training.json":
        (project / name).write_text(json.dumps(config | secrets))
    splashdown("convert", project, out / "model", "--to", "safetensors")
    assert not holders(out)
    assert json.loads((out / "model/config.json").read_text()) == config


def test_a_url_that_went_through_a_path_keeps_its_secrets():
    import splashdown

    with pytest.raises(FileNotFoundError) as raised:
        splashdown.load(Path(f"http://me:{CANARY}@127.0.0.1:1/run?sig={CANARY}"))
    assert CANARY not in str(raised.value)


def test_a_config_beside_a_whole_run_is_not_the_runs(splashdown, project, out):
    save_file(TREE, "weights.safetensors")
    splashdown("convert", "weights.safetensors", project / "run", "--as-step", 1)
    (project / "config.json").write_text(json.dumps({"model_type": "mlp", "hidden_size": 6}))
    splashdown("convert", project / "run", out / "copy")
    assert not (out / "copy/config.json").exists()
