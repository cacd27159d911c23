//! Namings of the VAEs that differ from diffusers' or the authors' own by a file of rules.

use splashdown_base::Result;

use super::run;
use crate::rules::state::State;

/// Each row has a naming's label, a substring that only its leaves' names contain, and its rules.
const NAMINGS: [(&str, &str, &str); 4] = [
    ("FlaxAutoencoderKL", "coder.mid_block.resnets_0.", include_str!("flax-autoencoder-kl.toml")),
    ("MaxDiffusion", "coder.conv_in.conv.", include_str!("maxdiffusion-wan.toml")),
    ("FLUX.2", "coder.quant_conv.", include_str!("flux2.toml")),
    ("FLUX.2", "coder.post_quant_conv.", include_str!("flux2.toml")),
];

/// Applies the rules of each naming found in `state`, which must hold one VAE without a prefix.
pub(super) fn apply(state: &mut State) -> Result<()> {
    for (naming, marker, rules) in NAMINGS {
        if state.names().any(|name| name.contains(marker)) {
            run(state, naming, rules)?;
        }
    }
    Ok(())
}
