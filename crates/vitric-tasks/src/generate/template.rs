//! Turns a conversation into a prompt, by the model's Jinja template.
//!
//! A template is data. It has no loader, so it reads no file, and its steps and its output are bounded.

use std::collections::BTreeMap;
use std::io::{self, Write};

use minijinja::value::Kwargs;
use minijinja::{Environment, ErrorKind, Value};
use vitric::Result;
use vitric_ir::error;

use super::Message;

/// The instructions that a template may take, and as many more for each pair of messages.
const FUEL: u64 = 1_000_000;
const FUEL_FOR_A_PAIR: u64 = 100;
/// The bytes that it may write beside the messages, and how often it may repeat those.
const OWN_BYTES: usize = 1 << 20;
const REPEATS: usize = 8;

struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::Error::other(format!("it writes more than {} bytes", self.limit)));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn refusal(message: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// As Python's `json.dumps`, which transformers' templates get. Jinja's own filter escapes HTML.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let indent = " ".repeat(options.get::<Option<u8>>("indent")?.unwrap_or(0).into());
    let mut json = Vec::new();
    let formatter = serde_json::ser::PrettyFormatter::with_indent(indent.as_bytes());
    serde::Serialize::serialize(value, &mut serde_json::Serializer::with_formatter(&mut json, formatter))
        .map_err(refusal)?;
    let json = String::from_utf8_lossy(&json);
    Ok(if indent.is_empty() { json.replace(",\n", ", ").replace('\n', "") } else { json.into() })
}

/// The prompt for the assistant's next message.
pub fn render(template: &str, special_tokens: &BTreeMap<String, String>, messages: &[Message]) -> Result<String> {
    let given: usize = messages.iter().map(|message| message.role.len() + message.content.len()).sum();
    let mut prompt = Bounded { bytes: Vec::new(), limit: OWN_BYTES + REPEATS * given };
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL + FUEL_FOR_A_PAIR * (messages.len() as u64 + 10).pow(2)));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(refusal(message)));
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(refusal)
    });

    let as_map = |own: &Message| Value::from_pairs([("role", own.role.as_str()), ("content", own.content.as_str())]);
    let variables = special_tokens.iter().map(|(name, token)| (name.as_str(), Value::from(token.as_str()))).chain([
        ("messages", Value::from(messages.iter().map(as_map).collect::<Vec<_>>())),
        ("add_generation_prompt", Value::from(true)),
        ("tools", Value::from(())),
        ("documents", Value::from(())),
    ]);
    let variables = Value::from_pairs(variables);
    // This block of transformers only marks the assistant's text, for training.
    let template = regex_lite::Regex::new(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")
        .expect("the pattern is valid")
        .replace_all(template, "${1}with${2}");
    let run = || {
        let syntax = minijinja::syntax::SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
        environment.set_syntax(syntax);
        environment.template_from_str(&template)?.render_captured_to(variables, &mut prompt).map(drop)
    };
    run().map_err(|cause: minijinja::Error| {
        let cause = match (cause.kind(), std::error::Error::source(&cause)) {
            (ErrorKind::OutOfFuel, _) => "it takes too many steps".into(),
            (ErrorKind::WriteFailure, Some(source)) => source.to_string(),
            _ => cause.to_string(),
        };
        error!(
            Argument,
            "the model's chat template fails: {cause}. To give it a prompt as it is, use --raw or `complete`"
        )
    })?;
    Ok(String::from_utf8_lossy(&prompt.bytes).into())
}
