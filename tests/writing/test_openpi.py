"""openpi's policies between its JAX model, its PyTorch model and LeRobot."""

import json
import shutil

import numpy as np
import orbax.checkpoint as ocp
import pytest
import splashdown as sd
from link import Link
from safetensors import numpy as flat

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
MODELS = {"pi0": "pi0_libero", "pi05-lora": "pi05_libero"}
STATISTICS = "assets/physical-intelligence/libero/norm_stats.json"
PALIGEMMA = "paligemma_with_expert.paligemma."
EMBEDDING = f"{PALIGEMMA}model.language_model.embed_tokens.weight"
ROBOT = {"cameras": ["top", "hand"], "state_dim": 3, "action_dim": 3, "action_horizon": 4}
ROBOT |= {"max_token_len": 20, "delta_mask": [False, True], "discrete_state_input": True}


def read(path):
    with open(path) as file:
        return json.load(file)


def described(**fields):
    with open("robot.json", "w") as file:
        json.dump(fields, file)
    return "--config", "robot.json"


def steps(path):
    return {step["registry_name"]: step for step in read(path)["steps"]}


@pytest.mark.parametrize("source", [["run"], ["run/1/params"], ["run/1", "--item", "params"]])
@pytest.mark.parametrize("name", MODELS)
def test_the_folder_has_what_the_pytorch_model_loads(splashdown, fixtures, name, source):
    case = fixtures / "openpi" / name
    splashdown("convert", case / source[0], "out", "--preset", "openpi", *source[1:])
    out, shapes = sd.open("out/model.safetensors"), read(case / "pytorch_shapes.json")
    del shapes[EMBEDDING]
    assert {key: list(leaf.shape) for key, leaf in out.items()} == shapes
    served = sd.open(case / "run/1/params")["params.action_in_proj.kernel.value"].read()
    np.testing.assert_array_equal(out["action_in_proj.weight"].read(), served.T)
    assert not out["paligemma_with_expert.gemma_expert.lm_head.weight"].read().any()
    assert read(f"out/{STATISTICS}") == read(case / "run/1" / STATISTICS)


@pytest.mark.parametrize("scale", [None, 2])
def test_factors_are_merged_as_the_layers_of_openpi_use_them(splashdown, fixtures, scale):
    run = fixtures / "openpi/pi05-lora/run"
    flags = ["--item", "params", "--lora", run, "--lora-scale", scale] if scale else []
    splashdown("convert", run, "out", "--preset", "openpi", *flags)
    tree, out = sd.open(run / "1/params"), sd.open("out")
    ours = f"{PALIGEMMA}model.language_model.layers.1."

    def of_layer(name):
        return tree[f"params.PaliGemma.llm.layers.{name}.value"].read()[1].astype(np.float32)

    einsum = "attn.attn_vec_einsum"
    product = np.einsum("nhl,mld->nhd", of_layer(f"{einsum}.lora_a"), of_layer(f"{einsum}.lora_b"))
    expected = (of_layer(f"{einsum}.w") + (scale or 1) * product).reshape(32, 12).T
    np.testing.assert_allclose(out[f"{ours}self_attn.o_proj.weight"].read(), expected, atol=1e-5)
    expected = of_layer("mlp.linear") + of_layer("mlp.linear_lora_a") @ of_layer(
        "mlp.linear_lora_b"
    )
    np.testing.assert_allclose(out[f"{ours}mlp.down_proj.weight"].read(), expected.T, atol=1e-5)


def test_the_weights_are_never_cut_into_shards(splashdown, fixtures):
    flags = "--preset", "openpi", "--max-shard-size", "10KB"
    said = splashdown("convert", fixtures / "openpi/pi0/run", "out", *flags, status=2).stderr
    assert "no shards" in said


def test_lerobot_gets_the_robot_that_is_described(splashdown, fixtures):
    run = fixtures / "openpi/pi05-lora/run"
    splashdown("convert", run, "out", "--preset", "lerobot", *described(**ROBOT))
    config, before = read("out/config.json"), steps("out/policy_preprocessor.json")
    cameras = ["observation.images.top", "observation.images.hand"]
    assert list(config["input_features"]) == [*cameras, "observation.state"]
    assert (config["type"], config["chunk_size"], config["max_action_dim"]) == ("pi05", 4, 9)
    assert "pi05_prepare_state_tokenizer_processor_step" in before
    assert before["tokenizer_processor"]["config"]["max_length"] == 20
    relative = before["relative_actions_processor"]["config"]
    (absolute,) = relative["exclude_joints"]
    assert [absolute not in name for name in relative["action_names"]] == [False, True, False]
    recorded = read(run / "1" / STATISTICS)["norm_stats"]
    tensors = flat.load_file("out/" + before["normalizer_processor"]["state_file"])
    np.testing.assert_array_equal(tensors["action.q99"], np.float32(recorded["actions"]["q99"][:3]))

    splashdown("convert", run, "out", "--preset", "lerobot", "--model", "pi05_libero", "--force")
    before = steps("out/policy_preprocessor.json")
    assert "pi0_new_line_processor" in before
    assert not before["relative_actions_processor"]["config"]["enabled"]
    splashdown("convert", "out", "cast", "--to", "safetensors", "--dtype", "bfloat16")
    assert flat.load_file("cast/" + before["normalizer_processor"]["state_file"])


