"""The ways in which people lay out pictures, captions and classes, for `dataset` and `train`."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from PIL import Image

QUICK = ["--steps", 1, "--batch", 1, "--preview-every", 0, "--size", "8x8"]


@pytest.fixture
def lay_out(draw, tmp_path, monkeypatch):
    """Makes these files in `data`. A name may end in `/` for a folder, or in `=` and the content."""
    monkeypatch.chdir(tmp_path)

    def lay_out(names):
        for name in names.split() if isinstance(names, str) else names:
            name, is_text, text = name.partition("=")
            path = Path("data", name)
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if is_text:
                path.write_text(text)
            elif not name.endswith("/"):
                draw(Path("drawn.png"), (8, 8))
                shutil.move("drawn.png", path)

    return lay_out


@pytest.fixture
def dataset(splashdown, model):
    def dataset(*flags, source="data", output="set", status=0):
        words = ["dataset", model("sd-vae"), source, "-o", output, "--size", "8x8", *flags]
        return splashdown(*words, status=status).stderr

    return dataset


def stored(field, folder="set"):
    """That field of each sample, or None, by the sample's source."""
    with tarfile.open(f"{folder}/latents-000000.tar") as tar:
        files = {it.name: tar.extractfile(it).read() for it in tar}
    found = {}
    for key in {name.partition(".")[0] for name in files}:
        value = files.get(f"{key}.{field}")
        source = json.loads(files[f"{key}.json"])["source"]
        found[source] = None if value is None else value.decode()
    return found


def manifest(folder="set"):
    return json.loads(Path(folder, "manifest.json").read_text())


def skipped():
    return [it["source"] for it in manifest()["contents"]["skipped"]]


def pack(names):
    with tarfile.open("a.tar", "w") as tar:
        for name in names:
            tar.add(Path("data", name), name)


def table(*rows):
    return "metadata.jsonl=" + "\n".join(json.dumps(it, separators=(",", ":")) for it in rows)


@pytest.mark.parametrize(
    "files, flags, classes, labels",
    [
        ("ant/a.PNG bee/ cat/b.JPEG", [], "ant bee cat", "0 2"),
        ("ant/a.png bee/Thumbs.db= cat/b.png", [], "ant bee cat", "0 2"),
        ("ant/a bee/b.jpg_large", [], "ant bee", "0 1"),
        ("10/a.png 2/b.png", [], "2 10", "1 0"),
        ("ant/images/a.png bee/images/b.png", [], "ant bee", "0 1"),
        ("ant/a.png ant/x/b.png ant/y/c.png bee/z/d.png", [], "ant bee", "0 0 0 1"),
        ("pets/ant/a.png pets/bee/b.png docs/x/readme.md=", [], "ant bee", "0 1"),
        ("bus/a.png train/b.png", [], "bus train", "0 1"),
        ("a/.splashdown.lock= a/loss.png ant/a.png bee/b.png", [], "ant bee", "0 1"),
        ("train/ant/a.png train/bee/b.png val/bee/c.png", ["--class-depth=2"], "ant bee", "0 1 1"),
        ("a.png a.cls=2 x/b.png x/b.cls=0", [], "", "2 0"),
        ("a.png b.png metadata.csv=file_name,label\fa.png,dog\fb.png,cat", [], "cat dog", "1 0"),
        ("a.png " + table({"file_name": "a.png", "label": 3}), [], "", "3"),
    ],
)
def test_dataset_and_train_find_the_same_classes(
    splashdown, dataset, lay_out, files, flags, classes, labels
):
    lay_out([name.replace("\f", "\n") for name in files.split(" ")])
    dataset(*flags)
    assert manifest()["classes"] == classes.split()
    assert [label for _, label in sorted(stored("cls").items())] == labels.split()
    said = splashdown("train", "data", "-o", "run", *QUICK, *flags).stderr
    count = len(classes.split()) or max(map(int, labels.split())) + 1
    assert f"on {len(labels.split())} picture" in said and f"and {count} classes" in said
    settings = json.loads(Path("run/splashdown.json").read_text())
    assert settings.get("class_names", []) == classes.split()
    # Both carry on without the flag.
    assert "done already" in dataset()
    splashdown("train", "data", "-o", "run", "--resume")


