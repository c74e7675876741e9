//! Does a command's job through the library, without printing it, and prints the seconds that took. `scale.py` runs it.

use std::time::Instant;

use dhncheck::sql::Dialect;
use dhncheck::{Options, Precision, Question, Result, Workspace};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (started, mut workspace, options) = (Instant::now(), Workspace::new(), Options::default());
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["empty", model] => {
            let model = workspace.load(model)?;
            workspace.decide(Question::Empty(&model), &options)?;
        }
        ["subsumes", wider, narrower] => {
            let (wider, narrower) = (workspace.load(wider)?, workspace.load(narrower)?);
            workspace.decide(Question::Subsumes(&wider, &narrower), &options)?;
        }
        ["eval", model, data] => {
            let model = workspace.load(model)?;
            workspace.evaluate(&model, &workspace.read_data(data)?.0, Precision::Float)?;
        }
        ["translate", model, "--to", "sql"] => {
            let model = workspace.load(model)?;
            workspace.to_sql(&model, Dialect::Sqlite)?;
        }
        _ => return Ok(()),
    }
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}
