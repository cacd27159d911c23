use crate::{files::Numbers, support::User};

#[test]
fn a_folder_is_done_once_and_a_bad_file_does_not_stop_it() {
    let user = User::new();
    for (seed, name) in (0..).zip(["a.png", "b.png", "b.jpg", "deep/c.v2.png", ".hidden.png"]) {
        user.draw(&format!("in/{name}"), [9 + seed, 8], seed);
    }
    user.write("in/a.txt", "a caption");
    user.write("in/broken.png", "not a picture");
    let said = user.types(1, "encode @image-vae in -o z");
    said.says("broken.png").says("skipped in/a.txt").says("wrote 4 outputs in z; 1 failed");
    assert_eq!(user.files("z"), ["a.npy", "b.jpg.npy", "b.png.npy", "deep/c.v2.npy"]);
    user.types(0, "encode @image-vae in/a.png -o alone.npy");
    assert_eq!(user.load("z/a.npy"), user.load("alone.npy"));

    user.draw("in/broken.png", [8, 8], 0);
    user.types(0, "encode @image-vae in -o z").says("wrote 1 output in z; 4 already done");
    assert_eq!(user.load("z/a.npy"), user.load("alone.npy"));
    user.types(2, "encode @image-vae in -o z --normalize flux").says("is raw, not normalised");
    user.types(0, "encode @image-vae in -o z --force").says("wrote 5 outputs");

    user.types(0, "decode @image-vae z -o out --format jpg").says("as raw");
    assert_eq!(user.picture("out/deep/c.v2.jpg").dimensions(), (12, 8));
}

#[test]
fn outputs_may_lie_among_the_inputs() {
    let user = User::new();
    user.draw("in/a.png", [8, 8], 0);
    for output in ["in", "in/latents"] {
        user.types(0, &format!("encode @image-vae in -o {output}")).says("wrote 1 output");
        user.types(0, &format!("encode @image-vae in -o {output}")).says("1 already done");
        std::fs::remove_file(user.file(&format!("{output}/a.npy"))).unwrap();
    }
}

#[test]
fn to_the_video_vae_a_subfolder_of_frames_is_one_clip() {
    let user = User::new();
    (0..6).for_each(|at| drop(user.draw(&format!("in/set/walk/{at}.png"), [8, 8], at)));
    user.draw("in/still.png", [8, 8], 0);
    user.types(0, "encode @video-vae in -o z --format safetensors");
    assert_eq!(user.files("z"), ["set/walk.safetensors", "still.safetensors"]);
    user.types(0, "decode @video-vae z -o out");
    assert_eq!((user.files("out/set/walk").len(), user.files("out/still").len()), (6, 1));
    user.types(0, "decode @video-vae z -o out").says("2 already done");
}

#[cfg(unix)]
#[test]
fn a_link_to_a_folder_above_is_not_followed_for_ever() {
    let user = User::new();
    user.draw("in/deep/a.png", [8, 8], 0);
    std::os::unix::fs::symlink("..", user.file("in/deep/up")).unwrap();
    user.types(0, "encode @image-vae in -o z");
    assert_eq!(user.files("z"), ["deep/a.npy"]);
}

#[test]
fn latents_on_two_scales_do_not_pass_as_done() {
    let user = User::new();
    (0..2).for_each(|at| drop(user.draw(&format!("in/{at}.png"), [8, 8], at)));
    user.types(0, "encode @image-vae in -o z");
    // As a `--force` that was stopped after one file leaves it.
    user.types(0, "encode @image-vae in/0.png -o z --force --normalize flux");
    user.types(2, "encode @image-vae in -o z --normalize flux").says("1.npy is raw");
}

