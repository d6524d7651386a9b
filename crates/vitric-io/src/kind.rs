//! Recognises the files that users bring, so that one of the wrong kind is named, with what to do about it.

use std::io::{Read, Seek};
use std::path::Path;

/// A kind of file that its contents give away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Kind::name` describes each")]
pub enum Kind {
    Pt2,
    Vitric,
    Tosa,
    Npy,
    Npz,
    Safetensors,
    Empty,
    LfsPointer,
    WebPage,
    Compressed,
    Picture,
    Gguf,
    ExecuTorch,
    Onnx,
    TfLite,
    Keras,
    TorchSave,
    TorchScript,
    MlirBytecode,
    HuggingFaceConfig,
}

/// Bytes that a kind of file has at an offset. The first that match decide.
const MAGIC: [(usize, &[u8], Kind); 19] = [
    (4, b"TOSA", Kind::Tosa),
    (0, b"\x89VITRIC\n", Kind::Vitric),
    (0, b"\x93NUMPY", Kind::Npy),
    (0, b"version https://git-lfs", Kind::LfsPointer),
    (0, b"GGUF", Kind::Gguf),
    (4, b"ET12", Kind::ExecuTorch),
    (4, b"TFL3", Kind::TfLite),
    (0, b"\x89HDF\r\n", Kind::Keras),
    (0, b"ML\xefR", Kind::MlirBytecode),
    (0, b"\x89PNG\r\n", Kind::Picture),
    (0, b"\xff\xd8\xff", Kind::Picture),
    (8, b"WEBP", Kind::Picture),
    (0, b"\x1f\x8b\x08", Kind::Compressed),
    (0, b"\x28\xb5\x2f\xfd", Kind::Compressed),
    (0, b"\xfd7zXZ", Kind::Compressed),
    (4, b"1AY&SY", Kind::Compressed),
    (257, b"ustar", Kind::Compressed),
    // The pickle of a magic number, with which `torch.save` began before it wrote zip archives.
    (0, b"\x80\x02\x8a\x0a\x6c\xfc\x9c", Kind::TorchSave),
    // An archive without entries.
    (0, b"PK\x05\x06", Kind::Npz),
];

const EXPORT: &str = "`torch.export.save(torch.export.export(model.eval(), example_inputs), \"model.pt2\")`";

fn hugging_face_step() -> String {
    "run `vitric export FOLDER -o model.vitric` on the folder".into()
}

impl Kind {
    /// The kind of a file, of which this reads only the start and, for a zip archive, the directory.
    pub fn of(mut file: impl Read + Seek) -> Option<Self> {
        const HEAD_BYTES: u64 = 4096;
        let mut head = Vec::new();
        file.by_ref().take(HEAD_BYTES).read_to_end(&mut head).ok()?;
        if head.starts_with(b"PK\x03\x04") { Self::of_archive(file) } else { Self::of_head(&head) }
    }

    fn of_head(head: &[u8]) -> Option<Self> {
        let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
        if let Some(&(.., kind)) = MAGIC.iter().find(|(offset, magic, _)| has(*offset, magic)) {
            return Some(kind);
        }
        let text = String::from_utf8_lossy(head).trim_start_matches('\u{feff}').trim_start().to_ascii_lowercase();
        let has_key = |key: &&str| text.contains(&format!("\"{key}\":"));
        match head {
            [] => Some(Self::Empty),
            // The length of a header of JSON, in 64 bits.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(Self::Safetensors),
            // The first field of a `ModelProto`, which is a small version, and the tag of any that may follow.
            [0x08, 1..=0x20, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..] => Some(Self::Onnx),
            _ if ["<!doctype html", "<html", "<?xml"].iter().any(|tag| text.starts_with(tag)) => Some(Self::WebPage),
            _ if text.starts_with('{') && ["model_type", "architectures", "weight_map"].iter().any(has_key) => {
                Some(Self::HuggingFaceConfig)
            }
            _ => None,
        }
    }

    fn of_archive(file: impl Read + Seek) -> Option<Self> {
        let zip = crate::archive::open(file).ok()?;
        let names: Vec<_> = zip.file_names_raw().map(String::from_utf8_lossy).collect();
        let in_root = |wanted: &str| {
            names.iter().any(|name| name.split_once('/').map_or(&name[..], |(_, inner)| inner).starts_with(wanted))
        };
        if names.iter().all(|name| name.ends_with(".npy")) {
            return Some(Self::Npz);
        }
        let marks = [
            ("models/", Self::Pt2),
            ("constants.pkl", Self::TorchScript),
            ("data.pkl", Self::TorchSave),
            ("model.weights.h5", Self::Keras),
        ];
        marks.into_iter().find(|(name, _)| in_root(name)).map(|(_, kind)| kind)
    }