@pytest.mark.parametrize(
    ("model", "fields", "says"),
    [
        (None, {"cameras": ["top"]}, "does not record state_dim"),
        ("pi0_aloha", {}, "adapt_to_pi"),
        ("pi05_libero", {}, "it is a pi0,"),
        ("pi0_fast_libero", {}, "pi0_libero"),
        ("pi0_libero", {"subsample_actions": 2}, "subsample_actions"),
        ("pi0_libero", {"state_dim": 10}, "state_dim"),
        ("pi0_libero", {"state_dim": 6}, "DeltaActions"),
        ("pi0_libero", {"asset_id": "other"}, "assets/other/norm_stats.json"),
    ],
)
def test_a_robot_is_never_guessed(splashdown, fixtures, model, fields, says):
    flags = "--preset", "lerobot", *described(**fields), *(["--model", model] if model else [])
    assert says in splashdown("convert", fixtures / "openpi/pi0/run", "o", *flags, status=2).stderr


@pytest.mark.parametrize("preset", ["openpi", "lerobot"])
def test_a_policy_goes_back_to_jax(splashdown, fixtures, tmp_path, preset):
    step, model = fixtures / "openpi/pi0/run/1", ("--model", "pi0_libero")
    splashdown("convert", step, "torch", "--preset", preset, *model)
    if preset == "lerobot":
        # This is how LeRobot itself saves a policy.
        shutil.rmtree("torch/assets")
        weights = flat.load_file("torch/model.safetensors")
        weights[EMBEDDING] = weights[f"{PALIGEMMA}lm_head.weight"]
        weights = {"model." + k.replace("vision_model.", ""): v for k, v in weights.items()}
        flat.save_file(weights, "torch/model.safetensors")
    back = "convert", "torch", "back", "--preset", "openpi-jax", *model
    assert "vision_heads" in splashdown(*back, status=2).stderr
    splashdown(*back, *described(vision_heads=3))
    splashdown("diff", step / "params", "back/0/params", "--rename", r"\.value$=")
    restored = ocp.PyTreeCheckpointer().restore(tmp_path / "back/0/params")
    assert restored["params"]["PaliGemma"]["img"]["pos_embedding"].shape == (1, 256, 6)
    found, recorded = (read(f"{it}/{STATISTICS}")["norm_stats"] for it in ("back/0", step))
    np.testing.assert_allclose(found["state"]["std"][:8], recorded["state"]["std"][:8], 1e-6)


def test_a_login_also_opens_the_statistics_beside_the_weights(splashdown, fixtures, tmp_path):
    flags = ["--preset", "lerobot", "--model", MODELS["pi0"]]
    splashdown("convert", fixtures / "openpi/pi0/run", "policy", *flags)
    shutil.rmtree("policy/assets", ignore_errors=True)
    back = ["--preset", "openpi-jax", "--model", MODELS["pi0"], *described(vision_heads=2)]
    with Link(tmp_path) as link:
        link.before = lambda request: None if request.headers["Authorization"] else 401
        url = link.url.replace("//", "//me:dummy@") + "/policy"
        splashdown("convert", url, "remote", *back)
    splashdown("convert", "policy", "local", *back)
    (found,), (wanted,) = (tmp_path.glob(f"{it}/**/norm_stats.json") for it in ("remote", "local"))
    assert read(found) == read(wanted)


@pytest.mark.parametrize("preset", ["openpi", "openpi-jax", "lerobot"])
def test_what_lerobot_records_may_not_contradict_the_configuration(splashdown, fixtures, preset):
    run = fixtures / "openpi/pi05-lora/run"
    robot = ROBOT | {"cameras": ["top"]}
    splashdown("convert", run, "policy", "--preset", "lerobot", *described(**robot))
    convert = "convert", "policy", "out", "--preset", preset, "--model", "pi05_libero"
    said = splashdown(*convert, status=2).stderr
    assert [key for key in robot if f"{key} = " not in said] == []
    flags = described(**robot, quantile_norm=False, vision_heads=3)
    assert "normalises" in splashdown(*convert, *flags, status=2).stderr
    said = splashdown(*convert, *described(**robot, vision_heads=3)).stderr
    assert "left behind" not in said
    assert "processor" not in said


def test_a_folder_of_lerobot_describes_its_own_robot(splashdown, fixtures):
    flags = "--preset", "lerobot", *described(**ROBOT, quantile_norm=False)
    splashdown("convert", fixtures / "openpi/pi05-lora/run", "policy", *flags)
    shutil.rmtree("policy/assets")
    splashdown("convert", "policy", "out", "--preset", "lerobot")
    for file in ["config.json", "policy_preprocessor.json", "policy_postprocessor.json"]:
        assert json.dumps(read(f"out/{file}")) == json.dumps(read(f"policy/{file}"))
    file = steps("out/policy_preprocessor.json")["normalizer_processor"]["state_file"]
    splashdown("diff", f"policy/{file}", f"out/{file}")


def test_a_train_state_without_weights_says_where_they_are(splashdown, tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "state", {"ema_params": None, "step": np.ones(1)})
    said = splashdown("convert", "state", "out", "--preset", "openpi", status=2).stderr
    assert "no moving average" in said
