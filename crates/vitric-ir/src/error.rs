//! The one error type that every crate returns.

use std::fmt;

/// What went wrong, at the level a caller acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file cannot be read or written, or does not hold what it should.
    File,
    /// An argument does not fit the model, or holds an index that is out of range.
    Argument,
    /// The device is absent, out of memory or lost.
    Device,
    /// The graph breaks a rule of its format.
    Invalid,
    /// The model is valid, but needs something that vitric or the device lacks.
    Unsupported,
    /// A REQUIRE of the TOSA specification failed, so no result is right.
    Unpredictable,
    /// The caller stopped the call.
    Interrupted,
}

/// A failure, with a message that names its cause and place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    is_type_error: bool,
}

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_type_error: false }
    }

    /// An error of the kind [`ErrorKind::Argument`] for which [`Self::is_type_error`] holds.
    pub fn type_error(message: impl Into<String>) -> Self {
        Self { is_type_error: true, ..Self::new(ErrorKind::Argument, message) }
    }

    /// Whether a call had the wrong number of arguments, or one of the wrong sort or dtype. In Python that is a
    /// `TypeError`, and any other error of the kind [`ErrorKind::Argument`] is a `ValueError`.
    pub fn is_type_error(&self) -> bool {
        self.is_type_error
    }

    /// What went wrong, at the level a caller acts on.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts the place where the error happened in front of its message.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] from an [`ErrorKind`] variant and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($format)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    }};
}
