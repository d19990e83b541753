//! PNG and JPEG files as inputs, and PNG files as outputs.

use std::io::Write;

use flate2::write::ZlibEncoder;
use graphrun::TensorFile;
use image::codecs::jpeg::JpegEncoder;
use image::{ExtendedColorType, ImageEncoder};

use crate::cli::Folder;
use crate::support::graph;

const GREY: u8 = 0;
const RGB: u8 = 2;
const PALETTE: u8 = 3;
const GREY_ALPHA: u8 = 4;
const RGBA: u8 = 6;
/// EXIF data that says to turn the picture a quarter clockwise.
const TURNED: &[u8] = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";

/// A PNG file that claims this size and holds one `row`, with further `chunks` before it.
fn png(size: [u32; 2], colour: u8, bits: u8, chunks: &[(&str, &[u8])], row: &[u8]) -> Vec<u8> {
    let header = [&size[0].to_be_bytes()[..], &size[1].to_be_bytes(), &[bits, colour, 0, 0, 0]].concat();
    let mut data = ZlibEncoder::new(Vec::new(), Default::default());
    data.write_all(&[&[0], row].concat()).unwrap();
    let data = data.finish().unwrap();
    let mut file = b"\x89PNG\r\n\x1a\n".to_vec();
    for (kind, body) in [&[("IHDR", &header[..])], chunks, &[("IDAT", &data), ("IEND", &[])]].concat() {
        let (checked, mut crc) = ([kind.as_bytes(), body].concat(), flate2::Crc::new());
        crc.update(&checked);
        file.extend([&(body.len() as u32).to_be_bytes()[..], &checked, &crc.sum().to_be_bytes()].concat());
    }
    file
}

/// A turned JPEG file, 16 wide and 8 high as stored, whose left half is black and right half white.
fn jpeg() -> Vec<u8> {
    let (mut file, row) = (Vec::new(), [[0; 24], [255; 24]].concat());
    let mut encoder = JpegEncoder::new(&mut file);
    // A thumbnail has an end marker of its own.
    encoder.set_exif_metadata([TURNED, &[0xff, 0xda, 0xff, 0xd9]].concat()).unwrap();
    encoder.write_image(&row.repeat(8), 16, 8, ExtendedColorType::Rgb8).unwrap();
    file
}

/// A folder with `picture`, and a graph `id.ron` that returns its one input, of this dtype and shape.
fn folder(input: &str, picture: &[u8]) -> Folder {
    let folder = Folder::new();
    folder.write("id.ron", graph(&[&format!("p: {input}")], "", &["p"]).text());
    folder.write("picture", picture);
    folder
}

/// The shape and values that `picture` is read as, and the notes on it.
fn read(input: &str, picture: &[u8]) -> (Vec<usize>, Vec<i32>, String) {
    let folder = folder(input, picture);
    let (_, notes) = folder.run("id.ron -i picture -o out.npy", 0);
    let tensor = TensorFile::open(folder.path("out.npy")).unwrap().only_tensor().unwrap();
    (tensor.shape().to_vec(), tensor.to_i32(), notes)
}

