use image::{DynamicImage, ImageEncoder, Luma, Rgb, Rgba, codecs::jpeg::JpegEncoder};

use crate::{files::Numbers, support::User};

#[test]
fn arrays_match_diffusers() {
    for model in ["image-vae", "sd-vae", "video-vae"] {
        let user = User::new();
        for (verb, input, output) in
            [("encode", "pixels", "encoded"), ("decode", "latent", "decoded")]
        {
            user.save("in.npy", &Numbers::expected(model, input));
            user.types(0, &format!("{verb} @{model} in.npy -o out.npy --force")).says("raw");
            user.load("out.npy").assert_close(&Numbers::expected(model, output));
        }
    }
}

fn encoded(user: &User, name: &str) -> Numbers {
    user.types(0, &format!("encode @image-vae {name} -o latent.npy --force"));
    user.load("latent.npy")
}

#[test]
fn pictures_and_arrays_are_on_one_scale() {
    let user = User::new();
    let picture = user.draw("a.png", [16, 8], 0);
    let plane = |channel| picture.pixels().map(move |it: &Rgb<u8>| f32::from(it.0[channel]));
    let values = (0..3).flat_map(plane).map(|level| level / 127.5 - 1.0).collect();
    user.save("a.npy", &Numbers { shape: vec![1, 3, 8, 16], values });
    encoded(&user, "a.png").assert_close(&encoded(&user, "a.npy"));

    user.types(0, "decode @image-vae latent.npy -o b.npy");
    user.types(0, "decode @image-vae latent.npy -o b.png");
    let (exact, rounded) = (user.load("b.npy").values, user.picture("b.png"));
    for (at, level) in rounded.iter().enumerate() {
        let value = exact[at % 3 * 128 + at / 3].clamp(-1.0, 1.0);
        assert!((f32::from(*level) - (value + 1.0) * 127.5).abs() <= 0.501);
    }
}

#[test]
fn grey_alpha_and_16_bits_come_in_as_a_viewer_shows_them() {
    let user = User::new();
    let grey = DynamicImage::from(user.draw("grey.png", [8, 8], 1)).into_luma8();
    DynamicImage::from(grey.clone()).into_rgb8().save(user.file("shown.png")).unwrap();
    let level = |x, y| grey.get_pixel(x, y).0[0];
    let deep = image::ImageBuffer::from_fn(8, 8, |x, y| Luma([u16::from(level(x, y)) * 257]));
    let ink = image::RgbaImage::from_fn(8, 8, |x, y| Rgba([0, 0, 0, 255 - level(x, y)]));
    let shown = encoded(&user, "shown.png");
    for picture in [DynamicImage::from(grey.clone()), deep.into(), ink.into()] {
        picture.save(user.file("other.png")).unwrap();
        encoded(&user, "other.png").assert_close(&shown);
    }
    std::fs::rename(user.file("other.png"), user.file("misnamed.JPG")).unwrap();
    encoded(&user, "misnamed.JPG").assert_close(&shown);
}

#[test]
fn a_photograph_is_turned_as_its_exif_data_says() {
    let (user, mut jpeg) = (User::new(), Vec::new());
    let mut encoder = JpegEncoder::new(&mut jpeg);
    // One field: the orientation is 6, a quarter turn clockwise.
    encoder
        .set_exif_metadata(
            b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".into(),
        )
        .unwrap();
    user.draw("a.png", [16, 8], 0).write_with_encoder(encoder).unwrap();
    user.write("a.jpg", jpeg);
    image::imageops::rotate90(&user.picture("a.jpg")).save(user.file("upright.png")).unwrap();
    encoded(&user, "a.jpg").assert_close(&encoded(&user, "upright.png"));
}

#[test]
fn a_jpeg_is_refused_if_it_is_cut_off_and_not_for_what_follows_its_end() {
    let user = User::new();
    user.draw("a.jpg", [64, 64], 0);
    let plain = std::fs::read(user.file("a.jpg")).unwrap();
    // A comment that holds an end marker, as a thumbnail does.
    let whole = [&plain[..2], b"\xFF\xFE\0\x04\xFF\xD9", &plain[2..]].concat();
    user.write("cut.jpg", &whole[..whole.len() * 3 / 4]);
    user.types(2, "encode @image-vae cut.jpg -o z.npy").says("cut.jpg: the file is cut off");
    user.write("more.jpg", [&whole[..], b"a phone's video \xFF\xDA"].concat());
    assert_eq!(encoded(&user, "more.jpg"), encoded(&user, "a.jpg"));
}

#[test]
fn odd_sizes_are_padded_and_come_back_whole() {
    let user = User::new();
    for (size, latent) in [([1, 1], "z.npy"), ([13, 8], "z.safetensors"), ([9, 23], "z.latent")] {
        user.draw("a.png", size, 0);
        user.types(0, &format!("encode @image-vae a.png -o {latent}")).says("padded");
        user.types(0, &format!("decode @image-vae {latent} -o b.jpg --force"));
        assert_eq!(user.picture("b.jpg").dimensions(), size.into());
    }
    user.types(0, "decode @image-vae z.latent -o b.png --force --size 16x24");
    assert_eq!(user.picture("b.png").dimensions(), (16, 24));
    user.types(2, "decode @image-vae z.latent -o b.png --force --size 17x24")
        .says("cannot be trimmed");
}