@pytest.mark.parametrize(
    "files, cause",
    [
        ("cat/a.png dog/a.png cover.png cover.txt=both", "cover.png lies beside"),
        ("pets/cat/a.png pets/dog/a.png pets/cover.png", "cover.png lies beside"),
        ("train/cat/a.png train/dog/a.png val/cat/a.png", "such as train."),
        ("train2017/a.png val2017/a.png", "splits, not classes"),
        ("a/abbey/1.png a/alley/1.png b/bar/1.png", "--class-depth 2 those such as a/abbey"),
        ("images/a.png masks/a.png", "images does not seem to be a class"),
        ("ant/a.png bee/a.raw= cat/a.png", "bee holds files but no pictures"),
        ("a.png b.png labels.csv=a.png,1", "labels.csv seems to list"),
        ('00000/a.png 00001/b.png dataset.json={"labels":[]}', "dataset.json seems to list"),
        ("a.png a.cls=1 b.png", "b.png has no class"),
    ],
)
def test_classes_that_cannot_be_known_are_refused(splashdown, dataset, lay_out, files, cause):
    lay_out(files)
    assert cause in dataset(status=2)
    assert cause in splashdown("train", "data", "-o", "run", *QUICK, status=2).stderr
    assert not Path("set").exists() and not Path("run").exists()
    dataset("--class-depth", 0)
    assert len(stored("cls")) == len(list(Path("data").rglob("*.png")))


@pytest.mark.parametrize(
    "files",
    [
        "images/a.png images/b.png captions/a.txt=one captions/b.txt=two",
        "a.png b.png Texts/a.Txt=one Texts/b.png.CAPTION=two",
        "x/a.png y/a.png captions/x/a.txt=one captions/y/a.txt=two",
        "a.png more/b.png a.txt=one more/b.txt=two",
        "a.jpg a.png a.jpg.txt=one a.txt=two",
        "x/a.png x/b.png x/"
        + table({"file_name": "a.png", "text": "one"}, {"file_name": "./b.png", "caption": "two"}),
    ],
)
def test_captions_are_found(dataset, lay_out, files):
    lay_out(files.split(" "))
    assert "skipped" not in dataset()
    assert [caption for _, caption in sorted(stored("txt").items())] == ["one", "two"]


@pytest.mark.parametrize(
    "files, cause",
    [
        ("images/a.png words/a.txt=one", "words/a.txt may be the caption of images/a.png"),
        ("A.png a.txt=one b.png b.txt=two", "a.txt may be the caption of A.png"),
        ('x/a.png y/a.png all.json=[{"image":"x/a.png","caption":"one"}]', "all.json seems to"),
        ("x/a.png y/a.png captions.txt=x/a.png,one", "captions.txt seems to"),
        ("a.png metadata.csv=file_name;text", "separated by semicolons or tabs"),
    ],
)
def test_captions_that_would_be_lost_are_refused(dataset, lay_out, files, cause):
    lay_out(files)
    if files.startswith("A.png") and Path("data/A.txt").exists():
        pytest.skip("the file system ignores case")
    assert cause in dataset(status=2)


def test_a_table_is_kept_whole_and_its_changes_are_seen(dataset, lay_out):
    rows = 'metadata.csv=file_name,text,id\na.png,"{}, and ""more""",007\ngone.png,x,1\n'
    lay_out(["a.png", rows.format("one")])
    dataset(status=1)
    assert skipped() == ["gone.png"]
    assert json.loads(stored("json")["a.png"])["original"]["id"] == "007"
    lay_out([rows.format("two")])
    dataset(status=1)
    assert stored("txt") == {"a.png": 'two, and "more"'}
    Path("data/metadata.csv").write_bytes(b"file_name,text\na.png,caf\xe9\n")
    assert "metadata.csv: it is not valid UTF-8" in dataset(status=2)


def test_a_class_that_cannot_be_read_keeps_its_place(splashdown, dataset, lay_out):
    lay_out("a/1.png b/1.png=junk c/1.dng= e/1.png cover.png")
    Path("data/d").symlink_to("nowhere")
    dataset("--class-depth", 1, status=1)
    assert stored("cls") == {"a/1.png": "0", "e/1.png": "4"}
    assert skipped() == ["b/1.png", "c/1.dng", "cover.png", "d"]
    said = splashdown("train", "data", "-o", "run", "--class-depth", 1, *QUICK).stderr
    assert "class b has no pictures" in said
    assert json.loads(Path("run/splashdown.json").read_text())["class_names"] == list("abcde")