#[test]
fn folders_of_frames_may_have_any_name_and_be_done_again() {
    let user = User::new();
    for name in ["a.v2", "b.mp4"] {
        user.save(&format!("z/{name}.npy"), &Numbers::waves(&[1, 16, 2, 1, 1]));
    }
    user.types(0, "decode @video-vae z -o out");
    user.types(0, "decode @video-vae z -o out --force --frames 1");
    assert_eq!(user.files("out"), [".decoded-with.json", "a.v2/00000.png", "b.mp4/00000.png"]);

    user.write("out/a.v2/notes.txt", "");
    user.types(1, "decode @video-vae z -o out --force --frames 1").says("notes.txt: it is not a");
    assert_eq!(user.files("out/a.v2"), ["00000.png", "notes.txt"]);
}

#[test]
fn frames_are_replaced_only_by_a_whole_clip_and_hidden_files_are_safe() {
    let user = User::new();
    user.save("z/a.npy", &Numbers::waves(&[1, 16, 2, 1, 1]));
    user.types(0, "decode @video-vae z -o out");
    let before = user.files("out");
    // These are finite, so the job begins, and they overflow inside the model.
    let huge = Numbers { shape: vec![1, 16, 2, 1, 1], values: vec![f32::MAX; 32] };
    user.save("z/a.npy", &huge);
    user.types(1, "decode @video-vae z -o out --force").says("NaN or infinite");
    assert_eq!(user.files("out"), before);

    user.save("z/a.npy", &Numbers::waves(&[1, 16, 1, 1, 1]));
    user.write("out/a/.notes", "mine");
    user.types(1, "decode @video-vae z -o out --force").says(".notes: it is not a frame");
    assert_eq!(user.files("out/a").len(), 6);
}

#[test]
fn every_input_gets_an_output_of_its_own() {
    let user = User::new();
    user.draw("in/a.png", [8, 8], 0);
    for name in ["in/a.npy", "in/a.png.npy"] {
        user.save(name, &Numbers::waves(&[1, 3, 8, 8]));
    }
    user.types(0, "encode @image-vae in -o z").says("wrote 3 outputs");
    assert_eq!(user.files("z"), ["a.npy.npy", "a.png.npy", "a.png.npy.npy"]);
}

#[test]
fn an_array_of_pixels_is_never_taken_for_an_output() {
    let (user, pixels) = (User::new(), Numbers::waves(&[1, 3, 8, 8]));
    user.draw("in/a.png", [8, 8], 0);
    user.save("in/a.npy", &pixels);
    user.types(2, "encode @image-vae in -o in").says("a.npy: it holds pixels");
    user.types(1, "encode @image-vae in -o in --force").says("a.npy: it holds pixels");
    assert_eq!(user.load("in/a.npy"), pixels);
    user.types(2, "roundtrip @image-vae in -o in/a.png --force").says("would replace an input");
}

