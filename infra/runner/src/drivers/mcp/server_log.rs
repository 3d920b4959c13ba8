//! The file that receives a stdio MCP server's stderr.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

const MAX_TAIL_BYTES: u64 = 4000;

pub struct ServerLog {
    server_name: String,
    /// Opened before the agent starts, since that can replace the path with a symlink.
    file: File,
}

impl ServerLog {
    pub fn create(server_name: &str, path: &Path) -> std::io::Result<Self> {
        Ok(Self { server_name: server_name.to_owned(), file: File::create_new(path)? })
    }

    /// The last lines under a heading, or `None` if there are none.
    pub fn format_tail(&self) -> Option<String> {
        let length = self.file.metadata().ok()?.len();
        let offset = length.saturating_sub(MAX_TAIL_BYTES);
        let mut bytes = vec![0; (length - offset) as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // A secret that is split would not be masked, so a partial first line is omitted.
        let lines = if offset == 0 { &text } else { text.split_once('\n')?.1 }.trim();
        (!lines.is_empty()).then(|| format!("The stderr of MCP server {}:\n{lines}", self.server_name))
    }
}
