//! The published constants with which pipelines normalise latents, as `(raw - shift) * scale`.

/// The shift and the scale of FLUX.1.
pub const FLUX: (f64, f64) = (0.1159, 0.3611);
/// The shift and the scale of Stable Diffusion 3.
pub const SD3: (f64, f64) = (0.0609, 1.5305);
/// The shift and the scale of Stable Diffusion 1 and 2, which are also diffusers' defaults.
pub const SD: (f64, f64) = (0.0, 0.18215);
/// The shift and the scale of Stable Diffusion XL.
pub const SDXL: (f64, f64) = (0.0, 0.13025);

/// The shift of each channel in Wan 2.1.
pub const WAN_MEAN: [f32; 16] = [
    -0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508, 0.4134, -0.0715, 0.5517,
    -0.3632, -0.1922, -0.9497, 0.2503, -0.2921,
];
/// The reciprocal of the scale of each channel in Wan 2.1.
pub const WAN_DEVIATION: [f32; 16] = [
    2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743, 3.2687, 2.1526, 2.8652, 1.5579,
    1.6382, 1.1253, 2.8251, 1.9160,
];
