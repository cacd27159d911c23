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
    user.draw("in/a.png", [8, 8], 9);
    user.types(0, "encode @image-vae in -o z").says("wrote 1 output in z; 4 already done");
    assert_eq!(user.load("z/a.npy"), user.load("alone.npy"));
    user.types(2, "encode @image-vae in -o z --normalize flux").says("is raw, not normalised");
    user.types(0, "encode @image-vae in -o z --force").says("wrote 5 outputs");
    assert_ne!(user.load("z/a.npy"), user.load("alone.npy"));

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
    user.types(0, "encode @image-vae in/0.png -o z/0.npy --normalize flux");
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
    assert_eq!(user.files("out"), ["a.v2/00000.png", "b.mp4/00000.png"]);

    user.write("out/a.v2/notes.txt", "");
    user.types(1, "decode @video-vae z -o out --force --frames 1").says("notes.txt: it is not a");
    assert_eq!(user.files("out/a.v2"), ["00000.png", "notes.txt"]);
}
