//! The VAE of FLUX, SD3, SDXL and SD, as in diffusers' `AutoencoderKL`.

use serde_json::json;
use splashdown_checkpoint::{Checkpoint, internal::flax_vae};
use splashdown_kernels::{Array, Graph, Padding, Reuse, Shape, Value, Window};

use crate::{
    Kind, Options, Result, Settings,
    blocks::{Blocks, ungroupable},
    config::Config,
    layers::Scope,
    runtime::{Runtime, check_finite, check_shape},
    weights::Leaves,
};

/// Turns pictures into latents and back.
pub struct ImageVae {
    net: Net,
    runtime: Runtime,
}

struct Net {
    blocks: Blocks,
    /// Of each level, from the pixels down.
    widths: Vec<usize>,
    /// In each level of the encoder. The decoder has one more.
    resnets: usize,
    pixel_channels: usize,
    latent_channels: usize,
    /// SD and SDXL have a 1x1 convolution on each side of the latents.
    quant_convs: [bool; 2],
}

type Half = for<'g> fn(&Net, &Scope<'g>, Value<'g>) -> Value<'g>;

impl Net {
    fn encode<'g>(&self, root: &Scope<'g>, pixels: Value<'g>) -> Value<'g> {
        let (at, blocks) = (root.at("encoder"), self.blocks);
        let mut x = at.at("conv_in").conv(pixels, Window::Same, self.widths[0]);
        for (level, &width) in self.widths.iter().enumerate() {
            let at = at.at("down_blocks").at(level);
            for index in 0..self.resnets {
                x = blocks.resnet(&at.at("resnets").at(index), x, None, width);
            }
            if level + 1 < self.widths.len() {
                x = at.at("downsamplers.0").conv(x, Window::Down(Padding::After), width);
            }
        }
        x = blocks.middle(&at.at("mid_block"), x, None);
        x = blocks.stage(&at, ["conv_norm_out", "conv_out"], x, 2 * self.latent_channels);
        if self.quant_convs[0] {
            x = root.at("quant_conv").conv(x, Window::Point, 2 * self.latent_channels);
        }
        // The posterior's mean. The other half is its log variance.
        x.channels(0..self.latent_channels)
    }

    fn decode<'g>(&self, root: &Scope<'g>, mut x: Value<'g>) -> Value<'g> {
        let (at, blocks) = (root.at("decoder"), self.blocks);
        if self.quant_convs[1] {
            x = root.at("post_quant_conv").conv(x, Window::Point, self.latent_channels);
        }
        x = at.at("conv_in").conv(x, Window::Same, self.widths[self.widths.len() - 1]);
        x = blocks.middle(&at.at("mid_block"), x, None);
        for (level, &width) in self.widths.iter().rev().enumerate() {
            let at = at.at("up_blocks").at(level);
            for index in 0..=self.resnets {
                x = blocks.resnet(&at.at("resnets").at(index), x, None, width);
            }
            if level + 1 < self.widths.len() {
                x = at.at("upsamplers.0").conv(x, Window::Up, width);
            }
        }
        blocks.stage(&at, ["conv_norm_out", "conv_out"], x, self.pixel_channels)
    }

