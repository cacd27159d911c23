use image::AnimationDecoder;

use crate::{files::Numbers, support::User};

#[test]
fn clips_of_any_length_and_size_come_back_whole() {
    for (frames, latent_frames) in [(1, 1), (5, 2), (6, 3), (31, 9)] {
        let user = User::new();
        (0..frames).for_each(|at| drop(user.draw(&format!("in/{at}.png"), [13, 8], at)));
        user.types(0, "encode @video-vae in -o z.npy").says("padded");
        assert_eq!(user.load("z.npy").shape, [1, 16, latent_frames, 1, 2]);
        user.types(0, "decode @video-vae z.npy -o out");
        let files = user.files("out");
        assert_eq!(files.len(), frames as usize);
        assert!(files.iter().all(|it| user.picture(&format!("out/{it}")).dimensions() == (13, 8)));
    }
}

#[test]
fn frames_go_in_natural_order_and_the_last_one_pads_them() {
    let user = User::new();
    for at in 0..13 {
        user.draw(&format!("padded/{at:02}.png"), [8, 8], at.min(10));
        user.draw(&format!("plain/frame{}.png", at.min(10)), [8, 8], at.min(10));
    }
    user.write("plain/notes.txt", "");
    user.types(0, "encode @video-vae plain -o a.npy --force").says("11 frames").says("notes.txt");
    user.types(0, "encode @video-vae padded -o b.npy --force");
    assert_eq!(user.load("a.npy"), user.load("b.npy"));

    user.draw("plain/frame11.png", [8, 16], 0);
    user.types(2, "encode @video-vae plain -o a.npy --force").says("frame11.png: it is 8x16");
}

#[test]
fn each_clip_of_a_batch_starts_afresh() {
    let (user, one) = (User::new(), Numbers::waves(&[1, 3, 6, 8, 8]));
    user.save("one.npy", &one);
    user.save("two.npy", &Numbers { shape: vec![2, 3, 6, 8, 8], values: one.values.repeat(2) });
    for name in ["one", "two"] {
        user.types(0, &format!("encode @video-vae {name}.npy -o z.npy --force"));
        user.types(0, &format!("decode @video-vae z.npy -o {name}-again.npy"));
    }
    let two = user.load("two-again.npy");
    assert_eq!(two.shape, [2, 3, 6, 8, 8]);
    assert_eq!(two.values, user.load("one-again.npy").values.repeat(2));
    user.types(2, "decode @video-vae z.npy -o both.gif --force").says("2 clips");
    user.types(0, "decode @video-vae z.npy -o both --frames 2");
    let files = ["00000/00000.png", "00000/00001.png", "00001/00000.png", "00001/00001.png"];
    assert_eq!(user.files("both"), files);
}

#[test]
fn a_gif_keeps_its_frames_and_its_speed() {
    let user = User::new();
    user.save("z.npy", &Numbers::waves(&[16, 3, 1, 2]));
    user.types(0, "decode @video-vae z.npy -o a.gif --fps 5 --frames 7");
    user.types(0, "encode @video-vae a.gif -o z.safetensors");
    user.types(0, "decode @video-vae z.safetensors -o b.gif");
    user.types(0, "roundtrip @video-vae b.gif").says("PSNR");
    for (name, width) in [("b.gif", 16), ("b.roundtrip.gif", 32)] {
        let gif = std::io::Cursor::new(std::fs::read(user.file(name)).unwrap());
        let frames = image::codecs::gif::GifDecoder::new(gif).unwrap().into_frames();
        let facts = |it: image::Frame| (it.buffer().width(), it.delay().numer_denom_ms());
        assert_eq!(frames.map(|it| facts(it.unwrap())).collect::<Vec<_>>(), [(width, (200, 1)); 7]);
    }
}

#[test]
fn a_single_picture_is_a_clip() {
    let user = User::new();
    user.draw("a.jpg", [11, 17], 0);
    user.types(0, "encode @video-vae a.jpg -o z.npy --normalize wan");
    assert_eq!(user.load("z.npy").shape, [1, 16, 1, 3, 2]);
    user.types(0, "decode @video-vae z.npy -o b.png").says("undid the wan normalisation");
    assert_eq!(user.picture("b.png").dimensions(), (11, 17));
}
