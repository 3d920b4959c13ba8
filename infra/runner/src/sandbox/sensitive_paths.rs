//! The locations of credentials, and of services that start a process outside a job.

use std::path::{Path, PathBuf};

/// Relative to the home directory. Those in `.config` are also looked for in `XDG_CONFIG_HOME`.
pub const HOME_CREDENTIALS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".password-store",
    ".1password",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    // Shell histories, which hold any token that was typed on a command line
    ".bash_history",
    ".bash_sessions",
    ".zsh_history",
    ".zsh_sessions",
    ".histfile",
    ".sh_history",
    ".local/share/fish/fish_history",
    ".local/share/atuin",
    // Git and code hosts
    ".git-credentials",
    ".git-credential-cache",
    ".gitcookies",
    ".gcm",
    ".netrc",
    ".cache/git/credential",
    ".config/git/credentials",
    ".config/gh",
    ".config/hub",
    ".config/glab-cli",
    ".config/tea",
    "Library/Application Support/glab-cli",
    // Clouds
    ".aws",
    ".azure",
    ".boto",
    ".gsutil",
    ".s3cfg",
    ".oci",
    ".aliyun",
    ".awsvault",
    ".kube",
    ".fly",
    ".vault-token",
    ".docker/config.json",
    ".pulumi/credentials.json",
    ".terraformrc",
    ".terraform.d/credentials.tfrc.json",
    ".config/gcloud",
    ".config/doctl",
    ".config/hcloud",
    ".config/openstack",
    ".config/rclone",
    ".config/op",
    ".config/.wrangler",
    ".config/containers/auth.json",
    // Container engines of desktop systems
    ".docker/run",
    ".docker/desktop",
    ".colima",
    ".orbstack/run",
];

/// Relative to the home directory: what a later login, shell or session executes.
pub const HOME_STARTUP_FILES: &[&str] = &[
    ".profile",
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".zshenv",
    ".zshrc",
    ".zprofile",
    ".config/fish",
    ".config/systemd",
    ".config/autostart",
    ".config/environment.d",
    "Library/LaunchAgents",
];

/// Relative to the user's runtime directory, `/run/user/UID`.
pub const RUNTIME_SERVICES: &[&str] = &[
    "bus",
    "systemd",
    "keyring",
    "gcr",
    "gnupg",
    "docker.sock",
    "podman",
    "containers/auth.json",
    "ssh-agent.socket",
    "openssh_agent",
];

pub const SYSTEM_SERVICES: &[&str] = &[
    "/run/dbus",
    "/run/systemd/private",
    "/var/run/docker.sock",
    "/run/containerd",
    "/run/podman",
    "/run/crio",
    "/run/buildkit",
    "/run/libvirt",
    "/run/snapd.socket",
    "/var/lib/incus/unix.socket",
    "/var/snap/lxd/common/lxd/unix.socket",
    "/var/run/secrets",
    "/run/secrets",
    "/run/credentials",
    "/var/spool/cron",
];

/// Variables of the runner that name a credential file, a directory of them, or a socket.
pub const PATH_VARIABLES: &[&str] = &[
    "SSH_AUTH_SOCK",
    "GNUPGHOME",
    "NETRC",
    "GH_CONFIG_DIR",
    "GLAB_CONFIG_DIR",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AZURE_CONFIG_DIR",
    "AZURE_FEDERATED_TOKEN_FILE",
    "CLOUDSDK_CONFIG",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
    "DOCKER_HOST",
    "CONTAINER_HOST",
    "CREDENTIALS_DIRECTORY",
    "DBUS_SESSION_BUS_ADDRESS",
    "TMUX",
];

/// Prefixes of the name of a socket, or of the directory that holds it.
const SOCKET_PREFIXES: &[&str] = &[
    "ssh-",
    "agent.",
    "S.gpg-agent",
    "credential",
    "vscode-",
    "docker.sock",
    "podman.sock",
    "dbus-",
    "tmux-",
    "screen",
    "zellij",
    "emacs",
    "sway-ipc",
    ".X11-unix",
];

/// The absolute paths in the value of one of [`PATH_VARIABLES`], such as `unix:path=/run/bus,guid=1` or `/a:/b`.
pub fn parse_variable(value: &str) -> Vec<PathBuf> {
    let value = value.replace("unix://", "").replace("unix:path=", "");
    let parts = value.split([':', ',', ';']);
    parts.filter(|part| part.starts_with('/') && !part.starts_with("//")).map(PathBuf::from).collect()
}

/// The sockets in `socket_table`, the text of `/proc/net/unix`, that hold keys or execute commands. This finds an
/// SSH agent or a terminal multiplexer that the runner's own environment does not name.
pub fn find_sensitive_sockets(socket_table: &str) -> Vec<PathBuf> {
    let has_prefix = |path: &Path| {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        SOCKET_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    let sockets = socket_table.lines().filter_map(|line| line.find(" /").map(|index| Path::new(&line[index + 1..])));
    sockets.filter(|socket| socket.ancestors().take(2).any(has_prefix)).map(Path::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_give_only_local_paths() {
        for (value, expected) in [
            ("unix:path=/run/user/1/bus,guid=ab", &["/run/user/1/bus"][..]),
            ("unix:///run/docker.sock", &["/run/docker.sock"]),
            ("/a/config:/b/config", &["/a/config", "/b/config"]),
            ("tcp://docker:2375", &[]),
        ] {
            assert_eq!(parse_variable(value), Vec::from_iter(expected.iter().map(PathBuf::from)), "{value}");
        }
    }

    #[test]
    fn a_database_socket_is_not_sensitive() {
        let paths =
            ["/tmp/ssh-XXab/agent.41", "/tmp/tmux-1000/default", "/run/postgresql/.s.PGSQL.5432", "@/tmp/dbus-a"];
        let table = paths.map(|path| format!("0000: 00000002 00000000 00010000 0001 01 1234 {path}\n")).concat();
        assert_eq!(find_sensitive_sockets(&table), [paths[0], paths[1]].map(PathBuf::from));
    }
}