    fn infer(leaves: &Leaves, blocks: Blocks) -> Result<Self> {
        let levels = leaves.count("encoder.down_blocks").max(leaves.count("decoder.up_blocks"));
        let down = |level: usize| format!("encoder.down_blocks.{level}.resnets");
        let up = |level: usize| format!("decoder.up_blocks.{}.resnets", levels - 1 - level);
        let width = |level| leaves.outputs(&up(level)).or(leaves.outputs(&down(level)));
        let resnets =
            |level| leaves.count(&down(level)).max(leaves.count(&up(level)).saturating_sub(1));
        let latents = leaves.outputs("encoder.conv_out").map(|both| both.div_ceil(2));
        let net = Self {
            blocks,
            widths: (0..levels).map(|level| width(level).unwrap_or(blocks.groups)).collect(),
            resnets: (0..levels).map(resnets).max().unwrap_or(0).max(1),
            pixel_channels: leaves
                .outputs("decoder.conv_out")
                .or(leaves.inputs("encoder.conv_in"))
                .unwrap_or(3),
            latent_channels: leaves.inputs("decoder.conv_in").or(latents).unwrap_or(16),
            quant_convs: ["quant_conv", "post_quant_conv"].map(|layer| leaves.has(layer)),
        };
        if !(1..=12).contains(&levels) {
            return Err(leaves.error(format!("the image VAE cannot have {levels} levels")));
        }
        if let Some(cause) = ungroupable(blocks.groups, &net.widths) {
            return Err(leaves.error(cause));
        }
        let graph = Graph::new();
        let pixels = graph.input([1, net.pixel_channels, net.scale(), net.scale()]);
        net.decode(&Scope::root(&graph), net.encode(&Scope::root(&graph), pixels));
        leaves.check(&graph.weights())?;
        Ok(net)
    }

    fn scale(&self) -> usize {
        1 << (self.widths.len() - 1)
    }
}

impl ImageVae {
    /// Checks every leaf's name and shape. Weights are read when they are first needed, so decoding
    /// never reads the encoder's.
    pub fn load(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let mut groups = 32;
        if let Some(mut config) = Config::beside(checkpoint, "config.json")? {
            config.allow("act_fn", &[json!("silu"), json!("swish")])?;
            groups = config.take("norm_num_groups", groups)?;
        }
        let given = Settings::beside(checkpoint)?.overridden_by(&options.settings).values();
        let groups = given.groups.map_or(groups.max(1), |groups| groups.get());
        let leaves = Leaves::find(&flax_vae(checkpoint)?, Kind::ImageVae)?;
        let net = Net::infer(&leaves, Blocks { groups, epsilon: given.epsilon })?;
        let reuse = if options.once { Reuse::Nothing } else { Reuse::Weights };
        Ok(Self { net, runtime: Runtime::new(leaves, reuse, options)? })
    }

    /// Pixels along a side for each position of a latent: 8 in the published models.
    pub fn scale(&self) -> usize {
        self.net.scale()
    }

    /// Channels in a picture.
    pub fn pixel_channels(&self) -> usize {
        self.net.pixel_channels
    }

    /// Channels in a latent: 16 for FLUX and SD3, 4 for SD and SDXL.
    pub fn latent_channels(&self) -> usize {
        self.net.latent_channels
    }

    /// The raw posterior mean of pictures in [-1, 1], whose sides are multiples of the scale.
    pub fn encode(&self, pixels: &Array) -> Result<Array> {
        check_shape("pixels", pixels.shape(), self.pixel_channels(), self.scale())?;
        check_finite("pixels", pixels.values())?;
        self.run(Net::encode, pixels)
    }

    /// The pictures for raw latents. They are not clamped, and may stray a little outside [-1, 1].
    pub fn decode(&self, latents: &Array) -> Result<Array> {
        check_shape("latents", latents.shape(), self.latent_channels(), 1)?;
        check_finite("latents", latents.values())?;
        self.run(Net::decode, latents)
    }

    /// The time spent in each operator since the last call, if [`Options::profile`] was set.
    pub fn profile(&self) -> Option<String> {
        self.runtime.backend.profile()
    }

    /// One picture at a time, so that a batch takes no more memory.
    fn run(&self, half: Half, input: &Array) -> Result<Array> {
        let (graph, single) = (Graph::new(), Shape { pictures: 1, ..input.shape() });
        let result = half(&self.net, &Scope::root(&graph), graph.input(single));
        graph.output(result);
        self.runtime.backend.check(&graph)?;
        let shape = Shape { pictures: input.shape().pictures, ..result.shape() };
        let mut values = self.runtime.room_for(shape)?;
        for picture in input.pictures() {
            let picture = Array::new(single, picture.to_vec())?;
            values.extend(self.runtime.run(&graph, &[&picture])?.values());
        }
        Ok(Array::new(shape, values)?)
    }
}
