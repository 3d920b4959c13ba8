//! The process that compiles and evaluates one script, so that a crash of the compiler or of QuickJS fails only its
//! step.
//!
//! It exchanges one JSON message a line with the runner, on stdin and stdout.

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Result, anyhow};
use rquickjs::{CatchResultExt, Context, Function, Module, Promise, Runtime};
use serde::{Deserialize, Serialize};

const MEMORY_LIMIT: usize = 64 << 20;

/// Builds a step's argument, whose types are in `examples/beckon.d.ts`, and runs the step with it.
const SDK: &str = r#"async (step, host, argumentJson) => {
    const call = (name, options) => {
        const { value, error } = JSON.parse(host(name, JSON.stringify(options)));
        if (error !== undefined) throw new Error(error);
        return value;
    };
    const result = await step({
        ...JSON.parse(argumentJson),
        log: (...parts) => call("log", {
            text: parts.map(part => typeof part === "string" ? part : JSON.stringify(part)).join(" "),
        }),
        sleep: async millis => call("sleep", { millis: Math.round(millis) }),
        env: name => call("env", { name }),
        fetch: async (url, options) => {
            const reply = call("fetch", { ...options, url });
            return { ...reply, ok: reply.status >= 200 && reply.status < 300, json: () => JSON.parse(reply.body) };
        },
        state: {
            get: async key => call("state.get", { key }),
            set: async (key, value, version) => call("state.set", { key, value, version }),
        },
        tickets: { search: async query => call("tickets.search", { query }) },
    });
    return JSON.stringify(result ?? null);
}"#;

/// The first message from the runner. Each later one answers a [`Message::Call`].
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub source: String,
    /// The data fields of the step's argument, as JSON.
    pub argument: String,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// `options` is JSON.
    Call {
        name: String,
        options: String,
    },
    /// What the script returned, as JSON.
    Returned(String),
    Failed(String),
}

pub fn run(_arguments: &[OsString]) -> Result<()> {
    let request = serde_json::from_str(&read_line()?)?;
    write_message(&evaluate(&request).map_or_else(|error| Message::Failed(format!("{error:#}")), Message::Returned))
}

fn evaluate(request: &Request) -> Result<String> {
    let code = beckon_script::compile(&request.source).map_err(|problem| anyhow!(problem))?;
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(MEMORY_LIMIT);
    runtime.set_max_stack_size(1 << 20);
    let call_runner = |name: String, options: String| {
        write_message(&Message::Call { name, options }).and_then(|()| read_line()).unwrap_or_default()
    };
    Context::full(&runtime)?.with(|js| {
        let run_step = || {
            let (module, loaded) = Module::declare(js.clone(), "step", code)?.eval()?;
            loaded.finish::<()>()?;
            let (sdk, step): (Function, Function) = (js.eval(SDK)?, module.get("default")?);
            sdk.call::<_, Promise>((step, Function::new(js.clone(), call_runner)?, &request.argument))?.finish()
        };
        run_step().catch(&js).map_err(|error| anyhow!("{}", error.to_string().trim()))
    })
}

fn read_line() -> Result<String> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    Ok(line)
}

fn write_message(message: &Message) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(message)?)?)
}
