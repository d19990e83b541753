//! PNG and JPEG files as `U8 [h, w, c]` tensors.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use graphrun::{DType, GraphInfo, InputInfo, Tensor};
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ExtendedColorType, GenericImageView, ImageDecoder, ImageEncoder, ImageFormat, ImageReader};

use super::output::{listed, note};
use super::{Failure, Outcome};
use crate::watch;

/// A header can claim any size, so this is checked before anything is decoded. docs/limits.md lists both.
const MAX_PIXELS: u64 = 1 << 28;
const MAX_FILE_BYTES: u64 = 1 << 30;

/// By the number of channels, from 1.
const COLOURS: [(&str, ExtendedColorType); 4] = [
    ("grey", ExtendedColorType::L8),
    ("grey with alpha", ExtendedColorType::La8),
    ("RGB", ExtendedColorType::Rgb8),
    ("RGBA", ExtendedColorType::Rgba8),
];

/// Whether the file's first bytes are a picture's, even of a kind that [`read`] can only refuse by name.
pub fn is_picture(path: &Path) -> bool {
    use ImageFormat::{Avif, Gif, Jpeg, Png, Tiff, WebP};
    let mut start = Vec::new();
    // Opening a named pipe would wait for a writer.
    let is_read = path.is_file() && File::open(path).and_then(|file| file.take(16).read_to_end(&mut start)).is_ok();
    is_read && matches!(image::guess_format(&start), Ok(Png | Jpeg | Gif | WebP | Tiff | Avif))
}

/// The picture upright and with 8 bits to a channel, in the channels that the `declared` input fixes or else its own.
pub fn read(path: &Path, declared: Option<&InputInfo>) -> Result<Tensor, Failure> {
    let shown = path.display();
    if let Some(input) = declared.filter(|input| !takes_picture(input)) {
        let (name, dtype, shape) = (input.name(), input.dtype(), listed(input.shape()));
        return Err(Failure::usage(format!(
            "{shown} is a picture, which is read as U8 [h, w, c], but the input {name:?} is {dtype} {shape}\n\
             hint: declare such an input, and convert it in the graph"
        )));
    }
    let picture = decode(path).map_err(|cause| Failure::usage(format!("cannot read {shown}: {cause}")))?;
    let stored = usize::from(picture.color().channel_count());
    let (fixed, has_channel_axis) = match declared.map(InputInfo::shape) {
        Some([_, _]) => (Some(1), false),
        Some([_, _, last]) if last.is_fixed() => (last.size(), true),
        _ => (None, true),
    };
    let channels = fixed.filter(|channels| (1..=4).contains(channels)).unwrap_or(stored);
    note_changes(path, &picture, channels);
    let shape = [picture.height() as usize, picture.width() as usize, channels];
    let bytes = match channels {
        1 => picture.into_luma8().into_raw(),
        2 => picture.into_luma_alpha8().into_raw(),
        3 => picture.into_rgb8().into_raw(),
        _ => picture.into_rgba8().into_raw(),
    };
    Ok(Tensor::new(DType::U8, if has_channel_axis { &shape } else { &shape[..2] }, bytes)?)
}

fn takes_picture(input: &InputInfo) -> bool {
    let is_integer = !input.dtype().is_float() && !input.dtype().is_quantised();
    is_integer && matches!(input.shape().len(), 2 | 3)
}

fn decode(path: &Path) -> Result<DynamicImage, Box<dyn std::error::Error>> {
    if path.metadata()?.len() > MAX_FILE_BYTES {
        return Err(format!("it is larger than the limit of {} GiB for a picture", MAX_FILE_BYTES >> 30).into());
    }
    watch::note_read(path);
    let bytes = std::fs::read(path)?;
    let format = image::guess_format(&bytes)?;
    if !matches!(format, ImageFormat::Png | ImageFormat::Jpeg) {
        return Err(format!("it is a picture of type {}; save it as PNG or JPEG", format.to_mime_type()).into());
    }
    // The decoder would fill what is missing with grey, and say nothing.
    if format == ImageFormat::Jpeg && !has_jpeg_end(&bytes) {
        return Err("it is truncated: the JPEG data has no end".into());
    }
    let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(format!("it has {width} × {height} pixels, above the limit of {MAX_PIXELS}").into());
    }
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// Whether the end marker follows the first scan. The segments before that may hold a thumbnail with its own.
fn has_jpeg_end(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    let mut rest = bytes.get(2..).unwrap_or_default();
    loop {
        let skipped = match *rest {
            [] => return false,
            [0xff, START_OF_SCAN, ..] => return rest.windows(2).any(|pair| pair == END_OF_IMAGE),
            [0xff, 0xc0..=0xfe, high, low, ..] => 2 + usize::from(u16::from_be_bytes([high, low])),
            _ => 1,
        };
        rest = rest.get(skipped..).unwrap_or_default();
    }
}

fn note_changes(path: &Path, picture: &DynamicImage, channels: usize) {
    let (shown, colour) = (path.display(), picture.color());
    let stored = usize::from(colour.channel_count());
    if colour.bytes_per_pixel() > colour.channel_count() {
        note!("note: {shown} has 16 bits to a channel, and is read with 8");
    }
    if stored != channels {
        note!("note: {shown} is {}, and is read as {}", COLOURS[stored - 1].0, COLOURS[channels - 1].0);
    }
    let drops_alpha = colour.has_alpha() && matches!(channels, 1 | 3);
    if drops_alpha && picture.pixels().any(|(_, _, pixel)| pixel[3] != u8::MAX) {
        note!("warning: {shown} has transparent pixels, which are read as opaque");
    }
}

/// Checks before a run that the outputs that are `shown` make one picture.
pub fn check_outputs(info: &GraphInfo, shown: &[String], path: &Path) -> Outcome {
    let [name] = shown else {
        let advice = format!("say which, as in -o NAME={}", path.display());
        return Err(Failure::usage(format!("a PNG holds one output, and there are {}; {advice}", shown.len())));
    };
    let output = info.outputs().iter().find(|output| output.name() == name);
    match output.and_then(|output| output.dtype().zip(output.shape())) {
        Some((dtype, shape)) => form(dtype, shape, path).map(drop),
        // The run will say why it is not known.
        None => Ok(()),
    }
}

pub fn write(tensor: &Tensor, path: &Path) -> Outcome {
    let (width, height, colour) = form(tensor.dtype(), tensor.shape(), path)?;
    let mut png = Vec::new();
    let encoded = PngEncoder::new(&mut png).write_image(tensor.bytes(), width, height, colour);
    encoded.map_err(|cause| Failure::failed(format!("cannot write {}: {cause}", path.display())))?;
    Ok(graphrun::write_file(path, png)?)
}

/// The width, height and colour type of the picture that a tensor is.
fn form(dtype: DType, shape: &[usize], path: &Path) -> Result<(u32, u32, ExtendedColorType), Failure> {
    let side = |size: usize| u32::try_from(size).ok().filter(|&size| size > 0);
    let form = |height, width, channels: usize| Some((side(width)?, side(height)?, COLOURS[channels - 1].1));
    let found = match (dtype, shape) {
        (DType::U8, &[height, width]) => form(height, width, 1),
        (DType::U8, &[height, width, channels @ 1..=4]) => form(height, width, channels),
        _ => None,
    };
    found.ok_or_else(|| {
        Failure::usage(format!(
            "cannot write {}: the output is {dtype} {shape:?}, and a PNG holds U8 [h, w] or [h, w, c], \
             with c from 1 to 4 and at least one pixel\n\
             hint: convert it in the graph, or write a .safetensors or .npy file",
            path.display()
        ))
    })
}
