use splashdown_models::{Array, Clip, Normalization, Options, Posterior, Shape, Vae};

use crate::support::*;

#[test]
fn the_image_vae_matches_diffusers_in_both_of_its_forms() {
    for (model, once) in [("image-vae", false), ("image-vae", true), ("sd-vae", false)] {
        let (mut options, expected) = (Options::default(), expected(model));
        options.once = once;
        let vae = Vae::load(&checkpoint(model), &options).unwrap();
        let array = |name| pictures(&expected, name);
        assert_close(&vae.encode(&array("pixels")).unwrap(), &array("encoded"));
        assert_close(&vae.decode(&array("latent")).unwrap(), &array("decoded"));
    }
}

#[test]
fn the_video_vae_matches_diffusers() {
    let vae = Vae::load(&checkpoint("video-vae"), &Options::default()).unwrap();
    let array = |name| pictures(&expected("video-vae"), name);
    let (pixels, latent) = (array("pixels"), array("latent"));
    assert_close(&vae.encode(&pixels).unwrap(), &array("encoded"));
    assert_close(&vae.decode(&latent).unwrap(), &array("decoded"));
}

#[test]
fn a_whole_clip_is_close_to_one_that_is_streamed_chunk_by_chunk() {
    let vae = Vae::load(&checkpoint("video-vae"), &Options::default()).unwrap();
    let streamed = |mut clip: Clip, input: &Array, shape: Shape| {
        let (mut frames, mut values) = (input.pictures(), Vec::new());
        while frames.len() > 0 {
            let chunk = Shape { pictures: clip.frames_wanted(), ..input.shape() };
            let next: Vec<_> = frames.by_ref().take(chunk.pictures).collect();
            values.extend(clip.push(&Array::new(chunk, next.concat()).unwrap()).unwrap().values());
        }
        Array::new(shape, values).unwrap()
    };
    // A lone chunk, a pair, and two pairs with a chunk after them.
    for frames in [5, 9, 21] {
        let values = (0..frames * 3 * 16 * 24).map(|index| (index as f32 * 0.37).sin());
        let pixels = Array::new([frames, 3, 16, 24], values.collect()).unwrap();
        let (latents, encoder) =
            (vae.encode(&pixels).unwrap(), || vae.encoder(pixels.shape()).unwrap());
        assert_close(&latents, &streamed(encoder(), &pixels, latents.shape()));

        let sampler = || encoder().posterior(Posterior::Sample, 7);
        let [paired, single] =
            [sampler().batched(), sampler()].map(|clip| streamed(clip, &pixels, latents.shape()));
        assert_close(&paired, &single);

        let decoder = vae.decoder(latents.shape()).unwrap();
        assert_close(&vae.decode(&latents).unwrap(), &streamed(decoder, &latents, pixels.shape()));
    }
}

#[test]
fn bad_input_is_refused_by_its_cause() {
    let vae = Vae::load(&checkpoint("image-vae"), &Options::default()).unwrap();
    let all =
        |shape: [usize; 4], value| Array::new(shape, vec![value; shape.iter().product()]).unwrap();
    assert_fails(vae.encode(&all([1, 3, 8, 12], 0.0)), &["multiples of 8", "12 wide"]);
    assert_fails(vae.encode(&all([1, 3, 8, 8], f32::NAN)), &["NaN"]);
    assert_fails(vae.decode(&all([1, 4, 2, 2], 0.0)), &["16 channels", "have 4"]);

    let vae = Vae::load(&checkpoint("video-vae"), &Options::default()).unwrap();
    assert_fails(vae.encode(&all([6, 3, 8, 8], 0.0)), &["4k + 1 frames", "has 6"]);
    let mut clip = vae.encoder([5, 3, 8, 8].into()).unwrap();
    assert_fails(clip.push(&all([4, 3, 8, 8], 0.0)), &["[1, 3, 8, 8]"]);
    assert_fails(vae.decoder([2, 16, 100_000, 100_000].into()), &["memory"]);
}

#[test]
fn normalisations_have_the_pipelines_constants() {
    let first_two = [[0.319249, 0.319249], [1.437293; 2], [0.18215; 2], [0.13025; 2]];
    let first_two = first_two.into_iter().chain([[1.7571 / 2.8184, 1.7089 / 1.4541]]);
    for (normalization, expected) in Normalization::ALL.iter().zip(first_two) {
        let channels = normalization.channels();
        let ones = Array::new([2, channels, 1, 1], vec![1.0; 2 * channels]).unwrap();
        let mut latents = ones.clone();
        splashdown_models::LatentScale::from(*normalization).apply(&mut latents).unwrap();
        let found = Array::new([1, 2, 1, 1], latents.values()[channels..][..2].to_vec()).unwrap();
        assert_close(&found, &Array::new([1, 2, 1, 1], expected.to_vec()).unwrap());
        splashdown_models::LatentScale::from(*normalization).undo(&mut latents).unwrap();
        assert_close(&latents, &ones);
    }
}
