use std::{
    fs,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::support::{User, fixture};

/// From the small UNet, so that a step and a save take little time.
const QUICK: &str = "train data --init @unet --batch 2 --size 8 --preview-every 0";

fn with_data() -> User {
    let user = User::new();
    for (seed, name) in (0..).zip(["bag/a.png", "bag/b.jpg", "coat/deep/c.png", "sneaker/d.gif"]) {
        user.draw(&format!("data/{name}"), [8 + 5 * seed, 12], seed);
    }
    user
}

fn steps(user: &User, run: &str) -> serde_json::Value {
    user.types(0, &format!("info {run} --json")).json()["steps"].take()
}

/// The step and the loss of each row.
fn rows(user: &User, run: &str) -> Vec<String> {
    let text = fs::read_to_string(user.file(&format!("{run}/metrics.csv"))).unwrap_or_default();
    text.lines().skip(1).map(|row| row.split(',').take(2).collect::<Vec<_>>().join(",")).collect()
}

/// Starts a run in `run`, and waits until it has taken so many steps.
fn start(user: &User, flags: &str, taken: usize) -> Child {
    let (line, init) = (format!("{QUICK} -o run {flags}"), fixture("models/unet/checkpoint"));
    let words: Vec<_> = line.split(' ').map(|it| if it == "@unet" { &init } else { it }).collect();
    let (mut child, began) =
        (user.command(&words).stderr(Stdio::null()).spawn().unwrap(), Instant::now());
    while rows(user, "run").len() < taken {
        if began.elapsed() > Duration::from_secs(300) || child.try_wait().unwrap().is_some() {
            child.kill().and_then(|()| child.wait()).unwrap();
            assert!(rows(user, "run").len() >= taken, "the run did not get to step {taken}");
        }
        thread::sleep(Duration::from_millis(2));
    }
    child
}

#[test]
fn a_run_keeps_its_last_steps_and_is_sampled_with_no_flags() {
    let user = with_data();
    user.write("data/README.txt", "about");
    user.write("data/bag/cut.png", &fs::read(user.file("data/bag/a.png")).unwrap()[..70]);
    user.draw("data/loose.png", [8, 8], 0);
    user.types(2, "train data -o run").says("loose.png lies beside").says("--class-depth 1");
    let said = user.types(0, "train data -o run --class-depth 1 --init @unet --batch 2 --size 8x4 --steps 7 --save-every 2 --objective flow");
    said.says("README.txt").says("cut.png").says("loose.png").says("4 pictures of 8x4");
    assert_eq!(steps(&user, "run"), json!([4, 6, 7]));
    assert_eq!(rows(&user, "run").len(), 7);
    assert_eq!(user.files("run/previews").len(), 4);
    assert_eq!(user.picture("run/previews/step-0000007.png").dimensions(), (9 * 10 - 2, 3 * 6 - 2));
    assert!(user.picture("run/loss.png").pixels().any(|pixel| pixel.0 == [16, 86, 168]));

    assert!(!user.types(0, "info run").out.contains("assumed"));
    user.types(0, "verify run");
    user.types(1, "diff run/6 run/7");
    assert!(!user.types(0, "sample run").says("16 pictures of 8x4").err.contains("warning"));
    user.types(0, "sample run --count 1 --class sneaker -o named.npy");
    user.types(0, "sample run/7/ema --count 1 --class 2 -o numbered.npy");
    assert_eq!(user.load("named.npy"), user.load("numbered.npy"));
}

#[test]
fn channels_classes_and_size_come_from_the_data() {
    let user = User::new();
    for name in ["data/10/a.png", "data/9/a.png"] {
        image::DynamicImage::from(user.draw(name, [7, 4], 0))
            .into_luma16()
            .save(user.file(name))
            .unwrap();
    }
    let line = "train data -o data/run --steps 1 --batch 1 --label-dropout 0 --preview-every 0";
    user.types(0, line).says("2 pictures of 8x4, with 1 channel and 2 classes");
    let info = user.types(0, "info data/run --json").json();
    let settings = &info["model_details"]["settings"];
    assert_eq!(settings["class_names"], json!(["9", "10"]));
    assert_eq!(settings["guidance"], 1.0);
    user.types(0, "train data -o data/run --resume").says("2 pictures").says("is at step 1");
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_with_the_same_bits() {
    let (user, flags) = (with_data(), "--steps 12 --save-every 3 --keep 1 --seed 5");
    user.types(0, &format!("{QUICK} -o whole {flags}"));
    // A row is written just before its step is saved, so some of these kills land inside a save.
    for (taken, delay) in [(0, 0), (1, 0), (3, 5), (4, 0), (6, 30), (9, 80), (10, 0)] {
        let mut child = start(&user, &format!("{flags} --resume"), taken);
        thread::sleep(Duration::from_millis(delay));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    user.types(0, "train data -o run --resume --threads 3");
    user.types(0, "diff whole run");
    assert_eq!(rows(&user, "run"), rows(&user, "whole"));
    assert!(
        user.files("run").iter().all(|name| name == ".splashdown.lock" || !name.starts_with('.'))
    );
}

#[cfg(unix)]
#[test]
fn one_run_at_a_time_and_ctrl_c_saves() {
    let user = with_data();
    let mut child = start(&user, "--steps 100000 --save-every 100000", 2);
    let second = user.command(&["train", "data", "-o", "run", "--resume"]).output().unwrap();
    let interrupt = format!("kill -INT {}", child.id());
    assert!(std::process::Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    assert!(child.wait().unwrap().success());
    assert_eq!(steps(&user, "run"), json!([rows(&user, "run").len()]));
    assert!(String::from_utf8_lossy(&second.stderr).contains("another `train`"));
}

#[test]
fn a_loss_that_turns_nan_leaves_the_last_good_step() {
    let user = with_data();
    user.types(0, &format!("{QUICK} -o run --steps 2"));
    let said = user.types(2, "train data -o run --resume --steps 9 --save-every 1 --lr 1e30");
    said.says("learning rate").says("holds step 2");
    assert_eq!(steps(&user, "run"), json!([2]));
    user.types(0, "train data -o run --resume --steps 3").says("is at step 3");
    assert_eq!(rows(&user, "run").len(), 3);
}

#[test]
fn the_command_that_began_a_run_resumes_it() {
    let (user, flags) = (with_data(), "--null-class 0 --label-dropout 0 --guidance 3 --resume");
    for steps in [1, 2] {
        user.types(0, &format!("{QUICK} -o run {flags} --steps {steps}"));
    }
    assert_eq!(steps(&user, "run"), json!([1, 2]));
}

#[test]
fn only_steps_that_train_wrote_are_ever_removed() {
    let user = with_data();
    // Other programs have files of this name too.
    user.write("other/.lock", "");
    user.write("other/0/precious", "");
    user.types(2, &format!("{QUICK} -o other")).says("something other than a run");

    user.types(0, &format!("{QUICK} -o run --steps 2 --keep 1"));
    user.write("run/1/precious", "");
    user.types(0, "train data -o run --resume --steps 3");
    assert!(user.file("run/1/precious").exists() && !user.file("run/2").exists());

    fs::rename(user.file("run/3"), user.file("run/30")).unwrap();
    user.types(2, "train data -o run --resume --steps 4").says("holds step 3");
}

#[test]
fn metrics_that_a_spreadsheet_saved_again_are_kept() {
    let user = with_data();
    user.types(0, &format!("{QUICK} -o run --steps 1"));
    user.write("run/metrics.csv", b"step;loss \xB5\r\n1;0,5\r\n2;0,4\r\n");
    user.types(2, "train data -o run --resume --steps 2").says("metrics.csv").says("UTF-8");
    let marked = "\u{FEFF}step;loss µ\r\n1;0,5\r\n2;0,4\r\n".encode_utf16();
    user.write("run/metrics.csv", marked.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    user.types(0, "train data -o run --resume --steps 2");
    let text = fs::read_to_string(user.file("run/metrics.csv")).unwrap();
    assert!(text.lines().count() == 3 && text.contains("µ\r\n1;0,5\r\n2,"), "{text}");
}

#[test]
fn what_would_spoil_a_run_is_refused() {
    let user = with_data();
    user.types(0, &format!("{QUICK} -o run --steps 1"));
    user.draw("other/bag/a.png", [8, 8], 9);
    user.write("empty/notes.txt", "");
    let before = user.files("");
    for (line, cause) in [
        ("data -o run", "--resume"),
        ("data -o run --resume --seed 1", "seed is 0"),
        ("data -o run --resume --objective v", "`objective` is noise"),
        ("other -o run --resume", "not the pictures"),
        ("data -o other", "something other than a run"),
        ("data -o data/bag/a.png", "a run needs a folder"),
        ("data/bag/a.png -o new", "expected a folder of pictures"),
        ("absent -o new", "absent"),
        ("empty -o new", "no pictures"),
        ("data -o new --size 30", "multiples of 4"),
        ("data -o new --size 400000", "memory"),
        ("data -o new --step 5", "--init"),
        ("data -o new --null-class none", "`null_class` of a new model"),
        ("data -o new --batch 0", "at least 1"),
        ("data -o new --label-dropout 2", "from 0 to 1"),
        ("data -o new --class-names [\"a\"]", "3 classes, but `class_names` names 1"),
        ("data -o new --init @image-vae", "image VAE"),
    ] {
        user.types(2, &format!("train {line}")).says(cause);
    }
    assert_eq!(user.files(""), before);
    assert!(!user.file("new").exists());
}