def test_a_class_that_is_added_later_shifts_no_label(splashdown, dataset, lay_out):
    lay_out("bee/a.png cat/a.png")
    dataset()
    splashdown("train", "data", "-o", "run", *QUICK)
    before = stored("cls")
    for added, status in [("ant/", 0), ("ant/a.png", 2)]:
        lay_out(added)
        dataset(status=status)
        assert stored("cls") == before and manifest()["classes"] == ["bee", "cat"]
        splashdown("train", "data", "-o", "run", "--resume", status=2)
    shutil.rmtree("data/ant")
    assert "other classes" in dataset("--class-depth", 0, status=2)


def test_jobs_that_record_no_depth_counted_no_empty_folder(splashdown, dataset, lay_out):
    lay_out("train/a.png val/a.png")
    dataset("--class-depth", 1)
    splashdown("train", "data", "-o", "run", "--class-depth", 1, *QUICK)
    for path in [Path("set/manifest.json"), *Path("run").rglob("training.json")]:
        fields = json.loads(path.read_text())
        del fields["class_depth"]
        path.write_text(json.dumps(fields))
    lay_out("empty/")
    assert "1 of 1 shards are done already" in dataset()
    said = splashdown("train", "data", "-o", "run", "--resume").stderr
    assert "warning" not in said
    assert (
        "from step 1 to 2"
        in splashdown("train", "data", "-o", "run", "--resume", "--steps=2").stderr
    )


def test_class_names_cannot_swap_the_folders(splashdown, lay_out):
    lay_out("cat/a.png dog/a.png")
    words = ["train", "data", "-o", "run", *QUICK, "--class-names"]
    assert "`cat` is class 0" in splashdown(*words, '["dog","cat"]', status=2).stderr
    splashdown(*words, '["cat","hound"]')


def test_a_packed_folder_gives_what_the_folder_gives(dataset, lay_out):
    pictures = [
        "x/shot 1.01.png",
        "y/shot 1.01.png",
        "x/shot 1.02.png",
        "y/a.png",
        "y/a.jpg",
        "y/b",
    ]
    captions = ["y/a.txt=both", "x/shot 1.02.txt=two", "x/shot 1.01.png.txt=one"]
    lay_out([f"pets/{name}" for name in pictures + captions])
    pack(f"pets/{name.partition('=')[0]}" for name in pictures + captions)
    dataset(output="plain")
    dataset(source="a.tar")
    assert len(stored("txt")) == 6 and manifest()["classes"] == ["x", "y"]
    for field in ["cls", "txt"]:
        assert stored(field) == {f"a.tar/{k}": v for k, v in stored(field, "plain").items()}


def test_an_empty_class_keeps_its_place_in_a_tar_file(dataset, lay_out):
    lay_out("x/a.png y/ z/a.png README=about")
    pack(["."])
    dataset(source="a.tar")
    assert stored("cls") == {"a.tar/x/a.png": "0", "a.tar/z/a.png": "2"}


def test_train_takes_the_size_of_the_pictures_as_they_are_shown(splashdown, draw, lay_out):
    exif = Image.Exif()
    exif[0x0112] = 6
    draw(Path("data/a.jpg"), (8, 4)).save("data/a.jpg", exif=exif)
    assert "1 picture of 4x8" in splashdown("train", "data", "-o", "run", *QUICK[:-2]).stderr


def test_a_samples_further_pictures_are_listed(dataset, lay_out):
    lay_out("0.depth.png 0.jpg 0.cls=4 0.caption.txt=one")
    pack(["0.depth.png", "0.jpg", "0.cls", "0.caption.txt"])
    dataset(source="a.tar", status=1)
    assert (stored("cls"), stored("txt")) == ({"a.tar/0.jpg": "4"}, {"a.tar/0.jpg": "one"})
    assert skipped() == ["a.tar/0.depth.png"]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_train_crops_as_dataset_does(splashdown, draw, lay_out, mode):
    picture = draw(Path("data/a.png"), (48, 32)).convert(mode)
    picture.save("data/a.png")
    for size in [(24, 16), (12, 8)]:
        picture = picture.resize(size, Image.Resampling.BOX)
    Path("small").mkdir()
    picture.crop((2, 0, 10, 8)).save("small/a.png")
    for folder in ["data", "small"]:
        splashdown("train", folder, "-o", f"{folder}-run", *QUICK)
    splashdown("diff", "data-run/1/params", "small-run/1/params")
