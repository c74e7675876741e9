//! The token through which signals and the memory limit stop the running command.

use std::sync::LazyLock;

use dhncheck::CancellationToken;

pub static CANCELLATION: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);
