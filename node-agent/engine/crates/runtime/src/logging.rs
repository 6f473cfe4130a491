//! Writes each `tracing` event to stderr as one line. The container runtime adds the time.

use std::fmt;

use tracing::Subscriber;
use tracing::field::Field;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};

pub fn start() {
    tracing::subscriber::set_global_default(subscriber(std::io::stderr)).expect("it is started once");
}

fn subscriber(output: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) -> impl Subscriber + Send + Sync {
    tracing_subscriber::fmt()
        // It would report a failed write with `eprintln!`, which panics when stderr is a full disk or a closed pipe.
        .log_internal_errors(false)
        .with_writer(output)
        .without_time()
        .with_level(false)
        .with_target(false)
        .fmt_fields(debug_fn(write_field).delimited(" "))
        .finish()
}

/// Escapes control characters, so that a name or a path from a user cannot start a line of its own.
fn write_field(out: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|character| match character.is_control() {
        true => write!(out, "{}", character.escape_default()),
        false => out.write_char(character),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_one_line_with_its_text_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        tracing::subscriber::with_default(subscriber(file.reopen().unwrap()), || {
            tracing::info!("Linked to node {:?}", "zürich-1");
            tracing::error!(sector = 7, "Drive {}: gone", "/a\nStopped\r\x1b[2J");
        });
        assert_eq!(
            std::fs::read_to_string(file.path()).unwrap(),
            "Linked to node \"zürich-1\"\nDrive /a\\nStopped\\r\\u{1b}[2J: gone sector=7\n"
        );
    }
}
