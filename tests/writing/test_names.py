"""Names as people have them: flattened with slashes or commas, and tied weights that are stored once."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import splashdown as sd

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


@pytest.mark.parametrize("separator", ["/", ","])
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("maxtext/llama3.1", {"preset": "transformers", "model": "llama3.1-8b"}),
        ("gemma/gemma3", {"preset": "gemma"}),
        ("models/image-vae/checkpoint", {"preset": "diffusers", "normalize": "none"}),
        ("models/unet/checkpoint", {"preset": "torch"}),
    ],
)
def test_a_preset_takes_a_flattened_tree(fixtures, tmp_path, separator, source, options):
    leaves = sd.open(fixtures / source)
    arrays = {name: leaf.read() for name, leaf in leaves.items() if leaf.kind == "array"}
    np.savez(tmp_path / "dots.npz", **arrays)
    np.savez(tmp_path / "flat.npz", **{k.replace(".", separator): v for k, v in arrays.items()})
    for name in ("dots", "flat"):
        sd.convert(tmp_path / f"{name}.npz", tmp_path / name, **options)
    assert sd.diff(tmp_path / "dots", tmp_path / "flat").same


def test_a_glob_selects_a_branch_of_a_flattened_tree(tmp_path):
    np.savez(tmp_path / "x.npz", **dict.fromkeys(["a/w", "a,b,w", "ab/w"], np.ones(1)))
    assert set(sd.open(tmp_path / "x.npz", include="a")) == {"a/w", "a,b,w"}


@pytest.mark.parametrize(
    ("stored", "aliases"), [(HEAD, {EMBEDDING: HEAD}), (EMBEDDING, {HEAD: EMBEDDING}), (HEAD, {})]
)
@pytest.mark.parametrize("is_tied", [True, False])
def test_maxtext_gets_a_tied_weight_under_either_name(fixtures, tmp_path, stored, aliases, is_tied):
    both, once = tmp_path / "both", tmp_path / "once"
    sd.convert(fixtures / "maxtext/llama3.1", both, preset="transformers", model="llama3.1-8b")
    config = json.loads((both / "config.json").read_text()) | {"tie_word_embeddings": is_tied}
    (both / "config.json").write_text(json.dumps(config))
    shutil.copytree(both, once)
    weights = safetensors.numpy.load_file(both / "model.safetensors")
    shared = weights.pop(EMBEDDING)
    safetensors.numpy.save_file(
        weights | {EMBEDDING: shared, HEAD: shared}, both / "model.safetensors"
    )
    del weights[HEAD]
    safetensors.numpy.save_file(weights | {stored: shared}, once / "model.safetensors", aliases)
    if not is_tied and not aliases:
        with pytest.raises(ValueError, match="embed_tokens"):
            sd.convert(once, tmp_path / "found", preset="maxtext")
        return
    sd.convert(both, tmp_path / "wanted", preset="maxtext")
    sd.convert(once, tmp_path / "found", preset="maxtext")
    assert sd.diff(tmp_path / "wanted", tmp_path / "found").same


def test_rules_equations_and_globs_follow_an_alias(tmp_path):
    source, shared = tmp_path / "in.safetensors", np.float32([[1, 2]])
    safetensors.numpy.save_file({"a.w": shared}, source, {"b.w": "a.w", "who": "me.too"})

    def after(**options):
        sd.convert(source, tmp_path / "out.safetensors", force=True, **options)
        with safetensors.safe_open(tmp_path / "out.safetensors", "np") as file:
            names = file.keys()
            assert all(file.get_tensor(name).ravel().tolist() == [1, 2] for name in names)
            assert file.metadata()["who"] == "me.too"
            return names, file.metadata().get("b.w")

    assert after(dtype="float16") == (["a.w"], "a.w")
    assert after(rename={"w": "v"}) == (["a.v", "b.v"], None)
    assert after(rename={"^a": "b"}) == (["b.w"], None)
    assert after(include="b") == (["b.w"], None)
    assert after(exclude="b") == (["a.w"], None)
    for name in ("a.w", "b.w"):
        equation = f"version = 2\nweights = [{{ map = 'x [j i] = {name} [i j]' }}]"
        (tmp_path / "map.toml").write_text(equation)
        assert after(rules=tmp_path / "map.toml") == (["x"], None)


def test_a_constant_is_made_one_way_and_checked_the_other(tmp_path):
    lines = "w [o i] = kernel [i o]", "b{n} [o] = 0.5", "1 = gain [i o]"
    table = "version = 2\nsizes = {{ n = 2 }}\ninverse = {}\n[[weights]]\nmap = '''{}'''"
    for name, is_inverse in [("there", "false"), ("back", "true")]:
        (tmp_path / f"{name}.toml").write_text(table.format(is_inverse, "\n".join(lines)))

    def convert(tree, way):
        np.savez(tmp_path / "in.npz", **tree)
        rules = tmp_path / f"{way}.toml"
        sd.convert(tmp_path / "in.npz", tmp_path / "out.npz", rules=rules, force=True)
        return dict(np.load(tmp_path / "out.npz"))

    # The constant of this shape takes several blocks.
    ones = np.ones((700, 800), np.float16)
    tree = {"kernel": 3 * ones, "gain": ones}
    made = convert(tree, "there")
    assert set(made) == {"w", "b0", "b1"}
    np.testing.assert_array_equal(made["b1"], np.full(800, 0.5, np.float16), strict=True)
    np.testing.assert_equal(convert(made, "back"), tree)
    ones[-1, -1] = 2
    with pytest.raises(ValueError, match="gain.*no place"):
        convert(tree, "there")
