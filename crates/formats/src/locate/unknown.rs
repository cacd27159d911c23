//! Saying what a file in no known format seems to be, and what to do about it.

const OPENED: &str = "splashdown opens Orbax, Zarr, safetensors, msgpack, pickles, NumPy's files, Equinox, PyTorch and Keras";
const UNPACK: &str = "it is an archive of a kind that does not open in place, so unpack it";
const OLD_PICKLE: &str = "it seems to be a pickle of protocol 0 or 1; if you trust it, load it in Python and dump it again";
const TENSORFLOW: &str = "it is a part of a TensorFlow checkpoint; read it with `tf.train.load_checkpoint`, and save the arrays with `numpy.savez`";

/// Magic bytes of unsupported formats, each with its explanation.
const STARTS: &[(&[&[u8]], &str)] = &[
    (&[b"GGUF"], "it is GGUF, which llama.cpp quantises from the original weights; use those"),
    (&[b"7z\xbc\xaf", b"Rar!", b"\x04\x22\x4d\x18", b"\x5d\0\0", b"ZF0x"], UNPACK),
    (&[b"(dp", b"(lp", b"(c", b"}q", b"]q", b"ccopy_reg\n", b"cnumpy"], OLD_PICKLE),
    (&[b"model_checkpoint_path"], TENSORFLOW),
    (&[b"/annex/objects/"], "it is a git-annex pointer, not the data; run `git annex get`"),
    (&[b"\x89PNG", b"\xff\xd8\xff", b"GIF8"], "it is a picture"),
    (&[b"PAR1", b"ARROW1", b"SQLite format"], "it is a table of data, not of weights"),
];

/// What the file called `name` that starts with `head` is, as a clause.
pub(super) fn describe(name: &str, head: &[u8]) -> String {
    let text = head.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // The head may end in the middle of a character.
    let is_text = text.len() + 3 >= head.len() && !text.is_empty() && !text.contains('\0');
    let start = text.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']).to_ascii_lowercase();
    match STARTS.iter().find(|(starts, _)| starts.iter().any(|start| head.starts_with(start))) {
        Some((_, what)) => (*what).into(),
        None if start.starts_with("<!doctype html") || start.starts_with("<html") => {
            "it is a web page, as when a download saves the page about a file; fetch the raw file"
                .into()
        }
        None if name.contains(".data-0")
            || name.ends_with(".index")
            || name == "saved_model.pb" =>
        {
            TENSORFLOW.into()
        }
        None if head.get(4..8) == Some(b"TFL3") => {
            "it is a TensorFlow Lite model; use the checkpoint that it was exported from".into()
        }
        None if name.ends_with(".onnx") || matches!(head, [0x08, 1..=15, 0x12, ..]) => {
            "it seems to be an ONNX model; use the checkpoint that it was exported from".into()
        }
        None if is_text && start.starts_with(['{', '[']) => {
            "it is JSON; pass the weights that it goes with, or their folder".into()
        }
        None if is_text => format!("it is text, in no known format; {OPENED}"),
        None if !head.is_empty() && head.iter().all(|&byte| byte == 0) => {
            "it starts with nothing but zeros, as after a failed download or copy".into()
        }
        None => format!("it is in no known format; {OPENED}"),
    }
}