#[test]
fn a_png_is_read_in_its_own_channels_or_in_those_declared() {
    let (any, three) = (r#"U8 ["h", "w", "c"]"#, r#"U8 ["h", "w", 3]"#);
    let one_row = |colour, bits, chunks: &[(&str, &[u8])], row: &[u8]| png([2, 1], colour, bits, chunks, row);
    let palette = ("PLTE", &[1, 2, 3, 4, 5, 6][..]);
    let (grey, rgba) = (one_row(GREY, 8, &[], &[7, 9]), one_row(RGBA, 8, &[], &[1, 2, 3, 255, 4, 5, 6, 0]));
    let rgb = one_row(RGB, 8, &[], &[8, 8, 8, 255, 255, 255]);
    let check = |input: &str, picture: &[u8], shape: &[usize], values: &[i32], words: &str| {
        let (own_shape, own_values, notes) = read(input, picture);
        assert_eq!((&own_shape[..], &own_values[..]), (shape, values), "{input}");
        assert!(if words.is_empty() { !notes.contains("picture") } else { notes.contains(words) }, "{notes}");
    };
    check(any, &grey, &[1, 2, 1], &[7, 9], "");
    check(any, &one_row(GREY, 1, &[], &[0b0100_0000]), &[1, 2, 1], &[0, 255], "");
    check(any, &one_row(GREY, 16, &[], &[0x12, 0x12, 0xff, 0xff]), &[1, 2, 1], &[0x12, 255], "16 bits");
    check(any, &one_row(GREY_ALPHA, 8, &[], &[1, 2, 3, 4]), &[1, 2, 2], &[1, 2, 3, 4], "");
    check(any, &one_row(PALETTE, 4, &[palette], &[0x10]), &[1, 2, 3], &[4, 5, 6, 1, 2, 3], "");
    check(any, &one_row(PALETTE, 8, &[palette, ("tRNS", &[9])], &[0, 1]), &[1, 2, 4], &[1, 2, 3, 9, 4, 5, 6, 255], "");
    check(any, &one_row(GREY, 8, &[("eXIf", TURNED)], &[7, 9]), &[2, 1, 1], &[7, 9], "");
    check(three, &grey, &[1, 2, 3], &[7, 7, 7, 9, 9, 9], "is grey, and is read as RGB");
    check(three, &rgba, &[1, 2, 3], &[1, 2, 3, 4, 5, 6], "transparent pixels");
    check("I32 [1, 2, 4]", &rgb, &[1, 2, 4], &[8, 8, 8, 255, 255, 255, 255, 255], "read as RGBA");
    check(r#"U8 ["h", "w"]"#, &rgb, &[1, 2], &[8, 255], "read as grey");
}

#[test]
fn a_jpeg_is_read_upright_whatever_follows_its_end() {
    let (shape, values, _) = read(r#"U8 ["h", "w", "c"]"#, &[&jpeg()[..], b"\xff\xda a video"].concat());
    assert_eq!(shape, [16, 8, 3]);
    let (top, bottom) = values.split_at(values.len() / 2);
    assert!(top.iter().all(|&value| value < 8) && bottom.iter().all(|&value| value > 247), "{values:?}");
}

#[test]
fn a_picture_that_cannot_serve_is_refused_by_its_cause() {
    let (any, grey, jpeg) = (r#"U8 ["h", "w", "c"]"#, png([2, 1], GREY, 8, &[], &[7, 9]), jpeg());
    for (input, picture, words) in [
        (any, &png([100_000, 100_000], RGBA, 8, &[], &[])[..], "100000 × 100000 pixels, above the limit"),
        (any, &png([2, 2], GREY, 8, &[], &[7, 9]), "cannot read picture"),
        (any, &grey[..40], "cannot read picture"),
        (any, &jpeg[..jpeg.len() - 4], "truncated"),
        (any, b"RIFF\0\0\0\0WEBPVP8 ", "image/webp"),
        ("F32 [1, 3, 2, 1]", &grey, r#"the input "p" is F32 [1, 3, 2, 1]"#),
        ("U8 [4, 4, 3]", &grey, "must be U8 [4, 4, 3], but U8 [1, 2, 3]"),
        ("U8 [1, 2, 5]", &grey, "but U8 [1, 2, 1]"),
    ] {
        let (_, notes) = folder(input, picture).run("id.ron -i p=picture", 2);
        assert!(notes.contains(words), "{words}: {notes}");
    }
    let folder = folder(any, &grey);
    folder.write("two.ron", graph(&["a: U8 [1, 2]", "b: U8 [1, 2]"], "", &["a"]).text());
    assert!(folder.run("two.ron -i picture", 2).1.contains("-i NAME=picture"));
    assert!(folder.run("id.ron -i q=picture", 2).1.contains(r#"no input named "q""#));
}

#[test]
fn an_output_is_written_as_a_png_if_it_is_one() {
    let folder = Folder::new();
    for (shape, channels) in [("[2, 3]", 1), ("[2, 3, 1]", 1), ("[2, 3, 2]", 2), ("[2, 3, 3]", 3), ("[2, 3, 4]", 4)] {
        let inputs = [&*format!("p: U8 {shape} = Range()"), "q: F32 [1] = Zeros"];
        folder.write("ramp.ron", graph(&inputs, "", &["q", "p"]).text());
        folder.run("ramp.ron -o p=out.PNG", 0);
        let picture = image::open(folder.path("out.PNG")).unwrap();
        assert_eq!((picture.width(), picture.height(), picture.color().channel_count()), (3, 2, channels));
        assert_eq!(picture.as_bytes(), Vec::from_iter(0..6 * channels));
    }
    assert!(folder.run("ramp.ron -o out.png", 2).1.contains("-o NAME=out.png"));
    for form in ["F32 [2, 3, 3]", "U8 [3, 2, 5]", "U8 [1, 2, 3, 3]", "U8 [6]", "U8 [0, 2, 3]"] {
        folder.write("other.ron", graph(&[&format!("p: {form} = Zeros")], "", &["p"]).text());
        let (_, notes) = folder.run("other.ron -o out.png", 2);
        assert!(notes.contains(&format!("the output is {form}")), "{notes}");
    }
    assert!(!folder.path("out.png").exists());
}
