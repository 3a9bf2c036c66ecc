//! What there is to know of standard input without reading it.

use std::io;

use crate::error::Result;

/// Its name in messages and in `_origin`.
pub const STANDARD_INPUT: &str = "standard input";

/// Whether it is a pipe or a file, and not a terminal or `/dev/null`.
#[cfg(unix)]
pub fn is_standard_input_redirected() -> Result<bool> {
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileTypeExt;

    let input = std::fs::File::from(io::stdin().as_fd().try_clone_to_owned()?);
    Ok(!input.metadata()?.file_type().is_char_device())
}

#[cfg(not(unix))]
pub fn is_standard_input_redirected() -> Result<bool> {
    Ok(!io::IsTerminal::is_terminal(&io::stdin()))
}