/// Someone with two latents, the fixture's VAE under other names, and one with another decoder.
fn with_two_vaes() -> User {
    let user = User::new();
    user.types(0, "convert @sd-vae same --preset flax-vae");
    user.run(
        0,
        &["convert", "same", "other", "--rule", "match = 'decoder.conv_in.bias', scale = 2.0"],
    );
    user.write("other/splashdown.json", r#"{"groups": 2}"#);
    (0..2).for_each(|at| drop(user.draw(&format!("in/{at}.png"), [8, 8], at)));
    user.types(0, "encode @sd-vae in -o z");
    user
}

#[test]
fn encoding_carries_on_only_with_the_same_weights() {
    let user = with_two_vaes();
    std::fs::remove_file(user.file("z/1.npy")).unwrap();
    user.types(2, "encode other in -o z").says("0.npy was encoded with other weights");
    user.types(2, "encode same in -o z --groups 4").says("other weights");
    assert!(!user.types(0, "encode same in -o z").says("1 already done").err.contains("warning"));
    user.types(0, "encode other in -o z --force");
    user.types(2, "encode same in -o z").says("other weights");
    user.types(0, "encode same in/1.png -o z/0.npy --force");
    user.types(2, "encode other in -o z").says("0.npy does not record what it was made from");
}

#[test]
fn decoding_carries_on_only_with_the_same_weights_and_options() {
    let user = with_two_vaes();
    user.types(0, "decode @sd-vae z -o out");
    std::fs::remove_file(user.file("out/1.png")).unwrap();
    user.types(2, "decode other z -o out").says("other weights");
    user.types(2, "decode same z -o out --normalize sd").says("other options");
    user.types(0, "decode same z -o out").says("1 already done");

    // A `--force` that replaces only some leaves a mixture, which neither model may carry on.
    let sound = std::fs::read(user.file("z/1.npy")).unwrap();
    user.write("z/1.npy", "damaged");
    user.types(1, "decode other z -o out --force");
    user.write("z/1.npy", sound);
    for model in ["same", "other"] {
        user.types(2, &format!("decode {model} z -o out")).says("other weights");
    }
    user.types(0, "decode other z -o out --force");
    user.types(0, "decode other z -o out").says("2 already done");
    std::fs::remove_file(user.file("out/.decoded-with.json")).unwrap();
    user.types(2, "decode same z -o out").says("0.png does not record what it was made from");
}

#[test]
fn no_output_of_an_input_that_has_changed_passes_as_done() {
    let user = User::new();
    (0..2).for_each(|at| drop(user.draw(&format!("in/{at}.png"), [8, 8], at)));
    user.types(0, "encode @sd-vae in -o z");
    user.types(0, "decode @sd-vae z -o out");
    user.draw("in/0.png", [8, 8], 9);
    user.types(0, "encode @sd-vae in -o z").says("wrote 1 output in z; 1 already done");
    user.types(0, "encode @sd-vae in/0.png -o alone.npy");
    assert_eq!(user.load("z/0.npy"), user.load("alone.npy"));

    // A picture may have been edited since, so it is not replaced unasked.
    user.types(2, "decode @sd-vae z -o out").says("latents have changed").says("0.png;");
    std::fs::remove_file(user.file("out/0.png")).unwrap();
    user.types(0, "decode @sd-vae z -o out").says("wrote 1 output in out; 1 already done");
    user.types(0, "decode @sd-vae z -o out").says("2 already done");
}

#[test]
fn a_clip_is_encoded_again_if_a_frame_has_changed() {
    let user = User::new();
    (0..2).for_each(|at| drop(user.draw(&format!("in/walk/{at}.png"), [8, 8], at)));
    user.draw("in/still.png", [8, 8], 0);
    user.types(0, "encode @video-vae in -o z");
    user.draw("in/walk/1.png", [8, 8], 9);
    user.types(0, "encode @video-vae in -o z").says("wrote 1 output in z; 1 already done");
    user.types(2, "encode @video-vae in -o z --single-frames").says("another --single-frames");
}

#[cfg(unix)]
#[test]
fn a_rerun_removes_what_a_killed_job_left() {
    let user = User::new();
    // Another test's child may inherit a file that this process writes, and it could not be run then.
    let install_ffmpeg = |line: &str| {
        user.write("bin/script", format!("#!/bin/sh\n{line}\n"));
        let mut install = std::process::Command::new("install");
        assert!(
            install
                .args(["script", "ffmpeg"])
                .current_dir(user.file("bin"))
                .status()
                .unwrap()
                .success()
        );
    };
    // ffmpeg is the one writer that a test can hold still: this one kills the job that started it.
    install_ffmpeg("kill -9 $PPID");
    user.save("z/a.npy", &Numbers::waves(&[1, 16, 1, 1, 1]));
    let model = crate::support::fixture("models/video-vae/checkpoint");
    let mut job = user.command(&["decode", &model, "z", "-o", "out", "--format", "mp4"]);
    assert_eq!(job.env("PATH", user.file("bin")).output().unwrap().status.code(), None);
    assert!(user.files("out").iter().any(|name| name.contains(".tmp")));

    install_ffmpeg("/bin/cat > /dev/null");
    assert!(job.output().unwrap().status.success());
    assert_eq!(user.files("out"), [".decoded-with.json", "a.mp4"]);
}
