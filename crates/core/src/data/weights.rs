//! Weights in a safetensors file.

use std::path::{Path, PathBuf};

use half::{bf16, f16};
use itertools::Itertools;
use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensors};

use crate::error::{Error, ErrorKind, Result};
use crate::number::Tensor;

/// An open weights file.
pub struct Weights {
    path: PathBuf,
    header: Metadata,
    bytes: Vec<u8>,
    data_start: usize,
}

impl Weights {
    pub fn read(path: &Path) -> Result<Self> {
        Self::decode(path, std::fs::read(path).map_err(|cause| Error::io("read", path, &cause))?)
    }

    /// Serialises `f32` tensors, given as `(name, shape, entries)`, in the safetensors format.
    pub fn encode<'a>(tensors: impl Iterator<Item = (&'a str, &'a [usize], &'a [f32])>) -> Vec<u8> {
        let encode_entries =
            |entries: &[f32]| entries.iter().flat_map(|entry| entry.to_le_bytes()).collect_vec();
        let tensors =
            tensors.map(|(name, shape, entries)| (name, shape, encode_entries(entries))).collect_vec();
        let views = tensors.iter().map(|(name, shape, bytes)| {
            (name, TensorView::new(Dtype::F32, shape.to_vec(), bytes).expect("the entries fill the shape"))
        });
        safetensors::serialize(views, None).expect("the tensors are well formed")
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Parses `bytes` as a safetensors file. `path` is the file name for error messages.
    pub fn decode(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let (header_length, header) = SafeTensors::read_metadata(&bytes).map_err(|cause| {
            Error::new(
                ErrorKind::Weights,
                format!("{} is not a whole safetensors file: {cause}", path.display()),
            )
            .with_help("write it with `safetensors.torch.save_file(model.state_dict(), path)`")
        })?;
        Ok(Self { path: path.to_owned(), header, bytes, data_start: size_of::<u64>() + header_length })
    }

    /// Whether the tensor `name` is stored in 64-bit floats.
    pub fn is_double_precision(&self, name: &str) -> bool {
        self.header.info(name).is_some_and(|info| info.dtype == Dtype::F64)
    }

    /// Loads the tensor `name`, which must have the given `shape` and finite entries.
    pub fn load_tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let create_error =
            |problem: String| Error::new(ErrorKind::Weights, format!("{} {problem}", self.path.display()));
        let Some(info) = self.header.info(name) else {
            let tensor_names = self.header.offset_keys().into_iter().sorted().take(12).join(", ");
            return Err(create_error(format!("has no tensor `{name}`"))
                .with_help(format!("its tensors include: {tensor_names}")));
        };
        if info.shape != shape {
            return Err(create_error(format!("stores `{name}` with shape {:?}, not {shape:?}", info.shape))
                .with_help("`linear f(n -> m)` needs a weight of shape [m, n] and a bias of shape [m]"));
        }
        let data = &self.bytes[self.data_start..][info.data_offsets.0..info.data_offsets.1];
        let floats = match info.dtype {
            Dtype::F64 => decode_floats(data, f64::from_le_bytes),
            Dtype::F32 => decode_floats(data, f32::from_le_bytes),
            Dtype::F16 => decode_floats(data, f16::from_le_bytes),
            Dtype::BF16 => decode_floats(data, bf16::from_le_bytes),
            other => {
                return Err(create_error(format!("stores `{name}` as {other:?}"))
                    .with_help("save it as F16, BF16, F32 or F64"));
            }
        };
        if let Some(index) = floats.iter().position(|float| !float.is_finite()) {
            return Err(create_error(format!("has {} in `{name}`, at position {index}", floats[index])));
        }
        Ok(Tensor::from_weights(name, shape[shape.len() - 1], floats))
    }
}

fn decode_floats<const BYTES: usize, F: Into<f64>>(
    data: &[u8],
    from_bytes: fn([u8; BYTES]) -> F,
) -> Vec<f64> {
    data.as_chunks().0.iter().map(|&bytes| from_bytes(bytes).into()).collect()
}