#[test]
fn a_roundtrip_shows_both_and_measures_the_difference() {
    let user = User::new();
    let original = user.draw("a.png", [12, 10], 0);
    let said = user.types(0, "roundtrip @image-vae a.png").out;
    let both = user.picture("a.roundtrip.png");
    let half = |x| image::imageops::crop_imm(&both, x, 0, 12, 10).to_image();
    assert_eq!((both.dimensions(), half(0)), ((24, 10), original.clone()));
    let squares =
        original.iter().zip(half(12).to_vec()).map(|(&a, b)| f64::from(a.abs_diff(b)).powi(2));
    let expected = 10.0 * (255.0 * 255.0 * 360.0 / squares.sum::<f64>()).log10();
    let found: f64 = said.split(' ').nth(1).unwrap().parse().unwrap();
    assert!((found - expected).abs() < 0.05, "{said} against {expected}");
}

#[test]
fn a_roundtrip_measures_each_picture_of_a_set() {
    let user = User::new();
    let files = ["set/a/0.png", "set/a/1.png", "set/b/0.png"];
    for (seed, file) in (0..).zip(files) {
        user.draw(file, [8 + 8 * seed, 8], seed);
    }
    user.write("set/b/broken.png", "hello");
    let all = user.types(1, "roundtrip @image-vae set --json").json();
    assert_eq!(user.files("set.roundtrip"), ["a/0.png", "a/1.png", "b/0.png"]);
    assert_eq!(all["failed"], 1);
    let mut each = Vec::new();
    for (index, file) in files.into_iter().enumerate() {
        let line = format!("roundtrip @image-vae {file} -o one.png --force --json");
        let alone = user.types(0, &line).json();
        assert_eq!(all["pictures"][index], alone["pictures"][0]);
        each.push(alone["psnr"].as_f64().unwrap());
    }
    let errors =
        each.iter().zip([1.0, 2.0, 3.0]).map(|(psnr, area)| area * 10f64.powf(-psnr / 10.0));
    let pooled = -10.0 * (errors.sum::<f64>() / 6.0).log10();
    assert!((all["psnr"].as_f64().unwrap() - each.iter().sum::<f64>() / 3.0).abs() < 1e-9);
    assert!((all["pooled_psnr"].as_f64().unwrap() - pooled).abs() < 1e-9);

    user.types(2, "roundtrip @image-vae set -o set.roundtrip").says("--force");
    user.types(2, "roundtrip @image-vae set -o set --force").says("would replace an input");
    user.types(0, "roundtrip @image-vae set/a -o again").says("the mean of 2").says("pooled");
}

#[test]
fn bad_input_names_its_cause_and_leaves_nothing() {
    let user = User::new().with("PATH", "no-ffmpeg-here");
    user.draw("a.png", [64, 64], 0);
    user.write("cut.png", &std::fs::read(user.file("a.png")).unwrap()[..100]);
    user.write("text.png", "hello");
    user.save("last.npy", &Numbers::waves(&[1, 8, 8, 3]));
    user.save("nan.npy", &Numbers { shape: vec![1, 3, 8, 8], values: vec![f32::NAN; 192] });
    user.save("z.npy", &Numbers::waves(&[1, 16, 2, 2]));
    user.save("bytes.npy", &Numbers { shape: vec![1, 3, 8, 8], values: vec![200.0; 192] });
    let before = user.files("");
    for (line, cause) in [
        ("encode @image-vae absent.png -o o.npy", "absent.png"),
        ("encode @image-vae cut.png -o o.npy", "cut.png"),
        ("encode @image-vae text.png -o o.npy", "not a PNG, JPEG"),
        ("encode @image-vae last.npy -o o.npy", "channels must come first"),
        ("encode @image-vae nan.npy -o o.npy", "nan.npy: the pixels hold NaN"),
        ("encode @image-vae bytes.npy -o o.npy", "bytes.npy: pixels lie in [-1, 1], not up to 200"),
        ("encode @image-vae a.png -o o.png", "latents are written to"),
        ("encode @image-vae a.png -o o.npy --normalize wan", "not for the image VAE"),
        ("encode @image-vae a.png -o o.npy --normalize sdxl", "4 channels"),
        ("encode @image-vae a.png -o o.npy --max-memory 1KiB", "memory"),
        ("encode @unet a.png -o o.npy", "not a VAE"),
        ("decode @sd-vae z.npy -o o.png", "[1, 16, 2, 2]"),
        ("decode @image-vae a.png -o o.png", "not latents"),
        ("decode @image-vae z.npy -o z.npy", "would replace an input"),
        ("decode @image-vae z.npy -o o --format jpg", "--format is for"),
        ("encode @image-vae a.png -o o.npy --format latent", "--format is for"),
        ("decode @image-vae z.npy -o o.tiff", "pixels are written to"),
        ("decode @image-vae z.npy -o absent/o.png", "absent"),
        ("decode @image-vae z.npy -o .", "would replace an input"),
        ("decode @video-vae z.npy -o o.mp4", "need ffmpeg"),
    ] {
        user.types(2, line).says(cause);
    }
    assert_eq!(user.files(""), before);
}
