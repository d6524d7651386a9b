//! Files are told apart by their contents, and one of the wrong kind is named.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::Folder;

fn archive(method: CompressionMethod, name: &str, contents: &[u8]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
    zip.write_all(contents).unwrap();
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_wrong_kind_of_file_is_named_with_the_next_step() {
    let (folder, pickle) = (Folder::new(), archive(CompressionMethod::Stored, "net/data.pkl", b""));
    let cases: [(&[u8], &str, &str); 7] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer", "git lfs pull"),
        (b"GGUF\x03\0\0\0", "GGUF", "torch.export.save"),
        (b"\x1c\0\0\0ET12", ".pte", "torch.export.save"),
        (b"\x1c\0\0\0TFL3", "TFLite", "convert it to TOSA"),
        (b"\n<!DOCTYPE html>", "HTML", "download the raw file"),
        (b"", "empty", "download it again"),
        (&pickle, "torch.save", "torch.export.save"),
    ];
    for (contents, kind, step) in cases {
        for name in ["file.pt2", "file.vitric", "file.tosa", "file.mlir", "file.json"] {
            folder.write(name, contents);
            let outcome = folder.run_with(&format!("inspect {name}"), &[]);
            assert!(outcome.status == 1 && outcome.stderr.contains(kind) && outcome.stderr.contains(step), "{kind}");
        }
        folder.fails("run model.pt2 --input file.pt2", 1, kind);
        folder.fails("run model.pt2 --inputs file.pt2", 1, kind);
    }
    folder.write_safetensors("weights", "weight", &[1], &[0; 4]);
    folder.fails("inspect weights", 1, "it is a safetensors file");
    folder.fails("run model.pt2 --input weights", 1, "give it with --inputs");
    folder.write("config.json", r#"{"model_type": "bert"}"#);
    folder.fails("inspect .", 1, "it is a Hugging Face folder");
    folder.fails("inspect config.json", 1, "vitric export");
}

#[test]
fn an_npz_file_gives_inputs_under_any_file_name() {
    let folder = Folder::new();
    let expected = folder.succeeds("run model.pt2 --device cpu --input seven.npy");
    for (method, key) in [(CompressionMethod::Stored, "image.npy"), (CompressionMethod::Deflated, "arr_0.npy")] {
        let mut file = archive(method, key, &folder.read("seven.npy"));
        folder.write("arrays", &file);
        for flag in ["--inputs arrays", "--input arrays", "--input image=arrays"] {
            assert_eq!(folder.succeeds(&format!("run model.pt2 --device cpu {flag}")), expected);
        }
        folder.write("cut", &file[..100]);
        folder.fails("run model.pt2 --inputs cut", 1, "cut: not a whole .npz file");
        let last = file.windows(4).position(|magic| magic == b"PK\x01\x02").unwrap() - 4;
        file[last] ^= 1;
        folder.write("damaged", &file);
        folder.fails("run model.pt2 --inputs damaged", 1, "damaged: `");
    }
}