    /// What follows "it is".
    pub fn name(self) -> &'static str {
        match self {
            Self::Pt2 => "a .pt2 model",
            Self::Vitric => "a .vitric model",
            Self::Tosa => "a TOSA flatbuffer",
            Self::Npy => "a NumPy .npy array",
            Self::Npz => "a NumPy .npz archive",
            Self::Safetensors => "a safetensors file, which holds tensors and no graph",
            Self::Empty => "an empty file",
            Self::LfsPointer => "a Git LFS pointer, and not the file that it stands for",
            Self::WebPage => "an HTML or XML page, such as a server sends in place of a file",
            Self::Compressed => "a compressed file or a tar archive",
            Self::Picture => "a picture",
            Self::Gguf => "a GGUF file of llama.cpp, which holds weights and no graph",
            Self::ExecuTorch => "an ExecuTorch program (.pte)",
            Self::Onnx => "an ONNX model",
            Self::TfLite => "a TFLite (LiteRT) model",
            Self::Keras => "a Keras or HDF5 file",
            Self::TorchSave => "a pickle from torch.save, which vitric never loads",
            Self::TorchScript => "TorchScript from torch.jit.save, whose pickles vitric never loads",
            Self::MlirBytecode => "MLIR bytecode",
            Self::HuggingFaceConfig => "the configuration of a Hugging Face model, which holds no graph",
        }
    }

    /// The next step for a file that did not arrive as it should have, whatever it was meant to be.
    fn fetching_step(self) -> Option<&'static str> {
        match self {
            Self::Empty => Some("write or download it again"),
            Self::LfsPointer => Some("fetch that with `git lfs pull`"),
            Self::WebPage => Some("download the raw file, and log in first if the server needs that"),
            Self::Compressed => Some("unpack it first"),
            _ => None,
        }
    }

    /// The next step for someone who gave this as a model, unless it is one that vitric reads.
    pub fn step_to_model(self) -> Option<String> {
        Some(match self {
            Self::Pt2 | Self::Onnx | Self::Vitric | Self::Tosa => return None,
            Self::Npy | Self::Npz | Self::Picture => "give the model first, and then its inputs".into(),
            Self::Safetensors | Self::TorchSave => {
                format!("load it into its PyTorch module, and export that with {EXPORT}")
            }
            Self::HuggingFaceConfig => hugging_face_step(),
            Self::Gguf | Self::ExecuTorch | Self::TorchScript => {
                format!("export the PyTorch model that it was made from with {EXPORT}")
            }
            Self::TfLite | Self::Keras => format!("convert it to TOSA, or export a PyTorch model with {EXPORT}"),
            Self::MlirBytecode => "print it as text with `mlir-opt` or `torch-mlir-opt`".into(),
            Self::Empty | Self::LfsPointer | Self::WebPage | Self::Compressed => self.fetching_step()?.into(),
        })
    }

    /// The next step for someone who gave this where tensors were expected.
    pub fn step_to_tensors(self) -> &'static str {
        self.fetching_step().unwrap_or(match self {
            Self::Npy => "give it with --input",
            Self::Npz | Self::Safetensors => "give it with --inputs",
            Self::Picture => "give a PNG or JPEG with --input",
            _ => "save the tensors with `numpy.save`, `numpy.savez` or `safetensors.torch.save_file`",
        })
    }
}

/// What a folder that was given as a model is, with the next step.
pub fn explain_folder(folder: &Path) -> String {
    let has = |name: &str| folder.join(name).exists();
    if has("onnx") || has("model.onnx") {
        "it is a folder with ONNX files; name one of them or, for a language model, give it to `vitric generate`".into()
    } else if ["config.json", "model_index.json", "model.safetensors", "pytorch_model.bin", "snapshots"]
        .into_iter()
        .any(has)
    {
        format!("it is a Hugging Face folder, which holds weights and no graph; {}", hugging_face_step())
    } else if has("saved_model.pb") {
        format!("it is a TensorFlow SavedModel; convert it to TOSA, or export a PyTorch model with {EXPORT}")
    } else if has("archive_format") {
        "it is a .pt2 file that has been unzipped; give that file itself".into()
    } else {
        "name a .pt2, .onnx, .vitric, .tosa, .json or .mlir file".into()
    }
}
