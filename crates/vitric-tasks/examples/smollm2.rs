//! Streams a language model's answer.
//!
//! ```sh
//! vitric export HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2.vitric
//! cargo run --release --example smollm2 -- smollm2.vitric "Why is the sky blue?"
//! ```

use std::io::Write;

use vitric::Device;
use vitric_tasks::{Sampling, TextGenerator};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, model, prompt] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("give MODEL PROMPT".into()) };
    let mut generator = TextGenerator::load(model, &Device::auto()?)?;
    for piece in generator.generate(prompt, &Sampling::default())? {
        print!("{}", piece?);
        std::io::stdout().flush()?;
    }
    println!();
    Ok(())
}
