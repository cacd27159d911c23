//! No command replaces a file unasked.

use std::fs;

use crate::{files::Numbers, support::User};

fn with_inputs() -> User {
    let user = User::new();
    user.draw("a.png", [8, 8], 0);
    user.save("x.npy", &Numbers::waves(&[1, 3, 8, 8]));
    user.save("z.npy", &Numbers::waves(&[1, 4, 1, 1]));
    user
}

#[test]
fn a_file_is_replaced_only_with_force() {
    let user = with_inputs();
    for (job, output) in [
        ("encode @sd-vae a.png", "out.npy"),
        ("encode @sd-vae a.png", "out.safetensors"),
        ("encode @sd-vae a.png", "out.latent"),
        ("decode @sd-vae z.npy", "out.png"),
        ("decode @sd-vae z.npy", "out.gif"),
        ("roundtrip @sd-vae a.png", "out.jpg"),
        ("sample @ddpm --count 1 --steps 1", "out.png"),
        ("predict @ddpm --x x.npy --t 1", "out.npy"),
    ] {
        user.write(output, "mine");
        user.types(2, &format!("{job} -o {output}")).says("exists already; --force");
        assert_eq!(fs::read(user.file(output)).unwrap(), b"mine");
        user.types(0, &format!("{job} -o {output} --force"));
        assert_ne!(fs::read(user.file(output)).unwrap(), b"mine");
    }
}

#[test]
fn force_replaces_a_folder_of_frames_unless_it_holds_more() {
    let (user, line) = (User::new(), "sample @ddpm --steps 1 -o frames --count");
    user.types(0, &format!("{line} 2"));
    user.types(2, &format!("{line} 1")).says("exists already");
    user.types(0, &format!("{line} 1 --force"));
    assert_eq!(user.files("frames"), ["00000.png"]);
    user.types(2, "roundtrip @sd-vae frames/00000.png -o frames --force").says("replace an input");
    user.write("frames/notes.txt", "mine");
    user.types(2, &format!("{line} 1 --force")).says("not a frame");
}

#[test]
fn a_default_name_finds_a_free_one() {
    let user = with_inputs();
    for (job, stem) in [
        ("sample @ddpm --count 1 --steps 1", "samples"),
        ("roundtrip @sd-vae a.png", "a.roundtrip"),
    ] {
        for (flags, ending) in [("", ""), ("", "-2"), ("", "-3"), (" --force", "")] {
            user.types(0, &format!("{job}{flags}")).says(&format!("wrote {stem}{ending}.png"));
        }
    }
}
