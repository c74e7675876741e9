//! Path utilities, checksums of generated files, and atomic writes.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

/// The comment on the last line of a generated text file. The checksum of the other lines follows.
const CHECKSUM_LABEL: &str = "Written by dhncheck, which replaces only files that match this checksum: ";

/// Returns the directory that contains `file`, or `.` for a bare file name.
pub fn parent_directory(file: &Path) -> &Path {
    file.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Returns `file` with its parent directory canonicalised. The file itself need not exist.
pub fn canonicalise_parent(file: &Path) -> Result<PathBuf> {
    let directory = parent_directory(file);
    let directory =
        directory.canonicalize().map_err(|cause| Error::io("open the directory", directory, &cause))?;
    Ok(directory.join(file.file_name().unwrap_or_default()))
}

/// Returns the path of `target` relative to the directory of `file`. Both directories are canonicalised first, because
/// `..` does not undo a symbolic link.
pub fn compute_relative_path(file: &Path, target: &Path) -> Result<PathBuf> {
    let file =
        canonicalise_parent(file).map_err(|_| Error::io("write", file, &"its directory does not exist"))?;
    let target = canonicalise_parent(target)?;
    Ok(pathdiff::diff_paths(&target, parent_directory(&file)).unwrap_or(target))
}

/// Whether the extension of `path` is one of `extensions`, ignoring ASCII case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|actual| extensions.iter().any(|expected| actual.eq_ignore_ascii_case(expected)))
}

/// Appends a checksum line to `text`, replacing any existing one. The line starts with `comment_prefix`.
pub fn append_checksum(text: &str, comment_prefix: &str) -> String {
    let prefix = format!("{comment_prefix} {CHECKSUM_LABEL}");
    let lines = text.split_inclusive('\n').filter(|line| !line.starts_with(&prefix));
    let mut body: String = lines.collect();
    if !body.ends_with('\n') {
        body.push('\n');
    }
    // Git may convert line endings.
    let checksum = blake3::hash(body.replace("\r\n", "\n").as_bytes()).to_hex();
    format!("{body}{prefix}{checksum:.12}\n")
}

/// Whether `text` is unmodified output of [`append_checksum`].
pub fn has_valid_checksum(text: &str, comment_prefix: &str) -> bool {
    append_checksum(text, comment_prefix).lines().eq(text.lines())
}

/// Fails if `path` is not writable, so that the error is reported before a long computation.
pub fn require_writable(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Err(Error::io("write", path, &"it is a directory"));
    }
    if !parent_directory(path).is_dir() {
        return Err(Error::io("write", path, &"its directory does not exist"));
    }
    create_replacement(path).map(drop).map_err(|cause| Error::io("write", path, &cause))
}

/// Returns an empty temporary file and the path to rename it to, or `None` if `path` is a device or a pipe, which
/// cannot be replaced.
fn create_replacement(path: &Path) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let existing = path.metadata().ok();
    match &existing {
        Some(metadata) if !metadata.is_file() => return Ok(None),
        Some(metadata) if metadata.permissions().readonly() => {
            return Err(io::Error::other("it is write-protected"));
        }
        _ => {}
    }
    // Preserve a symbolic link, and replace or create its target.
    let target = path
        .canonicalize()
        .or_else(|_| path.read_link().map(|link_target| parent_directory(path).join(link_target)));
    let target = target.unwrap_or_else(|_| path.to_owned());
    let file = tempfile::Builder::new().make_in(parent_directory(&target), |path| File::create_new(path))?;
    if let Some(metadata) = existing {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    Ok(Some((file, target)))
}

/// Writes `contents` to `path` atomically: on failure, an existing file is unchanged.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    write_files_atomically(&[(path, contents)])
}

/// Writes each `(path, contents)` pair to a temporary file, and renames them only after all writes succeed.
pub fn write_files_atomically(files: &[(&Path, &[u8])]) -> Result<()> {
    let write_temporary_file = |path: &Path, contents: &[u8]| {
        let Some((mut file, path)) = create_replacement(path)? else {
            return std::fs::write(path, contents).map(|()| None);
        };
        file.write_all(contents)?;
        if path.exists() {
            // Some file systems report a full disk only on sync.
            file.as_file().sync_data()?;
        }
        Ok(Some((file, path)))
    };
    let temporary_files = files.iter().map(|(path, contents)| {
        write_temporary_file(path, contents).map_err(|cause| Error::io("write", path, &cause))
    });
    for (file, path) in temporary_files.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        file.persist(&path).map_err(|failure| Error::io("write", &path, &failure.error))?;
    }
    Ok(())
}
